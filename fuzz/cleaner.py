"""Cleaning matches its definition, and is idempotent."""

from fuzz._texts import texts_from
from tests.text.properties import check_cleaning


def check(data: bytes) -> None:
    check_cleaning(texts_from(data))
