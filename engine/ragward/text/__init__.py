"""Text over Arrow buffers: cleaning, chunking, fitting to a model's limit, and lexical analysis."""
