"""The methods of `Rag`, grouped by job. Each checks its arguments, makes a scope and calls the service."""
