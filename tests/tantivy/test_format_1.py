"""An index that the release wrote, inside its embedded store, is rebuilt when it is first used."""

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


def test_it_is_rebuilt_once(folder):
    def files_after_a_search():
        with rag_on(open_store(folder, None, Tantivy(phrases=True))) as rag:
            [hit] = rag.search("kb", '"merger is on"', principals=["role:board"], mode="lexical").hits
        assert hit.text == "The merger is on."
        return files()

    def files():
        return {path: path.read_bytes() for path in folder.glob("tantivy/*/*/[!.]*")}

    assert files() != files_after_a_search() == files_after_a_search()
