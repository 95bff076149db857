"""The operators of `where`: their meaning, their terms and their limits."""

import json
import random
from datetime import date, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ragward.model.access import Access, check_metadata, meets, metadata_terms, required_terms, to_json
from ragward.model.conditions import And
from ragward.model.errors import InvalidInputError, StoreError
from ragward.model.where import both, check_ids, check_where
from ragward.stores.terms import Translator, index_terms
from ragward.testing import oracle

LIMIT = 65_536


class ByTerms(Translator):
    """Evaluates a condition as an inverted index would."""

    all_of, any_of, among = staticmethod(all), staticmethod(any), None

    def __init__(self, metadata):
        self.held = set(index_terms(metadata))

    def holding(self, terms):
        return not self.held.isdisjoint(terms)

    def negated(self, query):
        return not query


def matches(metadata, where):
    encoded, conditions = check_metadata(metadata, LIMIT), check_where(where, LIMIT)
    result = meets(Access((), encoded, None), conditions)
    assert ByTerms(encoded).translate(And(conditions)) == result
    return result


def test_random_filters_agree_with_the_oracle():
    chance, results = random.Random(0), []
    for _ in range(3000):
        metadata, where = oracle.random_metadata(chance), oracle.random_where(chance)
        results.append(matches(metadata, where))
        assert results[-1] == oracle.matches(metadata, where), (metadata, where)
    assert 0.25 < np.mean(results) < 0.75


numbers = st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False, allow_infinity=False)


@given(numbers, numbers, st.sampled_from(["$gt", "$gte", "$lt", "$lte"]))
def test_numbers_compare_exactly(value, other, name):
    for bound in (other, value, float(value)):
        assert matches({"k": value}, {"k": {name: bound}}) == oracle.matches(
            {"k": value}, {"k": {name: bound}}
        )


@given(st.text(), numbers | st.booleans() | st.text())
def test_a_term_is_the_json_that_released_adapters_stored(key, value):
    plain = int(value) if isinstance(value, float) and value.is_integer() else value
    assert metadata_terms(json.dumps({key: value})) == {to_json([key, plain])}


@pytest.mark.parametrize(
    ("value", "test", "expected"),
    [
        ("2024-03-01T00:30+01:00", {"$lt": "2024-03-01"}, True),
        ("2024-03-01T09:00", {"$lte": date(2024, 3, 1)}, False),
        ("2024-03-01", {"$gte": datetime(2024, 3, 1, 2, tzinfo=timezone(timedelta(hours=2)))}, True),
        ("0001-01-01T00:00+23:00", {"$lt": "9999-12-31T23:59-23:00"}, True),
        (["2020-01-01", "2030-01-01"], {"$gt": "2021-01-01", "$lt": "2029-01-01"}, False),
        ("2024", {"$gt": 1}, False),
        (True, {"$gte": 0}, False),
        (5, {"$gt": np.int64(4), "$ne": 6}, True),
        ("/hrx", {"$under": "/hr"}, False),
        ("/hr", {"$under": "/hr/"}, True),
        ("/a" * 40, {"$under": "/a" * 31}, True),
        ([], {"$exists": True, "$ne": "x", "$nin": ["x"]}, True),
        (["a"], {"$all": []}, False),
    ],
)
def test_what_the_manual_says(value, test, expected):
    assert matches({"k": value}, {"k": test}) == expected


def test_the_plain_form_keeps_its_meaning_and_needs_no_new_kind_of_condition():
    metadata = {"$or": "plain", "$not": ["a"], "$gt": 1}
    assert matches(metadata, metadata)
    assert matches(metadata, both(metadata, {"$or": "plain"}))
    assert not matches(metadata, both(metadata, {"$or": "other"}))
    where = {**metadata, "$and": [{"a": {"$eq": 1, "$in": [1]}}], "b": {"$all": ["x", "y"]}}
    assert len(required_terms(check_where(where, LIMIT))) == 7


def test_ids_cannot_be_tested_without_the_key():
    with pytest.raises(StoreError, match="cannot apply"):
        meets(Access((), "{}", None), (check_ids(["a"]),))


CIRCULAR = {}
CIRCULAR["$not"] = CIRCULAR


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ({"k": {"$regex": "a"}}, "unknown operator"),
        ({"k": {"nested": 1}}, "unknown operator"),
        ({"$nor": [{"k": 1}]}, "only .and and .or"),
        ({"$or": [{"k": 1}, "k"]}, "mapping"),
        *(({name: empty}, "takes a") for name in ("$and", "$or", "$not") for empty in ([], (), set())),
        *(({"$not": {"$or": value}}, "list of one or more") for value in ([], "plain", {"$eq": 1})),
        ({"$and": [{"$not": "plain"}]}, "takes a filter"),
        ({"$not": {"$gt": 5}}, "needs a key"),
        ({"$or": [{"k": 1}, {"$in": {"$eq": 1}}]}, "needs a key"),
        (both({"k": 1}, {"$not": {"$gt": 5}}), "needs a key"),
        ({"k": {"$in": "a"}}, "a list"),
        ({"k": {"$ne": ["a"]}}, "one value"),
        ({"k": {"$exists": 1}}, "true or false"),
        *(({"k": {"$gt": bound}}, "takes a number") for bound in ("5", True, None, "2024-02-30", "20240301")),
        *(({"k": {"$gt": bound}}, "finite") for bound in (float("nan"), 2**63)),
        ({"k": {"$gt": 1, "$lt": "2024-03-01"}}, "mixes"),
        *(({"k": {"$under": path}}, "under") for path in ("", 1, "/a" * 32)),
        (CIRCULAR, "16 deep"),
        ({str(n): [] for n in range(80_000)}, "1,024 conditions"),
        ({"$and": [{}] * 80_000}, "1,024 conditions"),
        ({"$or": [{"k": {"$gt": 1}}] * 65}, "64 ranges"),
        ({"k": {"$nin": range(10**15)}}, "characters"),
        ({"k": {"$all": range(10**15)}}, "conditions"),
    ],
)
def test_a_bad_filter_is_refused(where, message):
    with pytest.raises(InvalidInputError, match=message):
        check_where(where, LIMIT)
