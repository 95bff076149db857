"""A search, with what the page shows beside it: the matches in each hit, and its fate in the context."""

import json
from typing import Any, Literal

from ragward.model.packing import frame, passage_numbers
from ragward.model.results import Hit, SearchResult
from ragward.server import schemas
from ragward.server.operations import Call, Operation, search
from ragward.server.tokens import ADMIN, READ, WRITE
from ragward.service.rag import is_guest
from ragward.text.analyzer import Analyzer
from ragward.text.highlighting import Highlighter
from ragward.text.names import with_name
from ragward.text.packing import pack

Fate = Literal["whole", "cut", "repeated", "left_out"]

_NO_BUDGET = 2**40


def inspect(call: Call, body: dict[str, Any]) -> object:
    """Searches, and describes each hit for the page."""
    result = search(call, body)
    highlighter = Highlighter(Analyzer(call.rag.language(call.collection)), body["query"])
    hits = [
        _described(hit, highlighter) | {"in_context": fate}
        for hit, fate in zip(result.hits, _fates(result), strict=True)
    ]
    return vars(result) | {"hits": hits, "tenant_is_empty": not hits and _tenant_is_empty(call)}


def _described(hit: Hit, highlighter: Highlighter) -> dict[str, Any]:
    """Adds the spans that match, in each of the texts that the lexical index holds for the hit."""
    name = with_name(hit.title, hit.source).removeprefix(hit.title).strip()
    texts = {"title": hit.title, "name": name, "table_header": hit.table_header, "text": hit.text}
    marks = {field: highlighter.spans(text) for field, text in texts.items()}
    return vars(hit) | {
        "name": name,
        "marks": marks | {"section": list(map(highlighter.spans, hit.section))},
        # As text, because JavaScript would round a large integer.
        "metadata": {key: json.dumps(value, ensure_ascii=False) for key, value in hit.metadata.items()},
    }


def _fates(result: SearchResult) -> list[Fate]:
    """Says how much of each hit the context has. Hits are packed in order, until one does not fit."""
    shown = passage_numbers(result.context)
    fates: list[Fate] = ["whole" if at + 1 in shown else "repeated" for at in range(len(result.hits))]
    if result.truncated:
        last = max(shown, default=0)
        fates[last:] = ["left_out"] * (len(fates) - last)
        uncut, _ = pack(result.hits[:last], "", _NO_BUDGET)
        if not result.context.endswith(uncut.removeprefix(frame("")[0])):
            fates[last - 1] = "cut"
    return fates


def _tenant_is_empty(call: Call) -> bool:
    """Whether the tenant's name may be mistyped. A mere reader is never told of what it may not read."""
    may_know = not call.claims.scopes.isdisjoint((WRITE, ADMIN))
    return may_know and not is_guest(call.rag, call.collection) and not call.rag.collections()


INSPECT = Operation(inspect, (READ,), "reads", schemas.SearchBody, None)
