"""`Rag`: the index pipeline and the search pipeline. It knows protocols, never an adapter."""
