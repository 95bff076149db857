"""Sections in the command's output, and the chunks that a collection keeps."""

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.cli.conftest import move, write
from tests.service.test_structure import MANUAL, RATES, RELEASED


def test_a_hit_shows_its_section_and_its_tables_header(ragward):
    write("docs/rates.md", f"# Expenses\n\n{RATES}")
    ragward("index docs")
    assert (
        "   Expenses > Rates\n   | City | Meal <allowance> |\n"
        in ragward("search Town119 --mode lexical").out
    )
    assert ragward.json("search Town119 --mode lexical")["hits"][0]["section"] == ["Expenses", "Rates"]


def test_a_run_without_chunk_settings_takes_the_collections(ragward, monkeypatch):
    write("docs/terms.md", MANUAL)
    monkeypatch.setenv("RAGWARD_MAX_CHUNK_CHARACTERS", "300")
    small = ragward.json("index docs")["chunks"] - 2
    monkeypatch.delenv("RAGWARD_MAX_CHUNK_CHARACTERS")
    monkeypatch.setenv("RAGWARD_MAX_TOP_K", "60")
    write("docs/copy.md", MANUAL)
    report = ragward.json("index docs")
    assert (report["unchanged"], report["chunks"], report["embedded"]) == (3, small, 0)


def test_a_moved_file_keeps_chunks_that_were_cut_otherwise_and_is_found_by_its_new_name(ragward, monkeypatch):
    ragward("index docs")
    write("docs/terms.md", MANUAL)
    monkeypatch.setenv("RAGWARD_MAX_CHUNK_CHARACTERS", "300")
    small = ragward.json("index docs/terms.md")["chunks"]
    monkeypatch.delenv("RAGWARD_MAX_CHUNK_CHARACTERS")
    move("docs/terms.md", "docs/kestrel.md")
    report = ragward.json("index docs")
    assert (report["chunks"], report["embedded"]) == (small, 0)
    assert set(ragward.found("kestrel")) == {"kestrel.md"}
    assert ragward.json("search 7 --mode lexical")["hits"][0]["section"] == ["Terms", "Interns"]


def test_info_says_when_reindexing_would_help(ragward):
    with rw.connect(".ragward", embedder=FakeEmbedder(8)) as rag, rw.context("default"):
        rag.import_parquet("default", RELEASED)
    assert "ragward reindex" in ragward("info").out
    assert ragward("reindex new").status == 0
    collections = ragward.json("info")["collections"]
    advice = {each["name"]: " ".join(each["reindex"]) for each in collections}
    assert {name: "no sections" in text for name, text in advice.items()} == {"default": True, "new": False}
