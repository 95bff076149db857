import asyncio
import json
import os
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ragward as rw
from ragward.model.identity import key_of
from ragward.service import transfer_format
from ragward.testing import FakeEmbedder

OPTIONS = rw.Options(max_chunk_characters=40, chunk_overlap_characters=8)
EVERYONE = [rw.TENANT, "role:a"]
WORDS = [
    "travel",
    "claim",
    "receipt",
    "zażółć",
    "发票",
    "budget",
    "leave",
    "XK-42",
    "é\u0301",
    "👩‍💻",
    "\n\n",
]


class Unusable:
    identity, dimensions = FakeEmbedder(8).identity, 8

    def embed(self, texts, purpose):
        raise AssertionError("the embedder was called")


@pytest.fixture(autouse=True)
def tenant():
    with rw.context(tenant="acme"):
        yield


def connect(target=":memory:", embedder=None):
    return rw.connect(target, embedder=embedder or FakeEmbedder(8), options=OPTIONS)


def document(id, content="text", **fields):
    return rw.Document(id, content, **{"principals": [rw.TENANT], **fields})


def fill(rag, count=30):
    rng = random.Random(1)
    special = document(
        "007",
        "Zażółć travel claim.\r\n\r\n出差需要提交发票 and a receipt, and then some more words.",
        principals=["role:a", "role:b"],
        title="Travel\r\nrules",
        source="a/b.md",
        metadata={"n": 1, "x": 1.5, "ok": True, "tags": ["a", "部门"]},
        version="v1",
        sequence=5,
        access_sequence=-(2**63),
        pages=[0, 24],
    )
    plain = [document(f"d{n}", " ".join(rng.choices(WORDS, k=n))) for n in range(count)]
    rag.index("kb", [special, *plain, document("gone", "secret", access_sequence=4), document("dropped")])
    rag.delete("kb", ["gone", "never"], sequence=8)
    rag.delete("kb", ["dropped"])
    return rag


def contents(rag, collection):
    return [rag.get(collection, info.id, principals=EVERYONE) for info in rag.documents(collection)]


def hits(rag, collection="kb"):
    return [
        rag.search(collection, query, principals=EVERYONE, mode=mode, top_k=20, exact=True).hits
        for query in ("travel claim 发票", "budget leave")
        for mode in ("hybrid", "vector", "lexical")
    ]


@pytest.fixture
def backup(tmp_path):
    fill(connect(), 3).export_parquet("kb", path := tmp_path / "backup.parquet")
    return path


@pytest.mark.parametrize(("source", "target"), [("a", "b"), (":memory:", "b"), ("a", ":memory:")])
def test_an_import_gives_the_same_documents_and_hits_without_embedding(tmp_path, monkeypatch, source, target):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(transfer_format, "GROUP_BYTES", 2000)
    old, new = fill(connect(source)), connect(target, embedder := FakeEmbedder(8))
    assert old.export_parquet("kb", "kb.parquet") == 31
    assert pq.ParquetFile("kb.parquet").num_row_groups > 3

    report = new.import_parquet("kb", "kb.parquet")
    assert (report.indexed, report.embedded, report.reused) == (31, 0, report.chunks)
    assert contents(new, "kb") == contents(old, "kb")
    reference = old if (source, target) == ("a", "b") else fill(connect(target.replace("b", "c")))
    assert hits(new) == hits(reference)
    assert new.import_parquet("kb", "kb.parquet") == rw.IndexReport(unchanged=31)

    assert new.index("kb", contents(new, "kb")).unchanged == 31
    assert new.index("kb", [document("copy", contents(new, "kb")[-1].content)]).reused > 0
    assert embedder.embedded == []


@settings(max_examples=40)
@given(st.lists(st.text("ab .\n\r\0\u0301\u200d\u3000\u0600\ufeff发👩", max_size=60), max_size=5))
def test_the_checks_of_an_import_pass_whatever_was_indexed(tmp_path, texts):
    tight = rw.Options(max_chunk_characters=9, chunk_overlap_characters=3)
    old, new = (rw.connect(":memory:", embedder=FakeEmbedder(8, max_tokens=4), options=tight) for _ in "ab")
    old.index("kb", [document(str(n), text, title=text.replace("\0", "")) for n, text in enumerate(texts)])
    old.export_parquet("kb", tmp_path / "kb.parquet")
    new.import_parquet("kb", tmp_path / "kb.parquet")
    assert (contents(new, "kb"), hits(new)) == (contents(old, "kb"), hits(old))


