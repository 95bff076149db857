"""The store in a folder: immutable segments and a SQLite catalog. See docs/storage.md."""
