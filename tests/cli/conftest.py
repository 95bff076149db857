import json
import os
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

import ragward as rw
from ragward.cli import main
from ragward.embedders import choosing
from ragward.factory import open_store
from ragward.model.context import CancellationToken
from ragward.stores.protocol import Request, Scope
from ragward.testing import FakeEmbedder


class FakeModel(FakeEmbedder):
    """Stands in for `OnnxEmbedder`, with its arguments."""

    def __init__(self, model=choosing.DEFAULT_MODEL, *, max_tokens=256, device="cpu", **settings):
        super().__init__(max_tokens=max_tokens)
        self.recipe = {"model": model, **settings, "max_tokens": str(max_tokens)}
        self.identity = " ".join([model, *settings.values()])


class Ending(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, line, *more):
        status = main([*line.split(), *more])
        out, err = self._capsys.readouterr()
        return Ending(status, out, "".join(line for line in err.splitlines(True) if "Compiling" not in line))

    def json(self, line, *more, status=0):
        ending = self(line, *more, "--json")
        assert ending.status == status, ending.err
        return json.loads(ending.out)

    def stored(self, field, flags=""):
        return {Path(each["id"]).name: each[field] for each in self.json(f"list {flags}")["documents"]}

    def found(self, query, flags=""):
        hits = self.json(f"search --mode lexical {flags}", query)["hits"]
        return sorted(Path(hit["document_id"]).name for hit in hits)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def write_rows(name, *rows):
    write(name, "".join(json.dumps({"content": "row", **row}) + "\n" for row in rows))


def move(old, new):
    Path(new).parent.mkdir(parents=True, exist_ok=True)
    Path(old).rename(new)


@contextmanager
def opened():
    """The store that the commands use, in the library."""
    with rw.connect(".ragward", embedder=FakeModel()) as rag, rw.context("default"):
        yield rag


def update(path, collection="default", **access):
    with opened() as rag:
        assert rag.update(collection, [str(Path(path).resolve())], **access).updated == 1


def write_notes(notes):
    with closing(open_store(".ragward", None, None)) as store, rw.context("default") as context:
        store.set_notes(Request(Scope(context, store.collection("default"), CancellationToken())), notes)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    for name in list(os.environ):
        if (name.startswith("RAGWARD_") and name != "RAGWARD_SCAN") or name.endswith("_COLOR"):
            monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)
    write("docs/travel.md", "# Travel\n\nA claim needs receipts.\n")
    write("docs/hr/leave.txt", "Annual leave is 26 days. 出差需要提交发票\n")
    return tmp_path.resolve()


@pytest.fixture
def ragward(capsys, monkeypatch):
    monkeypatch.setattr(choosing, "OnnxEmbedder", FakeModel)
    return Shell(capsys)
