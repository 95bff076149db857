"""Search, and reading around a hit, over the Model Context Protocol."""

import json
import logging
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from ragward.model.access import check_caller
from ragward.model.checks import check_collections, check_name
from ragward.model.context import context
from ragward.model.errors import InvalidInputError, RagError
from ragward.model.extras import needs_extra
from ragward.service.tenant import TenantRag
from ragward.tools.chat import ChatOptions
from ragward.tools.errors import ToolError
from ragward.tools.invocation import Attempt, Invocation, unknown_tool
from ragward.tools.messages import ToolCall
from ragward.tools.reading import read_tool, ref_of
from ragward.tools.retrieval import FilterKeys, search_tool
from ragward.tools.running import awaited
from ragward.tools.sources import CALLERS_WHERE

with needs_extra("mcp"):
    from mcp import MCPError, types
    from mcp.server.context import ServerRequestContext
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server

if TYPE_CHECKING:
    from ragward.embedders.protocol import Reranker
    from ragward.service.methods.base import Where
    from ragward.service.query import Mode
    from ragward.service.rag import Rag

__all__ = ["Caller", "mcp_server", "serve_stdio"]

_log = logging.getLogger(__name__)
_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)


@dataclass(frozen=True, kw_only=True)
class Caller:
    """Whom a request acts for. Without a region or an environment, those of the server's context apply.

    Passage numbers keep rising over the requests that share one `Caller` object.
    """

    tenant: str
    principals: Collection[str]
    region: str | None = None
    environment: str | None = None
    _state: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)


def mcp_server(
    rag: "Rag",
    collection: str | Collection[str],
    caller: Caller | Callable[[ServerRequestContext[Any, Any]], Caller | Awaitable[Caller]],
    *,
    where: "Where | None" = None,
    filter_keys: FilterKeys = (),
    mode: "Mode" = "hybrid",
    min_similarity: float | None = None,
    distinct: bool = True,
    max_per_document: int | None = None,
    neighbours: int = 0,
    reranker: "Reranker | None" = None,
) -> Server[Any]:
    """Returns a server with the tools `search` and `read`, for any of the SDK's transports.

    A function as `caller` is asked on every request. It refuses one by raising the SDK's `MCPError`. Given a
    handle from `rag.tenant`, the server refuses the callers of other tenants. Without `filter_keys` the
    tools offer no `where`, since a model would make keys up, but a call may carry any filter.
    """

    def principals(invocation: Invocation) -> Collection[str]:
        held: Collection[str] = invocation.options.properties["principals"]
        return held

    collection = check_collections(collection)
    scope: dict[str, Any] = {"principals": principals, "where": where}
    search = search_tool(
        rag,
        collection,
        **scope,
        filter_keys=filter_keys,
        mode=mode,
        min_similarity=min_similarity,
        distinct=distinct,
        max_per_document=max_per_document,
        neighbours=neighbours,
        reranker=reranker,
        ref_of=ref_of,
    )
    tools = {each.name: each for each in (search, read_tool(rag, collection, **scope))}
    if not callable(caller):
        check_caller(_checked(caller, rag).principals, rag.options.max_principals)
    listed = [
        types.Tool(
            name=each.name,
            description=each.description,
            input_schema=dict(each.schema),
            annotations=_READ_ONLY,
        )
        for each in tools.values()
    ]

    async def caller_of(request: ServerRequestContext[Any, Any]) -> Caller:
        try:
            return caller if isinstance(caller, Caller) else _checked(await awaited(caller(request)), rag)
        except MCPError:
            raise
        except Exception as error:  # the SDK would send its message to a client that is not yet known
            _log_failure("caller", error)
            raise MCPError(types.INTERNAL_ERROR, "the caller could not be identified") from None

    async def list_tools(request: ServerRequestContext[Any, Any], _: object) -> types.ListToolsResult:
        await caller_of(request)
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        request: ServerRequestContext[Any, Any], asked: types.CallToolRequestParams
    ) -> types.CallToolResult:
        who, arguments = await caller_of(request), dict(asked.arguments or {})
        wanted = None if filter_keys else arguments.pop("where", None)
        call = ToolCall(str(request.request_id), asked.name, json.dumps(arguments))
        if call.name not in tools:
            return _result(unknown_tool(call).content, is_error=True)
        options = ChatOptions(properties={"principals": who.principals, CALLERS_WHERE: wanted})
        attempt = Attempt(Invocation(tool=tools[call.name], call=call, options=options, state=who._state))
        with context(who.tenant, who.region, who.environment):
            await attempt.arun()
        error = attempt.answer.error
        if error and not isinstance(error, ToolError):
            _log_failure(call.name, error)
        return _result(attempt.answer.content, is_error=error is not None)

    return Server("ragward", version=version("ragward"), on_list_tools=list_tools, on_call_tool=call_tool)


async def serve_stdio(server: Server[Any]) -> None:
    """Serves over standard input and output until the input ends."""
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _checked(caller: object, rag: "Rag") -> Caller:
    if not isinstance(caller, Caller):
        raise InvalidInputError(f"caller must be or give a Caller, not {type(caller).__name__}")
    check_name("tenant", caller.tenant)
    if isinstance(rag, TenantRag):  # it would serve its own tenant's data to any caller
        for name, value in vars(rag.context).items():
            if getattr(caller, name) not in (None, value):
                raise InvalidInputError(f"the caller's {name} is not that of the handle from `rag.tenant`")
    return caller


def _log_failure(what: str, error: Exception) -> None:
    """Logs a failure. Of a foreign error it logs only the type, since the message may hold a secret."""
    _log.warning("%s failed: %s", what, error if isinstance(error, RagError) else type(error).__name__)


def _result(text: str, *, is_error: bool) -> types.CallToolResult:
    """Returns text only, since a client may show structured content to its model without the notice."""
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=is_error)
