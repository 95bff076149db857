"""The BM25 formula, for every store that computes it.

A row's score is the sum, over the query's terms, of `term_score` rounded down. Kernels and plain Python call
the same functions. SQL cannot, so each function has its translation next to it.
"""

import math
from typing import Any

from ragward.kernels.jit import generic_helper

K1, B = 1.2, 0.75

# Scores are counted in whole multiples of 1 / BM25_UNIT, so that the order of a sum never decides a tie.
BM25_UNIT = 2**32


@generic_helper
def average_length(tokens: int, rows: int) -> float:
    """Returns the mean number of tokens in a row. It is never zero, so it can be a divisor."""
    return max(tokens, 1) / rows


@generic_helper
def term_weight(boost: float, doc_freq: int, rows: int) -> float:
    """Returns the most that a term can add to a score, in units of 1 / BM25_UNIT.

    `boost` is what the term counts for in the query. It is in `doc_freq` of the `rows`.
    """
    idf = math.log(1 + (rows - doc_freq + 0.5) / (doc_freq + 0.5))
    return boost * idf * (K1 + 1) * BM25_UNIT


def term_weight_sql(boost: str, doc_freq: str, rows: str) -> str:
    """Returns `term_weight` as SQL. The arguments are expressions of type float8."""
    idf = f"ln(1 + ({rows} - {doc_freq} + 0.5) / ({doc_freq} + 0.5))"
    return f"{boost} * {idf} * {K1 + 1}::float8 * {BM25_UNIT}::float8"


@generic_helper
def term_score(weight: float, frequency: Any, length: Any, mean_length: float) -> Any:
    """Returns the share of its weight that a term earns in a row of `length` tokens.

    `frequency` and `length` are numbers, or arrays with an element for each row.
    """
    return weight * frequency / (frequency + K1 * (1 - B) + length * (K1 * B / mean_length))


def term_score_sql(weight: str, frequency: str, length: str, mean_length: str) -> str:
    """Returns `term_score` as SQL. The arguments are numeric expressions."""
    norm = f"{K1 * (1 - B)}::float8 + {length} * ({K1 * B}::float8 / {mean_length})"
    return f"{weight} * {frequency} / ({frequency} + {norm})"
