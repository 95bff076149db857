"""A search: the vector leg from the inner store, and the lexical leg from the index, confirmed by it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tantivy

from ragward.kernels.fusion import LEXICAL, VECTOR
from ragward.kernels.vectors import COSINE_UNIT
from ragward.model.identity import KEY_BYTES, key_of
from ragward.stores.protocol import KnowledgeStore, LookupRequest, SearchRequest
from ragward.stores.records import NO_CANDIDATES, Candidates, Entry, Passage
from ragward.stores.tantivy import fields
from ragward.stores.tantivy.rows import Row, search_deeper, stamp_of

# tantivy adds float32 in an order that differs between segments, so scores this close count as equal.
_TIE = 2e-6


class _Match(NamedTuple):
    score: float
    cosine: float
    passage: Passage
    place: str


class Search:
    """`is_behind` says that the index disagreed with the inner store. The result is safe even then."""

    def __init__(
        self, inner: KnowledgeStore, searcher: tantivy.Searcher, request: SearchRequest, text: tantivy.Query
    ) -> None:
        self._inner, self._searcher, self._request, self._text = inner, searcher, request, text
        self._filters = fields.filter_queries(request.filter)
        self.is_behind = False

    def run(self) -> Candidates:
        request = self._request
        nearest = self._inner.search(request._replace(text=None)) if request.by_vector else NO_CANDIDATES
        passages = nearest.passages(list(range(len(nearest.scores))))
        places = [fields.place_of(key_of(p.record.id), stamp_of(p.record), p.chunk_index) for p in passages]
        position = {place: at for at, place in enumerate(places)}
        cosine_of = dict(zip(places, nearest.scores[:, VECTOR].tolist(), strict=True))

        matches = self._matches(cosine_of)
        for match in matches:
            if position.setdefault(match.place, len(passages)) == len(passages):
                passages.append(match.passage)
        scores, ranks = np.zeros((len(passages), 2)), np.zeros((len(passages), 2), np.int64)
        scores[: len(places), VECTOR] = nearest.scores[:, VECTOR]
        ranks[: len(places), VECTOR] = nearest.ranks[:, VECTOR]
        scores[: len(places), LEXICAL] = self._scores(places)
        for rank, match in enumerate(matches, 1):
            scores[position[match.place]] = match.cosine, match.score
            ranks[position[match.place], LEXICAL] = rank
        return Candidates(scores, ranks, lambda chosen: [passages[at] for at in chosen])

    def _matches(self, cosine_of: dict[str, float]) -> list[_Match]:
        """Reads on until `depth` are confirmed, and nothing further can tie with the last of them."""
        request = self._request
        bound = -1 if request.min_similarity is None else request.min_similarity
        matches: list[_Match] = []
        for page, is_last in self._pages():
            confirmed = self._confirmed(page)
            cosines = self._cosines([(row, passage) for _, row, passage in confirmed], cosine_of)
            for (score, row, passage), cosine in zip(confirmed, cosines, strict=True):
                if cosine is not None and cosine >= bound:
                    matches.append(_Match(score, cosine, passage, fields.place_of(*row[:3])))
            if is_last or (len(matches) >= request.depth and page[-1][0] < matches[request.depth - 1].score):
                break
        matches.sort(key=lambda match: (-match.score, match.passage.record.id, match.passage.chunk_index))
        return matches[: request.depth]

    def _pages(self) -> Iterator[tuple[list[tuple[float, Row]], bool]]:
        """Ever more of the best rows, each once. Scores that tie are made equal."""
        query = fields.restricted(self._text, self._filters)
        limit, level = self._request.depth + 8, float("inf")
        seen: set[tuple[int, int]] = set()
        while True:
            self._request.scope.cancellation.check()
            hits = self._searcher.search(query, limit, count=False).hits
            page = []
            for score, address in hits:
                if (address.segment_ord, address.doc) not in seen:
                    seen.add((address.segment_ord, address.doc))
                    level = score if score < level * (1 - _TIE) else level
                    page.append((level, fields.read_row(self._searcher, address)))
            yield page, len(hits) < limit
            limit *= 4

    def _confirmed(self, page: list[tuple[float, Row]]) -> list[tuple[float, Row, Passage]]:
        """Those of the version that the inner store holds, under access that admits the caller now.

        The inner store is asked even about nothing, so that its outage or its refusal is no empty result.
        """
        keys = list({row.key for _, row in page}) or [bytes(KEY_BYTES)]
        readable = {
            (entry.key, stamp_of(entry.record)): entry
            for entry in self._inner.lookup(LookupRequest(self._request.scope, keys))
            if isinstance(entry, Entry) and self._request.filter.admits(entry.access)
        }
        confirmed = [
            (score, row, row.to_passage(entry)) for score, row in page if (entry := readable.get(row[:2]))
        ]
        self.is_behind |= len(confirmed) < len(page)
        return confirmed

    def _cosines(self, chunks: list[tuple[Row, Passage]], known: dict[str, float]) -> list[float | None]:
        """From the vector leg, else from the row's own vector, else by searching the inner store for it."""
        scope, filter, _, vector, *_ = self._request
        if vector is None:
            return [0.0] * len(chunks)
        places = [fields.place_of(*row[:3]) for row, _ in chunks]
        query = vector.astype(np.float64)
        wanted = {}
        for place, (row, passage) in zip(places, chunks, strict=True):
            if place not in known and row.vector:
                cosine = min(max(float(np.frombuffer(row.vector, np.float32) @ query), -1), 1)
                known[place] = (cosine * COSINE_UNIT + 0.5) // 1 / COSINE_UNIT
            elif place not in known:
                wanted[passage.record, passage.chunk_index] = place
        for passages, cosines in search_deeper(self._inner, scope, filter, vector) if wanted else ():
            for passage, cosine in zip(passages, cosines, strict=True):
                if found := wanted.pop((passage.record, passage.chunk_index), None):
                    known[found] = cosine
            if not wanted:
                break
        self.is_behind |= bool(wanted)
        return [known.get(place) for place in places]

    def _scores(self, places: list[str]) -> list[float]:
        """The lexical scores of what the vector leg found."""
        if not places:
            return []
        query = fields.restricted(
            self._text, [fields.any_of("place", places), *self._filters], tantivy.Occur.Should
        )
        score_of = {
            fields.place_of(*fields.read_row(self._searcher, address)[:3]): score
            for score, address in self._searcher.search(query, len(places), count=False).hits
        }
        self.is_behind |= len(score_of) < len(places)
        return [score_of.get(place, 0.0) for place in places]
