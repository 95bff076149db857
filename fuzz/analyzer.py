"""The terms of queries and the postings of rows match their definition."""

from fuzz._texts import texts_from
from tests.text.properties import check_analysis


def check(data: bytes) -> None:
    check_analysis(texts_from(data))
