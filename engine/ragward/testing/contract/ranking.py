"""The rules of ranking that the engine applies to what any store finds."""

from typing import Any

import numpy as np

from ragward.model.access import TENANT
from ragward.service.relevance import CALIBRATIONS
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

    def test_must_contain_costs_no_hits(self, subject: Subject) -> None:
        """The crowd is nearer than all that is wanted, and larger than any list of candidates."""
        wanted = {
            "case": "The budget tool said CONNECTION Reset By Peer at noon",
            "lines": "Our budget log has connection reset\n  by peer in it",
            "width": "budget: \uff43\uff4f\uff4e\uff4e\uff45\uff43\uff54\uff49\uff4f\uff4e reset by peer",
        }
        subject.index(
            document("crowd", "\n\n".join(f"{'budget ' * 9}{n}" for n in range(120))),
            document("reordered", "budget: by peer, connection reset"),
            document("unreadable", "budget connection reset by peer", "role:board"),
            *map(document, wanted, wanted.values()),
        )
        phrase = "connection reset by peer"
        assert subject.found("budget", must_contain=[phrase], top_k=5) == sorted(wanted)
        assert subject.found("budget", must_contain=[phrase, "LOG"]) == ["lines"]
        assert subject.found("budget", must_contain=["reset.by"]) == []
        for mode in subject.modes:
            best = subject.hits("budget", must_contain=[phrase], top_k=2, mode=mode)
            assert best == subject.hits("budget", must_contain=[phrase], mode=mode)[:2]

    def test_a_rare_identifier_comes_first(self, subject: Subject) -> None:
        """The other codes are nearer, and match more of the query's words."""
        subject.index(
            *(document(f"E-{n}", f"What does error E-{n} mean for a pump") for n in range(4411, 4423)),
            document("longer", "What does error E-4410-B mean for a pump"),
            document("holder", "Unplug it, wait and call us after e-4410."),
        )
        question = "What does error E-4410 mean for a pump?"
        first, second = subject.hits(question, top_k=2)
        assert (first.document_id, first.score > second.score) == ("holder", True)
        subject.index(*(document(f"unreadable{n}", f"E-4410 {n}", "role:board") for n in range(12)))
        assert _ids(subject, question, top_k=1) == ["holder"]

    def test_unreadable_documents_do_not_move_relevant(self, subject: Subject) -> None:
        subject.embedder.identity = next(iter(CALIBRATIONS))

        def verdicts() -> list[bool | None]:
            return [
                subject.rag.search(subject.name, query, principals=[TENANT]).relevant
                for query in ("budget plan", "glacier safety rules")
            ]

        subject.index(document("readable", "budget plan"))
        assert verdicts() == [True, False]
        subject.index(*(document(word, paragraphs(word, 30), "role:board") for word in ("budget", "glacier")))
        subject.index(document("exact", "glacier safety rules", "role:board"))
        assert verdicts() == [True, False]
