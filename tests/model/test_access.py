import itertools
import json
from typing import NamedTuple

import numpy as np
import pytest

from ragward.model.access import (
    NOBODY,
    PUBLIC,
    TENANT,
    Access,
    Filter,
    check_caller,
    check_metadata,
    check_principals,
)
from ragward.model.errors import InvalidInputError, StoreError
from ragward.model.where import check_where

LIMIT = 1000


def matches(metadata, where):
    access = Access((TENANT,), check_metadata(metadata, LIMIT), None)
    return Filter(frozenset([TENANT]), check_where(where, LIMIT)).admits(access)


def test_awkward_keys_and_values_match_only_themselves():
    keys = ["rev.1.2", "rev", "dc:title", "@id", "部门", "", 'a","b', "a"]
    values = ["it's", "50%_\\", "x' OR '1'='1", 'b","c', "c", "\0", "", "é", "e\u0301", "C"]
    pairs = [{key: value} for key in keys for value in values]
    for metadata, where in itertools.product(pairs, repeat=2):
        assert matches(metadata, where) == (metadata == where)


def test_values_are_never_coerced():
    values = [1, "1", True, 0, "", False, "true", 1.5, 2**53, 2**53 + 1]
    for stored, wanted in itertools.product(values, repeat=2):
        assert matches({"k": stored}, {"k": wanted}) == (stored is wanted)
    assert not any(matches({}, {"k": wanted}) for wanted in values)


@pytest.mark.parametrize(("one", "other"), [(1, 1.0), (0, -0.0), (2**62, 2.0**62)])
def test_equal_numbers_match_and_keep_their_type(one, other):
    assert matches({"k": one}, {"k": other})
    assert matches({"k": other}, {"k": one})
    assert type(json.loads(check_metadata({"k": other}, LIMIT))["k"]) is float


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (None, True),
        ({}, True),
        ({"tags": "b"}, True),
        ({"tags": ["z", "a"], "year": [2023, 2024]}, True),
        ({"tags": "a", "year": 2023}, False),
        ({"tags": []}, False),
        ({"none": []}, False),
        ({"tenant": "other"}, False),
    ],
)
def test_keys_are_anded_and_lists_mean_any_of(where, expected):
    assert matches({"tags": ["a", "b"], "year": 2024, "none": []}, where) == expected


@pytest.mark.parametrize("check", [check_metadata, check_where])
@pytest.mark.parametrize(
    "mapping",
    [
        *({"k": value} for value in (None, {}, b"a", float("nan"), float("inf"), 2**63, [["a"]], "\ud800")),
        {1: "a"},
        {"k": "a" * LIMIT},
        {"k": ["a"] * LIMIT},
        [("k", "a")],
    ],
)
def test_other_types_and_oversized_mappings_are_refused(check, mapping):
    with pytest.raises(InvalidInputError):
        check(mapping, LIMIT)


def test_a_stored_list_holds_only_strings():
    with pytest.raises(InvalidInputError, match="strings only"):
        check_metadata({"k": ["a", 1]}, LIMIT)


def test_metadata_is_the_same_in_any_order():
    assert check_metadata({"a": 1, "b": 2}, LIMIT) == check_metadata({"b": 2, "a": 1}, LIMIT)


@pytest.mark.parametrize("check", [check_principals, check_caller])
@pytest.mark.parametrize(
    "principals",
    [[], "role:a", None, {"a": 1}, [""], [" "], [1], ["a\0"], ["ragward:admin"], itertools.repeat("a")],
)
def test_empty_bare_reserved_and_endless_principals_are_refused(check, principals):
    with pytest.raises(InvalidInputError):
        check(principals, 10)


def test_a_document_may_be_for_nobody_but_no_caller_is_nobody():
    assert check_principals([NOBODY, "b", "a", "b"], 10) == ("a", "b", NOBODY)
    with pytest.raises(InvalidInputError, match="NOBODY"):
        check_caller(["a", NOBODY], 10)


def test_no_principal_implies_another():
    for held, needed in itertools.product([TENANT, PUBLIC, "user:a", "user:A"], repeat=2):
        assert Filter(frozenset([held])).admits(Access((needed,), "{}", None)) == (held == needed)


def test_an_unknown_condition_is_an_error_and_not_ignored():
    class NoneOf(NamedTuple):
        terms: frozenset

    with pytest.raises(StoreError, match="NoneOf"):
        Filter(frozenset([TENANT]), (NoneOf(frozenset()),)).admits(Access((TENANT,), "{}", None))


def test_numpy_numbers_count_as_pythons_and_are_not_coerced():
    stated = {"n": np.int64(1), "b": np.True_, "f": np.float32(0.5)}
    assert check_metadata(stated, LIMIT) == '{"b":true,"f":0.5,"n":1}'
    assert matches({"n": 1, "b": True, "f": 0.5}, stated)
    assert not matches({"b": 1}, {"b": np.True_})
    for refused in np.datetime64(1, "ns"), np.timedelta64(1, "ns"), np.float32("nan"), np.uint64(2**63):
        with pytest.raises(InvalidInputError, match="metadata 'k'"):
            check_metadata({"k": refused}, LIMIT)


@pytest.mark.parametrize("years", [range(2020, 2025), np.array([2023, 2024]), {2024: "x"}.keys()], ids=repr)
def test_any_collection_in_where_means_any_of(years):
    assert matches({"year": 2024}, {"year": years})
    assert not matches({"year": 2025}, {"year": years})
