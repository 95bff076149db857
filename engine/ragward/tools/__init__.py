"""Lets a model answer from documents and call your functions, with data that it can neither see nor set."""

from ragward.model.answers import Citation
from ragward.model.context import CancellationToken
from ragward.tools.approvals import Approvals, MemoryApprovals, PendingCall, SqliteApprovals, pending_calls
from ragward.tools.assistant import INSTRUCTIONS, Answer, AnswerUpdate, Assistant
from ragward.tools.base import DelegatingTool, ServiceProvider, Tool, ToolArguments
from ragward.tools.binding import Inject
from ragward.tools.chat import ChatClient, ChatOptions, ChatResponse, ChatUpdate, Usage
from ragward.tools.errors import ApprovalError, ChatError, ToolError, ToolLoopError
from ragward.tools.function import tool
from ragward.tools.history import passages
from ragward.tools.invocation import Invocation, current_invocation
from ragward.tools.loop import ToolLoop
from ragward.tools.messages import Message, ToolCall
from ragward.tools.openai_chat import OpenAIChat
from ragward.tools.reading import read_tool, ref_of
from ragward.tools.references import Retrieved
from ragward.tools.retrieval import search_tool
from ragward.tools.running import cancellable
from ragward.tools.sources import pack_context
from ragward.tools.storing import dump_messages, load_messages

__all__ = [
    "INSTRUCTIONS",
    "Answer",
    "AnswerUpdate",
    "ApprovalError",
    "Approvals",
    "Assistant",
    "CancellationToken",
    "ChatClient",
    "ChatError",
    "ChatOptions",
    "ChatResponse",
    "ChatUpdate",
    "Citation",
    "DelegatingTool",
    "Inject",
    "Invocation",
    "MemoryApprovals",
    "Message",
    "OpenAIChat",
    "PendingCall",
    "Retrieved",
    "ServiceProvider",
    "SqliteApprovals",
    "Tool",
    "ToolArguments",
    "ToolCall",
    "ToolError",
    "ToolLoop",
    "ToolLoopError",
    "Usage",
    "cancellable",
    "current_invocation",
    "dump_messages",
    "load_messages",
    "pack_context",
    "passages",
    "pending_calls",
    "read_tool",
    "ref_of",
    "search_tool",
    "tool",
]
