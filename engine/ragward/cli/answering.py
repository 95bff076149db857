"""Streams a model's answer, then lists the passages that it cites."""

import sys
from collections.abc import Iterable
from typing import Any

from ragward.cli.output import answer, encodable, safe_text, tell
from ragward.tools import Answer, AnswerUpdate, Assistant, ChatError, Citation


def answer_question(assistant: Assistant, question: str, as_json: bool, *, names_collections: bool) -> None:
    """Raises after printing an answer whose every citation is invented."""
    result = _gathered(assistant.stream(question), is_printed=not as_json)
    if result.finish_reason in ("length", "content_filter"):
        tell(f"The answer was cut short (reason: {result.finish_reason}).")
    if result.relevant is False:
        tell("The search found nothing relevant.")
    lines = [
        f"[{number}] {f'{hit.collection}: ' * names_collections}{hit.citation}"
        for number, hit in result.passages.items()
    ]
    answer(as_json, _as_json(result), *(["", *lines] if lines else []))
    invented = ", ".join(map(str, sorted({each.number for each in result.unresolved})))
    if invented and not result.citations:
        raise ChatError(f"the answer cites only passages that it was never shown: {invented}; ask again")
    if invented:
        tell(f"The answer cites passages that it was never shown: {invented}.")
    elif not result.citations:
        tell("The answer cites no passage.")


def _gathered(updates: Iterable[AnswerUpdate], *, is_printed: bool) -> Answer:
    """Prints each update's text as it passes, and ends the last line."""
    line_is_open, results = False, []
    try:
        for update in updates:
            if is_printed and update.text:
                print(encodable(sys.stdout, safe_text(update.text)), end="", flush=True)
                line_is_open = not update.text.endswith("\n")
            results += [update.answer] if update.answer else []
    finally:
        if line_is_open:
            print(flush=True)
    return results[-1]


def _as_json(result: Answer) -> dict[str, Any]:
    """`answer` is the model's last message, without what it said while it searched."""
    last = next(each.content for each in reversed(result.history) if each.role == "assistant")
    skipped = len(result.text) - len(last)

    def placed(citations: list[Citation]) -> list[dict[str, int]]:
        return [
            {"number": each.number, "start": each.start - skipped, "end": each.end - skipped}
            for each in citations
            if each.start >= skipped
        ]

    return {
        "answer": last,
        "passages": [{"number": number, **vars(hit)} for number, hit in result.passages.items()],
        "citations": placed(result.citations),
        "unresolved": placed(result.unresolved),
        "searched": result.searched,
        "relevant": result.relevant,
        "usage": result.usage._asdict(),
        "finish_reason": result.finish_reason,
    }
