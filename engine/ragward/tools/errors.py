"""The errors of tool calling. All derive from `RagError`."""

from typing import TYPE_CHECKING

from pydantic import ValidationError

from ragward.model.errors import RagError

if TYPE_CHECKING:
    from ragward.tools.chat import ChatResponse

_MAX_ERRORS_SHOWN = 10


class ToolError(RagError):
    """A failure whose message is meant for the model. That of any other exception is hidden from it."""


class ChatError(RagError):
    """The model's endpoint failed, or its reply was unusable."""


class ApprovalError(RagError):
    """A decision was for a call that is not pending. Nothing was run."""


class ToolLoopError(RagError):
    """Tools failed in too many rounds in a row. `response` holds the messages so far, every call answered."""

    response: "ChatResponse"


def describe_errors(error: ValidationError) -> str:
    """Says where and how each value was wrong, without quoting the values."""
    found = error.errors(include_input=False)[:_MAX_ERRORS_SHOWN]
    return "; ".join(f"{'.'.join(map(str, fault['loc']))[:200]}: {fault['msg']}" for fault in found)
