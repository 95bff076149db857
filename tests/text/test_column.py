import numpy as np
import pyarrow as pa
import pytest

from ragward.model.errors import InvalidInputError
from ragward.text.chunking import chunk
from ragward.text.column import as_column, buffers, from_buffers, from_strings, slices

TEXTS = ["a text too long to be held inline", "", "报销\r\n单据", "e\u0301"]


def read_only(array):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, pa.schema({"text": array.type})) as writer:
        writer.write_table(pa.table({"text": array}))
    return pa.ipc.open_stream(sink.getvalue().to_pybytes()).read_all()["text"]


LAYOUTS = {
    "plain": lambda texts, kind: pa.array(texts, kind),
    "sliced": lambda texts, kind: pa.array([None, "before", *texts, None], kind)[2:-1],
    "chunked": lambda texts, kind: pa.chunked_array([texts[:1], [], pa.array(texts, kind)[1:]], kind),
    "dictionary": lambda texts, kind: pa.array(["before", *texts], kind).dictionary_encode()[1:],
    "read-only": lambda texts, kind: read_only(pa.array(texts, kind)),
}


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view()], ids=str)
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
class TestEveryLayout:
    def test_becomes_one_large_string_array_with_its_nulls(self, layout, kind):
        column = as_column(layout([*TEXTS, None], kind))
        assert isinstance(column, pa.LargeStringArray)
        assert column.to_pylist() == [*TEXTS, None]

    @pytest.mark.parametrize("texts", [TEXTS, [""], []])
    def test_is_chunked_as_the_strings_are(self, layout, kind, texts):
        assert chunk(layout(texts, kind)).equals(chunk(texts))

    def test_is_refused_by_chunk_if_it_holds_a_null(self, layout, kind):
        with pytest.raises(InvalidInputError, match="nulls"):
            chunk(layout([*TEXTS, None], kind))


def test_an_untyped_array_of_nulls_is_a_column_of_nulls():
    assert as_column(pa.array([None, None])).to_pylist() == [None, None]


@pytest.mark.parametrize("array", [["a"], pa.array([1]), pa.array([b"a"]), pa.array([1]).dictionary_encode()])
def test_what_is_not_arrow_text_is_refused(array):
    with pytest.raises(InvalidInputError, match="expected an Arrow array of strings"):
        as_column(array)


@pytest.mark.parametrize(
    ("data", "offsets"),
    [(b"a\xff", [0, 2]), (b"\xed\xa0\x80", [0, 3]), ("é".encode(), [0, 1, 2]), (b"abc", [0, 99, 3])],
    ids=["bad byte", "surrogate", "character cut in two", "offset out of bounds"],
)
def test_a_malformed_array_is_refused(data, offsets):
    array = from_buffers(np.frombuffer(data, np.uint8), np.array(offsets))
    for given in (array, pa.chunked_array([from_strings(["fine"]), array])):
        with pytest.raises(InvalidInputError, match="malformed"):
            as_column(given)


def test_buffers_of_a_slice_are_not_copied():
    column = from_strings(["ab", "cde", "f"])
    data, offsets = buffers(column[1:])
    assert offsets.tolist() == [2, 5, 6]
    assert np.shares_memory(data, buffers(column)[0])
    assert from_buffers(data, offsets).to_pylist() == ["cde", "f"]


def test_slices_may_overlap_be_empty_and_come_in_any_order():
    spans = np.array([[2, 6], [3, 3], [0, 4]])
    column = slices(np.frombuffer(b"abcdef", np.uint8), spans[:, 0], spans[:, 1])
    assert column.to_pylist() == ["cdef", "", "abcd"]
