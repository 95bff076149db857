"""The errors of tool calling. All derive from `RagError`."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from ragward.model.errors import RagError

if TYPE_CHECKING:
    from ragward.tools.chat import ChatResponse

_FAULTS_TOLD = 10


class ToolError(RagError):
    """A failure whose message is meant for the model. That of any other exception is hidden from it."""


class ChatError(RagError):
    """The model's endpoint failed, or its reply was unusable."""


class ToolLoopError(RagError):
    """Tools failed in too many rounds in a row. `response` holds the messages so far, every call answered."""

    response: "ChatResponse"


def faults(error: ValidationError) -> str:
    """Where and how each value was wrong, without the values."""
    found = error.errors(include_input=False)[:_FAULTS_TOLD]
    return "; ".join(f"{'.'.join(map(str, fault['loc']))[:200]}: {fault['msg']}" for fault in found)
