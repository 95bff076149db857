"""What the embedder, the lexical index, a reranker and the context see of a chunk's place."""

import base64
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.support import ALL, counts, doc, found, hits

PROSE = "The agreement is signed on paper and kept by the office. "
MANUAL = (
    f"# Terms\n\nRead these.\n\n## Contractors\n\n{PROSE * 26}Notice is 30 days.\n\n"
    f"## Interns\n\nÉté. {PROSE * 26}Notice is 7 days.\n"
)
RELEASED = Path(__file__).parents[1] / "store/format_1/manual.parquet"  # MANUAL, as 0.1.0 exported it
HEADER = "| City | Meal <allowance> |"
RATES = f"## Rates\n\n{HEADER}\n|---|---|\n" + "".join(f"| Town{n} | {n} |\n" for n in range(120))


def chunks_of(rag, collection="kb"):
    every = rag.search(collection, "office", principals=ALL, mode="vector", top_k=50, distinct=False).hits
    return sorted((hit.start, hit.end, hit.section, hit.similarity) for hit in every)


def test_everything_that_ranks_sees_title_section_and_chunk(rag, embedder):
    class Reranker:
        def score(self, query, texts):
            self.texts = texts
            return [0.0] * len(texts)

    rag.index("kb", [doc("terms", MANUAL, title="Terms", source="hr/terms.md")])
    result = rag.search("kb", "interns notice", principals=ALL, mode="lexical", top_k=1)
    (hit,) = result.hits
    assert hit.text.endswith("7 days.")
    assert (hit.section, hit.citation) == (("Terms", "Interns"), "hr/terms.md, line 11")
    assert 'title="Terms" section="Terms &gt; Interns">' in result.context
    assert f"Terms\nInterns\n{hit.text}" in embedder.embedded
    hits(rag, "office", reranker=(reranker := Reranker()))
    assert sorted(reranker.texts) == sorted(embedder.embedded)


@pytest.mark.parametrize(
    ("id", "source", "expected"),
    [("a", "tools/run.py", [()]), ("run.sh", "", [()]), ("run.sh", "run.md", [("Load",), ("Save",)])],
)
def test_source_code_has_no_headings(rag, tmp_path, id, source, expected):
    rag.index("kb", [doc(id, "# Load\n\nx = 1\n\n# Save\n\ny = 2\n", source=source)])
    rag.export_parquet("kb", tmp_path / "kb.parquet")
    rag.import_parquet("copy", tmp_path / "kb.parquet")
    for collection in ("kb", "copy"):
        assert [section for _, _, section, _ in chunks_of(rag, collection)] == expected


def test_a_chunk_with_no_title_or_heading_is_embedded_alone(rag, embedder):
    rag.index("kb", [doc("a", "Plain text.", source="notes.txt")])
    assert embedder.embedded == ["Plain text."]


def test_the_outermost_headings_give_way_first(connect):
    rag = connect(embedder := FakeEmbedder(max_tokens=32))
    text = f"# One a b\n\n## Two c d\n\n### Three e\n\n{PROSE * 5}\n\n#### {'long ' * 20}\n\n{PROSE * 5}"
    rag.index("kb", [doc("a", text, title="Title")])
    assert {tuple(each.split("\n")[:2]) for each in embedder.embedded} == {
        ("Title", "Two c d > Three e"),
        ("Title", " ".join(["long"] * 8)),
    }
    assert {hit.section[0] for hit in hits(rag, "office")} == {"One a b"}


def test_a_wide_header_leaves_half_of_the_limit_to_the_rows(connect):
    rag = connect(embedder := FakeEmbedder(max_tokens=40))
    header = " | ".join(f"c{n}" for n in range(30))
    rag.index("kb", [doc("a", header + "".join(f"\nTown{n} | x" for n in range(30)))])
    (hit,) = hits(rag, "Town29", mode="lexical")
    assert hit.table_header == header
    assert f"{' '.join(header.split()[:20])}\n{hit.text}" in embedder.embedded


def test_later_rows_stand_under_their_header(rag, embedder):
    rag.index("kb", [doc("rates", RATES)])
    for query, neighbours in (("Town119", 0), ("Town0", 0), ("Town119", 5)):
        result = rag.search("kb", query, principals=ALL, mode="lexical", neighbours=neighbours)
        (hit,) = result.hits
        assert RATES[hit.start : hit.end] == hit.text
        assert result.context.count("| City | Meal &lt;allowance&gt; |\n|") == 1
    assert embedder.embedded[-1].startswith(f"Rates\n{HEADER}\n| Town")