def test_an_export_is_readable_and_holds_only_the_tenants_live_documents(tmp_path):
    rag = fill(connect(tmp_path / "a"), 0)
    with rw.context(tenant="other"):
        rag.index("kb", [document("theirs")])
    rag.export_parquet("kb", tmp_path / "kb.parquet")
    row, *tombstones = pq.read_table(tmp_path / "kb.parquet").to_pylist()
    assert (row["id"], row["principals"], row["pages"]) == ("007", ["role:a", "role:b"], [0, 22])
    texts = [row["content"][chunk["start"] : chunk["end"]] for chunk in row["chunks"]]
    assert texts == rw.chunk([row["content"]], OPTIONS)["text"].to_pylist()
    assert {each["tombstone"] for each in tombstones} == set(map(key_of, ["gone", "never", "dropped"]))


def test_an_import_goes_to_the_current_tenant_and_needs_no_working_embedder(backup, tmp_path):
    for rag in (rw.connect(tmp_path / "b"), connect(embedder=Unusable())):
        with rw.context(tenant="other"):
            assert rag.import_parquet("restored", backup, from_tenant="acme").indexed == 4
            assert rag.collections() == ["restored"]
        assert rag.collections() == []


def test_an_import_respects_sequences_and_tombstones(backup):
    rag = connect()
    rag.index("kb", [document("007", "newer", sequence=6, access_sequence=1), document("gone", sequence=7)])
    assert rag.import_parquet("kb", backup).stale == 1
    assert rag.get("kb", "007", principals=[rw.TENANT]).content == "newer"
    assert rag.get("kb", "gone", principals=EVERYONE) is None
    assert rag.index("kb", [document("never", sequence=8)]).stale == 1
    rag.index("kb", [document("gone", sequence=9, access_sequence=3)])
    assert rag.get("kb", "gone", principals=EVERYONE) is None  # its access is older than the deleted one's


def test_an_import_refuses_a_stored_version_with_other_content(backup):
    rag = connect()
    rag.index("kb", [document("007", "other", version="v1")])
    with pytest.raises(rw.VersionConflictError, match="007"):
        rag.import_parquet("kb", backup)


def test_an_empty_part_makes_the_round_trip(tmp_path):
    old, new = connect(), connect()
    old.index("kb", [])
    assert old.export_parquet("kb", tmp_path / "kb.parquet") == 0
    assert new.import_parquet("kb", tmp_path / "kb.parquet") == rw.IndexReport()
    assert new.documents("kb") == []


def test_an_import_refuses_another_embedder(backup, tmp_path):
    other = FakeEmbedder(8)
    other.identity = "another of the same width"
    connect(tmp_path / "b", other).index("kb", [document("a")])
    for rag, collection in ((rw.connect(tmp_path / "b"), "kb"), (connect(embedder=other), "new")):
        with pytest.raises(rw.EmbedderMismatchError, match=r"fake bag of words.*another of the same width"):
            rag.import_parquet(collection, backup)


