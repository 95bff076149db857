"""Streams of JSON Lines and Arrow."""

import io
import struct

import pyarrow as pa
import pytest

import ragward as rw
from ragward.server.operations import MAX_FAILURES
from tests.server.support import ARROW, LINES, answer, arrow, lines, refused, row, until

ROWS = [
    row(f"d{number}", f"报销 text {number}", title="T", metadata={"n": number}, sequence=number, pages=[0])
    for number in range(30)
]
TABLE = pa.Table.from_pylist(ROWS)
BODIES = {LINES: lines(*ROWS), ARROW: arrow(TABLE, 10)}


def stored(rag):
    with rw.context("acme"):
        return {each.id for each in rag.documents("kb")} - {"travel", "pay"}


def with_column(name, column):
    table = pa.Table.from_pylist([row("a")] * len(column))
    return (table.drop_columns(name) if name in table.column_names else table).append_column(name, column)


@pytest.mark.parametrize("kind", BODIES)
def test_a_stream_in_any_pieces_states_what_json_does(api, kind):
    body = BODIES[kind]
    pieces = (body[start : start + 97] for start in range(0, len(body), 97))
    assert api.send("index", pieces, kind).json()["indexed"] == 30
    assert api.call("index", documents=ROWS)["unchanged"] == 30


@pytest.mark.parametrize("kind", BODIES)
def test_documents_are_searchable_while_the_upload_goes_on_and_stay_if_it_breaks(api, rag, kind):
    rows = [row("first", "zebra")] * 2 + [row("unsent")]  # a repeated id ends a group
    body = lines(*rows) if kind == LINES else arrow(pa.Table.from_pylist(rows), 2)
    with api.begin("index", len(body), kind) as connection:
        connection.sendall(body[:-20])
        until(lambda: api.found("zebra", mode="lexical") == ["first"])
    assert stored(rag) == {"first"}


def test_lines_as_editors_save_them(api):
    body = b"\xef\xbb\xbf" + lines(row("a")).replace(b"\n", b"\r\n") + b"\r\n  \n" + lines(row("b")).strip()
    assert api.send("index", body, "application/jsonl").json()["indexed"] == 2


@pytest.mark.parametrize("bad", [b"{broken\n", b"\xff\n", b"[]\n", lines({"id": "b"}), lines(row("b", x=1))])
def test_a_bad_line_is_named_and_stops_the_stream_unless_it_is_collected(api, rag, bad):
    body = lines(row("a")) + bad + lines(row("c"))
    error = refused(api.send("index", body, LINES), 422, "invalid_input")
    assert ("line 2" in error["message"], error["report"]["indexed"], stored(rag)) == (True, 1, {"a"})
    (failure,) = api.send("index?on_error=collect", body, LINES).json()["failures"]
    assert ("line 2" in failure["error"]["message"], stored(rag)) == (True, {"a", "c"})


def test_collected_failures_name_their_documents_in_every_format(api):
    rows = [row("a"), row("b", principals=[]), row("c")]
    for response in [
        api.post("index?on_error=collect", documents=rows),
        api.send("index?on_error=collect", lines(*rows), LINES),
        api.send("index?on_error=collect", arrow(pa.Table.from_pylist(rows)), ARROW),
    ]:
        report = response.json()
        assert [(each["id"], each["error"]["code"]) for each in report["failures"]] == [
            ("b", "invalid_input")
        ]
        assert report["indexed"] + report["unchanged"] == 2


def test_failures_are_not_collected_without_end(api):
    error = refused(api.send("index?on_error=collect", b"x\n" * 3000, LINES), 422, "invalid_input")
    assert len(error["report"]["failures"]) == MAX_FAILURES


def test_a_line_a_batch_and_a_stream_each_have_a_limit(serve):
    api = serve(limits={"max_index_bytes": 2000, "max_stream_bytes": 20_000})
    rows = [row("small"), row("large", "x" * 2000)]
    for body, kind, named in [
        (lines(*rows), LINES, "line 2"),
        (arrow(pa.Table.from_pylist(rows), 1), ARROW, "batch"),
    ]:
        error = refused(api.send("index", body, kind), 413, "too_large")
        assert named in error["message"]
        assert error["report"]["indexed"] + error["report"]["unchanged"] == 1
    assert api.send("index", BODIES[LINES], LINES).status_code == 200
    refused(api.send("index", iter([b"\n" * 20_001]), LINES), 413, "too_large")
    with api.begin("index", 20_001, LINES) as connection:
        refused(answer(connection), 413, "too_large")


def test_arrow_types_that_data_frames_write(api):
    view = pa.string_view()
    columns = {
        "id": pa.array(["a"], pa.large_string()),
        "content": pa.array(["longer than a view holds inline"], view),
        "principals": pa.array([[rw.TENANT]], pa.large_list(view)),
        "metadata": pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string())),
        "version": pa.nulls(1),
    }
    assert api.send("index", arrow(pa.table(columns)), ARROW).json()["indexed"] == 1
    assert api.found("view", where={"k": "v"}) == ["a"]


def test_a_small_batch_cannot_unpack_into_a_large_one(serve):
    api = serve(limits={"max_index_bytes": 10_000})
    nulls = pa.ListArray.from_arrays([0, 10**6], pa.nulls(10**6))
    views = pa.py_buffer(struct.pack("<i4sii", 1000, b"xxxx", 0, 0) * 50)
    shared = pa.Array.from_buffers(pa.string_view(), 50, [None, views, pa.py_buffer(b"x" * 1000)])
    for name, column in [
        ("principals", nulls),
        ("metadata", pa.StructArray.from_arrays([nulls], ["k"])),
        ("title", shared),
    ]:
        body = arrow(with_column(name, column))
        assert len(body) < 10_000
        refused(api.send("index", body, ARROW), 413, "too_large")


def as_file(table):
    sink = io.BytesIO()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()


def test_arrow_that_cannot_be_read_in_bounded_memory_or_at_all(api, rag):
    runs = pa.RunEndEncodedArray.from_arrays([2], ["x"])
    for body, named in [
        (b"", "not an Arrow IPC stream"),
        (BODIES[LINES], "not an Arrow IPC stream"),
        (as_file(TABLE), "file"),
        (arrow(TABLE)[:-100], "not a whole"),
        (arrow(TABLE, compression="zstd"), "compression"),
        (arrow(with_column("title", pa.array(["x"]).dictionary_encode())), "dictionary"),
        (arrow(with_column("title", runs)), "run_end_encoded"),
        (arrow(TABLE.drop_columns("principals")), "no column 'principals'"),
        (arrow(with_column("title", pa.array([b"\xff"]).view(pa.string()))), "UTF8"),
    ]:
        assert named in refused(api.send("index", body, ARROW), 422, "invalid_input")["message"]
    assert stored(rag) == set()


def test_a_changed_byte_of_arrow_is_never_a_5xx(api):
    body = arrow(TABLE.slice(0, 2))
    statuses = {
        api.send("index", body[:at] + bytes([body[at] ^ 0x81]) + body[at + 1 :], ARROW).status_code
        for at in range(0, len(body), 7)
    }
    assert {200, 422} <= statuses <= {200, 413, 422}
