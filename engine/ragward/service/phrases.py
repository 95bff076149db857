"""Makes `must_contain` a filter in any store, by checking what the store finds and searching deeper."""

from typing import Protocol

import numpy as np

from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.stores.protocol import SearchRequest
from ragward.stores.records import Candidates, Passage
from ragward.text.phrases import phrase_test

_GROWTH = 4
_PAGE = 4096  # passages are read so many at a time, and only those with the phrases are kept


class Searches(Protocol):
    """What retrieval needs of a store."""

    @property
    def lexical(self) -> bool: ...
    def search(self, request: SearchRequest) -> Candidates: ...


def search_with_phrases(store: Searches, request: SearchRequest) -> Candidates:
    """Returns each leg's best `request.depth` chunks among those that contain `request.phrases`.

    It goes as deep as that takes, so no chunk is missed. A store that heeds the phrases only saves it work.
    """
    has_phrases, deeper = phrase_test(request.phrases), request
    while True:
        candidates = store.search(deeper)
        count = len(candidates.scores)
        admitted: dict[int, Passage] = {}
        for start in range(0, count, _PAGE):
            request.scope.cancellation.check()
            page = list(range(start, min(start + _PAGE, count)))
            passages = zip(page, candidates.passages(page), strict=True)
            admitted |= {at: passage for at, passage in passages if has_phrases(passage.text)}
        has_more = np.count_nonzero(candidates.ranks, axis=0) >= deeper.depth
        is_short = np.count_nonzero(candidates.ranks[list(admitted)], axis=0) < request.depth
        if not (has_more & is_short).any():
            return _among(candidates, admitted, request.depth)
        deeper = deeper._replace(depth=_GROWTH * deeper.depth)


def _among(candidates: Candidates, admitted: dict[int, Passage], depth: int) -> Candidates:
    """Ranks the admitted candidates among themselves, and keeps each leg's best `depth`."""
    ranks = np.zeros_like(candidates.ranks)
    for leg in (VECTOR, LEXICAL):
        before = candidates.ranks[:, leg].tolist()
        best = sorted((at for at in admitted if before[at]), key=before.__getitem__)[:depth]
        ranks[best, leg] = np.arange(len(best)) + 1
    rows = [at for at in admitted if ranks[at].any()]
    return Candidates(
        candidates.scores[rows],
        ranks[rows],
        lambda chosen: [admitted[rows[at]] for at in chosen],
        matches_quotes=candidates.matches_quotes,
    )
