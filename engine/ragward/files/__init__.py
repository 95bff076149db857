"""Finds files, and reads them as documents."""
