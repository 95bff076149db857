"""Lets a model call your functions, and passes them data that the model can neither see nor set."""

from ragward.model.context import CancellationToken
from ragward.tools.base import DelegatingTool, ServiceProvider, Tool, ToolArguments
from ragward.tools.binding import Inject
from ragward.tools.chat import ChatClient, ChatOptions, ChatResponse, ChatUpdate, Message, ToolCall, Usage
from ragward.tools.errors import ChatError, ToolError, ToolLoopError
from ragward.tools.function import tool
from ragward.tools.invocation import Invocation, current_invocation
from ragward.tools.loop import ToolLoop
from ragward.tools.openai_chat import OpenAIChat
from ragward.tools.retrieval import Retrieved, passages, search_tool
from ragward.tools.running import cancellable

__all__ = [
    "CancellationToken",
    "ChatClient",
    "ChatError",
    "ChatOptions",
    "ChatResponse",
    "ChatUpdate",
    "DelegatingTool",
    "Inject",
    "Invocation",
    "Message",
    "OpenAIChat",
    "Retrieved",
    "ServiceProvider",
    "Tool",
    "ToolArguments",
    "ToolCall",
    "ToolError",
    "ToolLoop",
    "ToolLoopError",
    "Usage",
    "cancellable",
    "current_invocation",
    "passages",
    "search_tool",
    "tool",
]
