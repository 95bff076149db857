"""The name of a model that runs elsewhere, for a collection whose vectors come ready."""

from dataclasses import dataclass
from typing import NoReturn

from ragward.embedders.protocol import Purpose
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError


@dataclass(frozen=True)
class ExternalEmbedder:
    """Names a model and its width, and loads nothing. It cannot embed, so its caller brings each vector."""

    identity: str
    dimensions: int

    def embed(self, texts: list[str], purpose: Purpose) -> NoReturn:
        remedy = (
            'search with vector=..., or with mode="lexical"'
            if purpose == "query"
            else "index Arrow rows with vector_column=..."
        )
        raise EmbeddingError(
            f"{show(self.identity)} runs elsewhere, so it cannot embed a {purpose} here; {remedy}"
        )
