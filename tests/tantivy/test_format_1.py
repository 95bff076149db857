"""An index that the release wrote, inside its embedded store, is used as it is."""

import shutil
from pathlib import Path

import pytest

from ragward.factory import open_store
from ragward.stores.tantivy import Tantivy
from tests.postgres.released import check_whole, rag_on


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "kb")


def test_it_opens_whole(folder):
    check_whole(open_store(folder, None, "tantivy"))


def test_searching_it_rewrites_no_file_of_the_index(folder):
    def files():
        return {path: path.read_bytes() for path in folder.glob("tantivy/*/*/[!.]*")}

    before = files()
    with rag_on(open_store(folder, None, Tantivy(phrases=True))) as rag:
        [hit] = rag.search("kb", '"merger is on"', principals=["role:board"], mode="lexical").hits
    assert hit.text == "The merger is on."
    assert files() == before != {}
