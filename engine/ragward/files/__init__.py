"""Reads files and tables as documents. HTML, PDF and DOCX need the `files` extra."""

from ragward.files.columns import Columns
from ragward.files.documents import read_documents

__all__ = ["Columns", "read_documents"]
