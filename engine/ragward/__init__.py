"""Ragward."""
