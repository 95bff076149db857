"""Gives the chunks that hold a query's rare identifiers a priority over those that don't."""

from collections.abc import Callable

import numpy as np

from ragward.kernels.arrays import Int64s
from ragward.kernels.fusion import LEXICAL
from ragward.kernels.identifiers import MAX_DOC_FREQ, count_rare
from ragward.kernels.tokens import FREQUENCY_BITS
from ragward.service.ranking import MAX_DEPTH
from ragward.stores.protocol import SearchRequest
from ragward.stores.records import Candidates, postings_of_passages
from ragward.text.analyzer import Analyzer
from ragward.text.identifiers import Identifier

Search = Callable[[SearchRequest], Candidates]

_MAX_LOOKUPS = 4  # each is a search of its own
_GROWTH = 4


def prioritised(
    search: Search, request: SearchRequest, candidates: Candidates, identifiers: list[Identifier], depth: int
) -> tuple[Candidates, Int64s]:
    """Returns the candidates, and how many rare identifiers each holds. `depth` is that of the first window.

    The other words of a long query can push every chunk with an identifier out of the first window. Such an
    identifier is looked up alone. If it is rare, its chunks join that window. A store without
    `FollowUps` is searched ever deeper until it has found them.
    """
    held, may_be_rare = _held(candidates, identifiers, request)
    priorities = np.empty(len(held), np.int64)
    missing = count_rare(held, candidates.ranks, depth, len(identifiers), priorities) & may_be_rare
    if not missing or request.text is None or np.count_nonzero(candidates.ranks[:, LEXICAL]) < depth:
        return candidates, priorities

    numbers = [number for number in range(len(identifiers)) if missing >> number & 1][:_MAX_LOOKUPS]
    doc_freqs = {1 << number: _doc_freq(search, request, identifiers[number]) for number in numbers}
    rare = {bit: doc_freq for bit, doc_freq in doc_freqs.items() if 0 < doc_freq <= MAX_DOC_FREQ}
    for number in numbers:
        if 1 << number in rare and candidates.follow_ups is not None:
            candidates = candidates.follow_ups.with_holders(identifiers[number].word, MAX_DOC_FREQ + 1)
            held, _ = _held(candidates, identifiers, request)
    while (
        any(np.count_nonzero(held & bit) < doc_freq for bit, doc_freq in rare.items())
        and request.depth <= np.count_nonzero(candidates.ranks[:, LEXICAL]) < MAX_DEPTH
    ):
        request.scope.cancellation.check()
        request = request._replace(depth=min(_GROWTH * request.depth, MAX_DEPTH))
        candidates = search(request)
        held, _ = _held(candidates, identifiers, request)
    ranks, priorities = candidates.ranks.copy(), np.empty(len(held), np.int64)
    ranks[held & sum(rare) != 0, LEXICAL] = depth
    count_rare(held, ranks, depth, len(identifiers), priorities)
    return candidates._replace(ranks=ranks), priorities


def _doc_freq(search: Search, request: SearchRequest, identifier: Identifier) -> int:
    """Returns how many readable chunks hold an identifier, or any number above MAX_DOC_FREQ."""
    vector = None if request.min_similarity is None else request.vector
    alone = request._replace(depth=MAX_DOC_FREQ + 1, vector=vector, by_vector=False, text=identifier.word)
    return int(np.count_nonzero(_held(search(alone), [identifier], request)[0]))


def _held(
    candidates: Candidates, identifiers: list[Identifier], request: SearchRequest
) -> tuple[Int64s, int]:
    """Returns a bitmask of the identifiers that each candidate holds, and one of those that may be rare.

    If the store has no `find_held`, any may be.
    """
    count = len(candidates.scores)
    if candidates.find_held is not None:
        terms, offsets, held = [], [0], np.empty(count, np.int64)
        for identifier in identifiers:
            terms += identifier.terms
            offsets.append(len(terms))
        return held, candidates.find_held(np.array(terms), np.array(offsets), held)

    held = np.zeros(count, np.int64)
    if count:
        index = postings_of_passages(
            candidates.passages(list(range(count))), Analyzer(request.scope.collection.language)
        )
        term_of_posting, rows = (
            np.repeat(index.terms, np.diff(index.offsets)),
            index.postings >> FREQUENCY_BITS,
        )
        for number, identifier in enumerate(identifiers):
            terms_held = np.bincount(rows[np.isin(term_of_posting, identifier.terms)], minlength=count)
            held[terms_held == len(identifier.terms)] |= 1 << number
    return held, (1 << len(identifiers)) - 1
