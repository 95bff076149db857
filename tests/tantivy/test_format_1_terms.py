"""The terms of format 1 are rebuilt, in the embedded store and in tantivy.

Release 0.1.0 wrote the fixture, with a tantivy index. For tenant acme, it indexed `TEXTS` into a collection
named after each language, with each text as its own id. The fixture is frozen.
"""

import shutil
from pathlib import Path

import pytest

import ragward as rw
from ragward.factory import open_store
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.tantivy import TantivyStore
from tests.postgres.released import HashEmbedder

# Each text, and a query that did not find it alone in format 1.
TEXTS = {
    "english": {
        "Written in C": "C",
        "Written in C++": "C++",
        "cancelPendingInvoice": "pending",
        "Node.js": "nodejs",
        "繳納電費": "电费",
    },
    "polish": {"Zwrot kosztów": "koszty"},
}


class NeverEmbeds(HashEmbedder):
    def embed(self, texts, purpose):
        raise AssertionError(f"{texts} were embedded")


class Killed(BaseException):
    pass


class DiesWhileRead(EmbeddedStore):
    def dump(self, request):
        yield next(super().dump(request))
        raise Killed


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).parent / "format_1_terms", tmp_path / "kb")


def check_found(store):
    with rw.Rag(store, NeverEmbeds()) as rag, rw.context("acme"):
        for language, texts in TEXTS.items():
            for text, query in texts.items():
                hits = rag.search(language, query, principals=[rw.TENANT], mode="lexical").hits
                assert [hit.text for hit in hits] == [text]


@pytest.mark.parametrize("lexical", [None, "tantivy"])
def test_old_documents_are_found_by_the_new_rules(folder, lexical):
    check_found(open_store(folder, None, lexical))


def test_a_rebuild_of_tantivy_that_is_killed_is_done_again(folder):
    with pytest.raises(Killed):
        check_found(TantivyStore(DiesWhileRead(folder), folder / "tantivy"))
    check_found(open_store(folder, None, "tantivy"))
    assert len(list(folder.glob("tantivy/*/*/meta.json"))) == len(TEXTS)
