"""`explain` names the step of a search that kept a document out."""

from typing import Any

from ragward.model.access import TENANT
from ragward.model.context import context
from ragward.testing.contract.base import Base, Subject, document


class Explaining(Base):
    def test_an_explanation_agrees_with_the_search(self, subject: Subject) -> None:
        subject.index(
            document("best", "budget plan", metadata={"team": "a"}),
            document("weak", "budget of the canteen and its menu", metadata={"team": "b"}),
            document("secret", "budget plan for pay", "role:hr"),
        )

        def why(id: str, **arguments: Any) -> tuple[str, str | None, int | None]:
            found = subject.rag.explain(subject.name, "budget plan", id, principals=[TENANT], **arguments)
            return found.reason, found.rule, found.rank

        for mode in subject.modes:
            assert why("best", mode=mode, top_k=1) == ("returned", None, 1)
            assert why("weak", mode=mode, top_k=1) == ("outranked", "top_k", 2)
            assert why("weak", mode=mode, min_similarity=0.95) == ("below_similarity", "min_similarity", None)
        assert why("weak", where={"team": "a"}) == ("filtered", "where", None)
        assert why("weak", must_contain=["plan"]) == ("filtered", "must_contain", None)
        assert why("secret") == ("unreadable", "principals", None)
        assert why("unknown") == ("missing", None, None)
        with context(self.TENANTS[1]):
            assert why("best") == ("missing", None, None)
