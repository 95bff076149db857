"""No stored text becomes markup in the context, or takes it over its budget."""

from fuzz._texts import texts_from
from tests.text.properties import check_packing


def check(data: bytes) -> None:
    check_packing(texts_from(data[1:]), 3 * int.from_bytes(data[:1]))
