"""Helpers for testing programs that use Ragward."""

from ragward.testing.embedder import FakeEmbedder

__all__ = ["FakeEmbedder"]
