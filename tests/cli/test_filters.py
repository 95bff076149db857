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


@pytest.mark.parametrize(
    ("pair", "advice"),
    [
        ("size>=3", '{"size": {"$gte": 3}}'),
        ("size <= 3", '{"size": {"$lte": 3}}'),
        ("size=>3", '{"size": {"$gte": 3}}'),
        ("due<2024-01-01", '{"due": {"$lt": "2024-01-01"}}'),
        ("kind!=x", '{"kind": {"$ne": "x"}}'),
        ("kind==x", '{"kind": {"$eq": "x"}}'),
        ("kind = x", '{"kind": {"$eq": "x"}}'),
    ],
)
def test_a_comparison_in_where_is_refused_with_the_filter_to_use(ragward, pair, advice):
    for command in ("list", "delete-where"):
        ending = ragward(f"{command} --where", pair)
        assert (ending.status, f"--where-json '{advice}'" in ending.err) == (2, True)


def test_a_value_of_where_may_hold_the_signs_of_a_comparison(ragward):
    ragward.json("update a --meta kind=<none> --meta sum=a>=b")
    assert list(ragward.stored("id", "--where kind=<none> --where sum=a>=b")) == ["a"]