def test_a_failed_export_keeps_the_older_file_and_leaves_no_other(backup, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    before = backup.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(rw.StoreError, match="No space"):
        fill(connect()).export_parquet("kb", backup)
    assert backup.read_bytes() == before
    assert list(backup.parent.iterdir()) == [backup]


def chunk_with(**fields):
    return lambda rows: rows[0]["chunks"][0].update(fields)


def row_with(position=0, **fields):
    return lambda rows: rows[position].update(fields)


FORGERIES = [
    ("outside its content", chunk_with(byte_end=10**12)),
    ("outside its content", chunk_with(byte_start=-1)),
    ("outside its content", chunk_with(byte_end=0)),
    ("splits a character", chunk_with(byte_start=3)),
    ("splits a character", chunk_with(byte_end=3)),
    ("disagree", chunk_with(end=3)),
    ("out of order", lambda rows: rows[0]["chunks"].reverse()),
    ("in no chunk", lambda rows: rows[0]["chunks"].pop()),
    ("in no chunk", row_with(chunks=[])),
    ("length 1", chunk_with(vector=[0.0] * 8)),
    ("length 1", chunk_with(vector=[1.0] * 8)),
    ("length 1", chunk_with(vector=[np.nan] * 8)),
    ("not cleaned", row_with(content="a\0b")),
    ("no content", row_with(content=None)),
    ("principals is empty", row_with(principals=[])),
    ("principals must be a list", row_with(principals=None)),
    ("reserved prefix", row_with(principals=["ragward:root"])),
    ("metadata must be a mapping", row_with(metadata="[]")),
    ("metadata 'a'", row_with(metadata='{"a": {}}')),
    ("Expecting", row_with(metadata="{")),
    ("NUL", row_with(title="a\0")),
    ("heading", row_with(heading="hidden words")),
    ("pages", row_with(pages=[0, 10**6])),
    ("pages", row_with(pages=[5, 4])),
    ("id must be", row_with(id=None)),
    ("twice", row_with(1, id="007")),
    ("must have a sequence", row_with(-1, sequence=None, history=None)),
    ("history cannot be used", row_with(history="[1]")),
    ("history cannot be used", row_with(-1, history='[[[],1,1,1,1,""],["{}",1,1,1,1,""],0,1]')),
    *(("chunk settings", row_with(chunking=each)) for each in ("0/0/0", "9/9/0", "9/1/-1", "9/1", "x")),
]


@pytest.mark.parametrize(("fault", "forge"), FORGERIES)
def test_a_forged_row_is_refused_and_nothing_is_written(backup, tmp_path, fault, forge):
    table = pq.read_table(backup)
    rows = table.to_pylist()
    forge(rows)
    with pq.ParquetWriter(backup, table.schema) as writer:
        writer.write_table(table)  # a sound row group comes first
        writer.write_table(pa.Table.from_pylist(rows, table.schema))
    with pytest.raises(rw.InvalidInputError, match=rf"backup\.parquet.*{fault}"):
        connect(tmp_path / "b").import_parquet("kb", backup)
    assert not (tmp_path / "b").exists()


def restate(path, **changes):
    table = pq.read_table(path)
    text = json.dumps(json.loads(table.schema.metadata[b"ragward.collection"]) | changes)
    stated = {"ragward.format": "2", "ragward.collection": text, "ragward.checksum": key_of(text).hex()}
    pq.write_table(table.replace_schema_metadata(stated), path)


@pytest.mark.parametrize(
    "changes",
    [{"dimensions": 9}, {"dimensions": "8"}, {"language": "klingon"}, {"recipe": {"a": 1}}, {"x": 1}],
)
def test_forged_settings_are_refused(backup, changes):
    restate(backup, **changes)
    with pytest.raises(rw.InvalidInputError, match="cannot import"):
        connect().import_parquet("kb", backup)


def test_a_recipe_that_asks_for_code_is_never_followed(backup):
    restate(backup, recipe={"class": "os.system", "trust_remote_code": "true"})
    rag = rw.connect(":memory:")
    rag.import_parquet("kb", backup)
    with pytest.raises(rw.EmbeddingError, match="not the recipe of a local model"):
        rag.search("kb", "travel", principals=EVERYONE)


def test_other_files_are_refused_by_their_cause(backup, tmp_path):
    pq.write_table(pa.table({"id": ["a"]}), tmp_path / "plain")
    pq.write_table(pq.read_table(backup).replace_schema_metadata({"ragward.format": "3"}), tmp_path / "newer")
    (tmp_path / "cut").write_bytes(backup.read_bytes()[:-9])
    causes = {
        "plain": "not a Ragward export",
        "newer": "upgrade",
        "cut": "magic",
        "no": "No such",
        "": "plain file",
    }
    for name, cause in causes.items():
        with pytest.raises(rw.InvalidInputError, match=cause):
            connect().import_parquet("kb", tmp_path / name)


def test_a_flipped_bit_is_refused_or_changes_nothing(backup):
    def imported():
        (rag := connect()).import_parquet("kb", backup)
        return contents(rag, "kb"), hits(rag), rag.index("kb", [document("never", sequence=8)])

    sound, expected, refused = backup.read_bytes(), imported(), 0
    rng = random.Random(0)
    for at in rng.sample(range(len(sound)), 150):
        backup.write_bytes(sound[:at] + bytes([sound[at] ^ 1 << rng.randrange(8)]) + sound[at + 1 :])
        try:
            assert imported() == expected
        except rw.InvalidInputError:
            refused += 1
    assert refused > 30


def test_reindex_keeps_all_but_the_vectors_and_needs_no_source_embedder(tmp_path):
    before = contents(fill(connect(tmp_path)), "kb")
    rag, events = connect(tmp_path, FakeEmbedder(16)), []
    assert rag.reindex("kb", "wide", progress=events.append).indexed == events[-1].documents == 31
    assert contents(rag, "wide") == before
    assert rag.search("wide", before[5].content, principals=EVERYONE, mode="vector").hits
    assert rag.index("wide", [document("gone", sequence=8)]).stale == 1
    assert rag.reindex("kb", "wide") == rw.IndexReport(unchanged=31)


def test_reindex_uses_the_given_embedder_for_the_target_alone():
    rag, other = fill(connect()), FakeEmbedder(16)
    assert rag.reindex("kb", "wide", embedder=other).embedded == len(other.embedded) > 0
    with pytest.raises(rw.EmbedderMismatchError):
        rag.reindex("kb", "wide")
    with pytest.raises(rw.InvalidInputError, match="itself"):
        rag.reindex("kb", "kb")
    with pytest.raises(rw.CollectionNotFoundError):
        rag.reindex("typo", "new")
    assert rag.collections() == ["kb", "wide"]


def test_the_transfers_are_awaitable(tmp_path):
    async def move(rag):
        exported = await rag.export_parquet("kb", tmp_path / "kb.parquet")
        imported = await rag.import_parquet("copy", tmp_path / "kb.parquet")
        return exported, imported.indexed, (await rag.reindex("copy", "again")).indexed

    assert asyncio.run(move(rw.AsyncRag(fill(connect())))) == (31, 31, 31)
