"""The rules of ranking that the engine applies to what any store finds."""

from typing import Any

import numpy as np

from ragward.testing.contract.base import Base, Subject, document, paragraphs


def _ids(subject: Subject, query: str, *principals: str, **arguments: Any) -> list[str]:
    return [hit.document_id for hit in subject.hits(query, *principals, **arguments)]


class Ranking(Base):
    def test_more_hits_keep_the_order_of_fewer(self, subject: Subject) -> None:
        random = np.random.default_rng(1)
        words = [first + second for first in "bcdfg" for second in ("ox", "um", "ap")]
        texts = {" ".join(sorted(random.choice(words, random.integers(2, 9)))) for _ in range(130)}
        subject.index(*(document(f"{n:03}", text) for n, text in enumerate(sorted(texts))))
        for query in ("box cum", "dap fox gum bum", "cox gap fum"):
            most = subject.hits(query, exact=True)
            assert [hit.score for hit in most] == sorted((hit.score for hit in most), reverse=True)
            for top_k in (5, 10, 17):
                assert subject.hits(query, top_k=top_k, exact=True) == most[:top_k]

    def test_copies_take_one_place_and_fill_only_what_is_left(self, subject: Subject) -> None:
        """The copies are nearer than all else, and more than a leg finds at first."""
        subject.index(
            document("a-unreadable", "budget", "role:board"),
            document("b-first", "budget"),
            document("copies", "\n\n".join(["budget " * 9] * 60)),
            document("other", paragraphs("budget", 2)),
            document("titled", "budget", title="Plans for the coming year"),
            document("z-second", "budget"),
        )
        for mode in subject.modes:
            found = _ids(subject, "budget", mode=mode, top_k=8)
            assert sorted(found[:5]) in (
                ["b-first", "copies", "other", "other", "titled"],
                ["copies", "other", "other", "titled", "z-second"],
            )
            assert "b-first" in found[:5] or not self.ORDERED_TIES
            assert len(found) == 8
            assert _ids(subject, "budget", mode=mode, top_k=5) == found[:5]
            assert _ids(subject, "budget", mode=mode, top_k=5, distinct=False).count("copies") >= 3
