"""The committed store of format 1 still gives the answers that it was made with."""

import dataclasses
import shutil

import pytest

import ragward as rw
from ragward.kernels.structs import read_only
from ragward.kernels.vectors import rotation_for
from ragward.stores.embedded import querying
from tests.store.format_1 import FOLDER, OPTIONS, RULES, SECTIONS, TRAVEL, HashEmbedder, section


@pytest.fixture
def rag(folder):
    with rw.connect(shutil.copytree(FOLDER, folder), embedder=HashEmbedder(), options=OPTIONS) as rag:
        yield rag


def search(rag, query, principals=(rw.TENANT,), **options):
    return rag.search("kb", query, principals=principals, **options).hits


def test_it_verifies_and_holds_its_documents(rag):
    report = rag.verify()
    assert (report.segments, report.damage) == (3, [])
    assert [info.id for info in rag.documents("kb")] == [*(f"s{n}" for n in range(SECTIONS)), "travel"]
    assert rag.get("kb", "travel", principals=["role:employee"]) == TRAVEL
    assert rag.get("kb", "s3", principals=[rw.TENANT]).content == section(3)
    with rw.context(tenant="globex"):
        assert [hit.text for hit in search(rag, "rules")] == ["other rules"]


def test_infrequent_and_frequent_terms_keep_their_scores(rag):
    first, second = search(rag, "rule r042", mode="lexical", top_k=2)
    assert (first.document_id, first.chunk_index, first.text) == ("s1", 12, "rules r042 t5")
    # Of 270 rows, the infrequent term adds ln(1 + 269.5 / 1.5), and the frequent one ln(1 + 0.5 / 270.5).
    assert (first.lexical_score, second.lexical_score) == pytest.approx((5.198500, 0.001847), abs=1e-6)
    (hit,) = search(
        rag, "发票", ["role:employee"], mode="lexical", where={"tags": "money", "year": {"$gt": 2023}}
    )
    assert (hit.text, hit.citation) == ("出差需要发票", "policies/travel.pdf, page 2")


def rows_that_find_themselves(rag):
    rows = [text for number in range(SECTIONS - 1) for text in section(number).split("\n\n")]
    assert len(rows) == (SECTIONS - 1) * RULES > querying.EXACT_ROWS
    best = [search(rag, text, mode="vector", top_k=1)[0] for text in rows]
    return sum(hit.text == text and hit.similarity > 0.99999 for hit, text in zip(best, rows, strict=True))


def test_the_stored_codes_lead_the_approximate_scan_to_each_row(rag):
    assert rows_that_find_themselves(rag) == 270


def test_another_rotation_would_be_noticed(rag, monkeypatch):
    monkeypatch.setattr(
        querying, "rotation_for", lambda width: read_only(rotation_for(width)[:, ::-1].copy())
    )
    assert rows_that_find_themselves(rag) < 270


def test_the_revocation_and_the_tombstones_stand(rag):
    assert search(rag, "r299 gone", mode="lexical") == []
    (hit,) = search(rag, "r299", ["role:legal"], mode="lexical", where={"held": True})
    assert hit.document_id == "s9"
    assert rag.update("kb", ["s9"], principals=[rw.TENANT], access_sequence=11).stale == 1
    replays = [rw.Document(id, "back", principals=[rw.TENANT], sequence=8) for id in ("gone", "never")]
    assert rag.index("kb", replays).stale == 2


def test_it_takes_writes_and_its_vectors_are_reused(rag):
    default_version = rw.Document("s0", section(0), principals=[rw.TENANT])
    assert rag.index("kb", [TRAVEL, default_version]).unchanged == 2
    report = rag.index("kb", [dataclasses.replace(TRAVEL, id="copy")])
    assert (report.embedded, report.reused) == (0, 2)
    rag.compact("kb")
    assert (rows_that_find_themselves(rag), rag.verify().damage) == (270, [])
