"""Writes a conversation as JSON data, and reads it back."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic_core import from_json, to_jsonable_python

from ragward.model.errors import InvalidInputError
from ragward.tools.messages import (
    EXTENDED,
    EXTENSION,
    Message,
    Messages,
    check_messages,
    retrieval_of,
    settled,
    without_passages,
)
from ragward.tools.openai_wire import in_openai_format


def dump_messages(messages: Messages, *, plain: bool = False) -> list[dict[str, Any]]:
    """Returns the messages in OpenAI's format, as JSON data that holds no passage's text.

    A message's key `ragward` has what that format lacks: references to passages, a provider's reasoning, and
    which calls await approval. `plain` leaves all that out, and gives what any provider accepts.
    """
    textless = [
        without_passages(each, retrieval) if (retrieval := retrieval_of(each)) else each
        for each in check_messages(messages)
    ]
    if plain:
        return list(map(in_openai_format, settled(textless)))
    return list(map(_extended, textless))


def _extended(message: Message) -> dict[str, Any]:
    stored = in_openai_format(message)
    for call, written in zip(message.tool_calls, stored.get("tool_calls", ()), strict=True):
        written["function"]["arguments"] = call.arguments  # also if they are malformed
    extension = {name: value for name in EXTENDED if (value := getattr(message, name))}
    return stored | {EXTENSION: to_jsonable_python(extension)} if extension else stored


def load_messages(stored: str | bytes | Sequence[Message | Mapping[str, Any]]) -> list[Message]:
    """Reads what `dump_messages` gave, or any messages in OpenAI's format, as data or as JSON text."""
    try:
        listed = from_json(stored) if isinstance(stored, str | bytes) else stored
    except ValueError as error:
        raise InvalidInputError(f"the messages are not valid JSON: {error}") from None
    if isinstance(listed, str):
        raise InvalidInputError("the messages must be a list, not a string")
    return check_messages(listed)
