"""Compares the CPU time of search and ingest with that of another version, which has its own interpreter."""
