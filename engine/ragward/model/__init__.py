"""Plain data and its rules: documents, results, options, the context and the errors."""
