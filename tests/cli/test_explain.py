"""`ragward explain`."""

from pathlib import Path

from tests.cli.conftest import write_rows


def test_it_takes_a_path_and_the_flags_of_search(ragward, folder):
    ragward("index docs --principal role:staff --meta year=2020")
    asked = "explain receipts docs/travel.md"
    assert ragward.json(f"{asked} --principal role:staff")["rank"] == 1
    assert ragward.json(f"{asked} --principal role:staff --where year=2021")["rule"] == "where"
    assert ragward.json(f"{asked} --principal role:staff --id docs/hr/leave.txt")["rule"] == "ids"
    assert ragward.json("explain receipts unknown")["reason"] == "missing"
    status, out, _ = ragward(asked)
    assert (status, out.splitlines()[0]) == (0, "The caller holds none of its principals, ['role:staff'].")
    assert str(folder / "docs/travel.md") in out
    assert ragward(f"{asked} --collection other").status == 2


def test_it_finds_a_document_by_its_cited_source_and_doubts_an_empty_tenant(ragward, folder):
    write_rows("rows.jsonl", {"id": "a", "source": "wiki"}, {"id": "b", "source": "wiki"})
    ragward("index docs rows.jsonl")
    (hit,) = ragward.json("search leave --top-k 1")["hits"]
    assert not Path(hit["source"]).exists()
    assert ragward.json(f"explain leave {hit['source']}")["id"] == str(folder / "docs/hr/leave.txt")
    assert "source of 2 documents" in ragward("explain leave wiki").out
    assert ragward("explain leave unknown").err == ""
    assert "Check its name" in ragward("explain leave docs/travel.md --tenant mistyped").err
