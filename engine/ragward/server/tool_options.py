"""How the routes `mcp` and `answer` search for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ragward.model.checks import check_list, show
from ragward.model.errors import InvalidInputError
from ragward.server.service import Service
from ragward.service.query import Mode
from ragward.tools.retrieval import FilterKeys


@dataclass(frozen=True, kw_only=True)
class ToolOptions:
    """Settings of `search_tool`. A route searches its own collection and `with_collections` as one."""

    with_collections: Sequence[str] = ()
    filter_keys: FilterKeys = ()
    mode: Mode = "hybrid"
    max_per_document: int | None = None
    neighbours: int = 0


def searched_with(collection: str, options: ToolOptions, service: Service) -> list[str]:
    """Returns the collections that the route of this one searches."""
    others = check_list("with_collections", options.with_collections)
    for name in others:
        if name not in service.collections:
            raise InvalidInputError(f"collection {show(name)} must be served to be searched with another")
    return list(dict.fromkeys([collection, *others]))


def search_settings(options: ToolOptions, service: Service) -> dict[str, Any]:
    """Returns the keywords that `search_tool` and `mcp_server` share."""
    return {
        "filter_keys": options.filter_keys,
        "mode": options.mode,
        "max_per_document": options.max_per_document,
        "neighbours": options.neighbours,
        "reranker": service.reranker,
    }
