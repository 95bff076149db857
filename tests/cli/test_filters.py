"""Filters with operators, typed columns, ids and facets on the command line."""

import pytest

from tests.cli.conftest import write

TYPED = "index t.csv --principal ragward:tenant --number-column size --date-column due --meta-column kind"


@pytest.fixture(autouse=True)
def _table(ragward):
    rows = [
        "a,row,9007199254740993,2024-03-01,x",
        "b,row,9007199254740992,2023-01-05 10:00,x",
        "c,row,-1.5,,y",
    ]
    write("t.csv", "\n".join(["id,content,size,due,kind", *rows]))
    ragward.json(TYPED)


def test_declared_columns_compare_as_numbers_and_dates(ragward):
    assert ragward.found("row", '--where-json {"size":{"$gt":9007199254740992}}') == ["a"]
    assert ragward.found("row", '--where-json {"size":{"$lt":-1}}') == ["c"]
    assert list(ragward.stored("id", '--where-json {"due":{"$lt":"2024-01-01"}}')) == ["b"]
    assert ragward.json(TYPED)["unchanged"] == 3


@pytest.mark.parametrize("cells", ['"1,000",', "nan,", "1e999,", ",01/03/2024", ",2024-02-30"])
def test_a_cell_that_is_not_what_was_declared_is_reported_and_lies_in_no_range(ragward, cells):
    write("t.csv", f"id,content,size,due,kind\nd,row,{cells},x\ne,row,1,,x")
    report = ragward.json(TYPED, status=1)
    assert (report["indexed"], [failure["id"] for failure in report["failures"]]) == (2, ["d"])
    ranges = '{"$or": [{"size": {"$gt": 0}}, {"due": {"$gt": "2000-01-01"}}]}'
    assert [each["id"] for each in ragward.json("list --where-json", ranges)["documents"]] == list("abe")


def test_both_flags_and_ids_all_apply(ragward):
    assert ragward.found("row", '--where kind=x --where-json {"kind":{"$ne":"z"}}') == ["a", "b"]
    assert ragward.found("row", "--where kind=x --id b --id c") == ["b"]
    assert ragward.found("row", '--where size={"$gt":1}') == []  # still plain text


@pytest.mark.parametrize("text", ["{", "[]", "null", '{"k":{"$like":1}}'])
def test_a_bad_filter_is_bad_input(ragward, text):
    assert ragward("search row --where-json", text).status == 2


def test_facets(ragward):
    assert ragward("facets kind --limit 1").out.split() == ["2", 'kind="x"']
    assert ragward("facets kind").out.split() == ["2", 'kind="x"', "1", 'kind="y"']
    assert ragward.json("facets kind --where kind=y") == {
        "facets": {"kind": [{"value": "y", "documents": 1}]}
    }
    assert ragward.json("facets kind --principal other") == {"facets": {"kind": []}}
