"""The committed export of format 1, which was made from the committed store, still imports whole."""

import shutil

import pytest

import ragward as rw
from tests.store.format_1 import FOLDER, OPTIONS, TRAVEL, HashEmbedder

EXPORT = FOLDER.parent / "export.parquet"
EVERYONE = [rw.TENANT, "role:employee", "role:legal"]


@pytest.fixture
def original(folder):
    with rw.connect(shutil.copytree(FOLDER, folder), embedder=HashEmbedder(), options=OPTIONS) as rag:
        yield rag


def test_it_holds_what_the_store_holds(original):
    report = original.import_parquet("copy", EXPORT)
    assert (report.indexed, report.embedded) == (11, 0)
    assert original.documents("copy") == original.documents("kb")
    assert original.get("copy", "travel", principals=EVERYONE) == TRAVEL

    def hits(name):
        found = original.search(name, "rules r042 发票", principals=EVERYONE, exact=True, top_k=20).hits
        return [(hit.text, hit.citation, hit.similarity, hit.lexical_score) for hit in found]

    assert len(hits("kb")) == 20
    assert hits("copy") == hits("kb")
    assert original.update("copy", ["s9"], principals=[rw.TENANT], access_sequence=11).stale == 1
    replays = [rw.Document(id, "back", principals=[rw.TENANT], sequence=8) for id in ("gone", "never")]
    assert original.index("copy", replays).stale == 2


def test_only_the_tenant_whose_documents_it_holds_exports_over_it(original, tmp_path):
    backup = shutil.copy(EXPORT, tmp_path / "backup.parquet")
    with rw.context("globex"), pytest.raises(rw.InvalidInputError, match="globex"):
        original.export_parquet("kb", backup)
    assert original.export_parquet("kb", backup) == 11