def test_renaming_a_heading_embeds_its_section_and_no_other(rag, embedder):
    rag.index("kb", [doc("terms", MANUAL)])
    embedder.embedded.clear()
    report = rag.index("kb", [doc("terms", MANUAL.replace("Contractors", "Freelancers and others"))])
    assert (report.embedded, report.reused) == (2, 3)
    assert all(text.startswith("Terms > Freelancers and others\n") for text in embedder.embedded)


def test_a_blob_is_neither_embedded_nor_shown_and_survives_an_export(rag, embedder, tmp_path):
    blob = base64.b64encode(random.Random(1).randbytes(9000)).decode()
    text = f"# Router\n\nHold reset.\n\n![panel](data:image/png;base64,{blob})\n\nThen wait.\n"
    assert rag.index("kb", [doc("router", text)]).chunks == 2
    assert max(map(len, embedder.embedded)) < 50
    for query in ("reset", "wait", "reset wait"):
        assert blob[:50] not in rag.search("kb", query, principals=ALL, mode="lexical", neighbours=2).context
    rag.export_parquet("kb", tmp_path / "export")
    rag.import_parquet("copy", tmp_path / "export")
    assert rag.get("copy", "router", principals=ALL).content == text


@pytest.mark.parametrize(
    "source",
    [
        "plans/kestrel-migration.md",
        "C:\\plans\\Kestrel_Migration.docx",
        "https://x.org/plans/kestrel%20migration/?md=1",
    ],
)
def test_the_name_of_a_source_is_searchable_beside_a_title(rag, source):
    rag.index("kb", [doc("a", "Move the tables.", title="Notes", source=source), doc("b")])
    assert found(rag, "kestrel", mode="lexical") == found(rag, "migration", mode="lexical") == ["a"]
    assert found(rag, "plans md docx", mode="lexical") == []


def test_structure_survives_merges_and_exports(rag, tmp_path):
    for each in (doc("plain"), doc("rates", RATES), doc("terms", MANUAL)):
        rag.index("kb", [each])
    before = chunks_of(rag)
    rag.compact("kb")
    rag.export_parquet("kb", tmp_path / "export")
    rag.import_parquet("copy", tmp_path / "export")
    assert chunks_of(rag) == chunks_of(rag, "copy") == before
    assert counts(rag.index("copy", [doc("twin", RATES)])) == {"indexed": 1, "chunks": 2, "reused": 2}


@pytest.mark.parametrize("structures", [[], ["a\x1f\0"], ["no separator"], [None], ["\x1f" + "a" * 2**14]])
def test_an_export_with_malformed_structures_is_refused(rag, tmp_path, structures):
    rag.index("kb", [doc("a", "# A\n\ntext")])
    rag.export_parquet("kb", path := tmp_path / "export")
    table = pq.read_table(path)
    at, field = table.schema.get_field_index("structures"), table.schema.field("structures")
    pq.write_table(table.set_column(at, field, pa.array([structures], field.type)), path)
    with pytest.raises(rw.InvalidInputError, match="structure"):
        rag.import_parquet("copy", path)


def test_a_collection_keeps_its_chunk_sizes_unless_options_are_given(tmp_path, caplog):
    def index(id, collection="kb", **options):
        with rw.connect(tmp_path, embedder=FakeEmbedder(), **options) as rag, rw.context("acme"):
            if collection != "kb":
                return rag.reindex("kb", collection)
            return rag.index("kb", [doc(id, MANUAL)])

    small = index("a", options=rw.Options(max_chunk_characters=300, chunk_overlap_characters=0)).chunks
    assert counts(index("a")) == {"unchanged": 1}
    assert counts(index("b")) == {"indexed": 1, "chunks": small, "reused": small}
    assert index("", "copy").chunks == 2 * small
    assert "options" not in caplog.text
    assert index("a", options=rw.Options()).chunks == 5 < small
    assert "has chunks of 300 characters" in caplog.text
    assert counts(index("a")) == {"unchanged": 1}


def test_a_released_document_keeps_its_chunks_until_it_changes_or_is_reindexed(connect):
    rag = connect(embedder := FakeEmbedder(8))
    chunks = rag.import_parquet("kb", RELEASED).chunks
    before = chunks_of(rag)
    assert {section for _, _, section, _ in before} == {()}

    assert counts(rag.index("kb", [doc("terms", MANUAL, title="Terms", sequence=1)])) == {"unchanged": 1}
    report = rag.index("kb", [doc("terms", MANUAL, title="Terms", sequence=2, source="terms.md")])
    assert counts(report) == {"indexed": 1, "chunks": chunks, "reused": chunks}
    assert (chunks_of(rag), embedder.embedded) == (before, [])

    rag.reindex("kb", "new")
    rag.index("kb", [doc("terms", MANUAL + "Ask.", title="Terms")])
    for collection in ("kb", "new"):
        assert chunks_of(rag, collection)[-1][2] == ("Terms", "Interns")
