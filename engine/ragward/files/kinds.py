"""Which files are read, and as what. The end of a name decides, in any case."""

from pathlib import Path
from typing import NamedTuple

_CODE = """bash c cc cjs clj cpp cs css cxx dart erl ex exs go h hpp hs java jl js jsx kt lua mjs ml php pl
    proto ps1 py pyi r rb rs scala sh sql swift tex tsx ts vue zig"""
_FORMATS = {
    "rest": "rst rst.txt",
    "text": "md markdown mdx txt text",
    "code": _CODE,
    "html": "html htm xhtml",
    "pdf": "pdf",
    "docx": "docx",
    "jsonl": "jsonl ndjson",
    "json": "json",
    "csv": "csv tsv",
    "parquet": "parquet",
}
_KINDS = {f".{suffix}": kind for kind, suffixes in _FORMATS.items() for suffix in suffixes.split()}
KINDS = "text, Markdown, reST, source code, HTML, PDF, DOCX, JSON Lines, JSON, CSV, TSV or Parquet"


class File(NamedTuple):
    path: Path  # resolved
    met: Path  # where the walk met it, which may be a link
    root: Path  # the resolved path that the user named
    source: str  # relative to the root
    kind: str
    size: int

    @property
    def is_table(self) -> bool:
        return self.kind in ("jsonl", "json", "csv", "parquet")


def suffix_of(name: str) -> str:
    name = name.lower()
    return ".rst.txt" if name.endswith(".rst.txt") else "".join(name.rpartition(".")[1:])


def kind_of(name: str) -> str | None:
    return _KINDS.get(suffix_of(name))
