"""Arrow data gives what the same documents give as objects."""

import tracemalloc
from dataclasses import asdict

import pyarrow as pa
import pytest

import ragward as rw
from ragward.service.gathering import Gatherer
from tests.service.support import ALL, content, doc, stored

DOCUMENTS = [
    doc(
        "a",
        "a text that is too long to be inline\r\n",
        ["x", "y"],
        title="T",
        metadata={"n": 1, "tags": ["t"]},
    ),
    doc("b", "发票", ["x"], source="b.md", version="2", sequence=5, access_sequence=6, pages=[0, 1]),
    doc("c", "", ["x"], metadata={"flag": False}),
]
ROWS = [
    {name: value or None for name, value in asdict(each).items()} | {"content": each.content}
    for each in DOCUMENTS
]
TABLE = pa.Table.from_pylist(ROWS)


def retyped(convert):
    table = TABLE
    for name in ("id", "content", "title", "source", "version"):
        table = table.set_column(table.column_names.index(name), name, convert(table[name]))
    return table


class Foreign:
    def __arrow_c_stream__(self, requested_schema=None):
        return TABLE.__arrow_c_stream__(requested_schema)


FORMS = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "reader": lambda: TABLE.to_reader(max_chunksize=2),
    "foreign": Foreign,
    "sliced": lambda: pa.concat_tables([TABLE[2:], TABLE, TABLE[:1]]).combine_chunks()[1:4],
    "chunked": lambda: pa.concat_tables([TABLE[:1], TABLE[:0], TABLE[1:]]),
    "large_string": lambda: retyped(lambda column: column.cast(pa.large_string())),
    "string_view": lambda: retyped(lambda column: column.cast(pa.string_view())),
    "dictionary": lambda: retyped(lambda column: column.dictionary_encode()),
    "other columns": lambda: TABLE.append_column("vector", pa.array([[1.0]] * 3)),
}


def two_rows(**columns):
    return pa.table({"id": ["a", "b"], "content": ["one", "two"], "principals": [ALL, ALL]} | columns)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_states_the_same_documents(rag, form):
    assert rag.index("kb", FORMS[form]()).indexed == 3
    assert rag.index("kb", DOCUMENTS) == rw.IndexReport(unchanged=3)


def test_a_long_batch_loses_no_row(rag):
    ids = [f"{n:05}" for n in range(9000)]
    rag.index("kb", pa.table({"id": ids, "content": [""] * 9000, "principals": [ALL] * 9000}))
    assert stored(rag) == ids


def test_metadata_may_be_a_map(rag):
    maps = pa.array([[("k", "v"), ("absent", None)], None], pa.map_(pa.string(), pa.string()))
    rag.index("kb", two_rows(metadata=maps))
    assert [info.metadata for info in rag.documents("kb")] == [{"k": "v"}, {}]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": ["a", None]}, "position 1: id must be a string, not null"),
        ({"content": ["one", None]}, "'b': content must be a string, not null"),
        ({"principals": [ALL, None]}, "'b': principals must be a list, not null"),
        ({"principals": [ALL, ["x", None]]}, "'b': a principal must be a string, not null"),
        ({"pages": [[0], [None]]}, "'b': an offset in pages"),
        (
            {
                "metadata": pa.array(
                    [[("k", "1")], [("k", "1"), ("k", "2")]], pa.map_(pa.string(), pa.string())
                )
            },
            "'b': its metadata has a key twice",
        ),
    ],
)
def test_a_bad_row_is_that_documents_own_fault(rag, columns, cause):
    rag.index("kb", [doc("b", "old")])
    (failure,) = rag.index("kb", two_rows(**columns), on_error="collect").failures
    assert isinstance(failure.error, rw.InvalidInputError)
    assert cause in str(failure.error)
    assert (content(rag, "a"), content(rag, "b")) == ("one", "old")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (two_rows().drop_columns("principals"), "no column 'principals'"),
        (two_rows().append_column("id", pa.array(["x", "y"])), "two columns named 'id'"),
        (two_rows(id=[1, 2]), "id must be a string, not int"),
        (two_rows(content=[b"one", b"two"]), "content must be a string, not bytes"),
        (two_rows(content=pa.array([b"\xff", b"two"]).view(pa.string())), "UTF8"),
        (two_rows(principals=["x", "y"]), "principals must be a list"),
        (two_rows(sequence=[1.0, 2.0]), "sequence must be an integer"),
        (two_rows(sequence=pa.array([2**62] * 2, pa.timestamp("s"))), "'sequence'"),
        (two_rows(metadata=["{}", "{}"]), "metadata must be a mapping"),
        (two_rows(metadata=[{"k": {"nested": 1}}] * 2), "metadata 'k'"),
        (two_rows(metadata=pa.StructArray.from_arrays([[1, 2], [3, 4]], ["k", "k"])), "'metadata'"),
        (two_rows(metadata=pa.array([[(1, 1)]] * 2, pa.map_(pa.int8(), pa.int8()))), "key must be a string"),
        (two_rows(metadata=pa.array([[([1], 1)]] * 2, pa.map_(pa.list_(pa.int8()), pa.int8()))), "metadata"),
        (pa.chunked_array([["not a table"]]), "could not be read"),
    ],
)
def test_wrong_columns_are_refused_by_name(rag, data, cause):
    with pytest.raises(rw.InvalidInputError, match=cause):
        rag.index("kb", data)
    assert stored(rag) == []


def test_a_failure_of_a_readers_source_keeps_its_type_and_the_rows_before(rag):
    def batches():
        yield from two_rows().to_batches()
        raise TimeoutError("the source is slow")

    with pytest.raises(TimeoutError):
        rag.index("kb", pa.RecordBatchReader.from_batches(two_rows().schema, batches()))
    assert stored(rag) == ["a", "b"]


@pytest.mark.parametrize("form", ["reader", "dictionary"])
def test_reading_takes_bounded_memory(form):
    rows, text = 200, pa.array(["x" * 2**20])

    def batch(ids, content):
        return pa.record_batch(
            {"id": list(map(str, ids)), "content": content, "principals": [ALL] * len(ids)}
        )

    if form == "reader":
        data = pa.RecordBatchReader.from_batches(
            batch([0], text).schema, (batch([n], text) for n in range(rows))
        )
    else:
        data = batch(range(rows), pa.DictionaryArray.from_arrays([0] * rows, text))
    sizes = []
    tracemalloc.start()
    try:
        Gatherer(rw.Options(), lambda group: sizes.append(len(group.drafts)), stop_at_failure=True).run(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(sizes) == rows
    assert peak < 50 * 2**20
