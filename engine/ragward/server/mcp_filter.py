"""Lets a call of an MCP tool carry a `where`, as a request to `search` can."""

import asyncio
from collections.abc import Callable
from typing import Any

from mcp import types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server

from ragward.model.errors import InvalidInputError

_CALL = "tools/call"


def with_any_filter(make_server: Callable[..., Server[Any]]) -> Server[Any]:
    """Returns a server that hands a call with a `where` to one that `make_server` has limited to it.

    The tools' schemas don't offer the argument, since a model that knows no keys would make some up.
    """
    server = make_server()
    unfiltered = _call_handler(server)

    async def call_tool(request: ServerRequestContext[Any, Any], asked: types.CallToolRequestParams) -> Any:
        if (where := (asked.arguments or {}).get("where")) is None:
            return await unfiltered(request, asked)
        try:
            limited = await asyncio.to_thread(make_server, where=where)
        except InvalidInputError as error:
            return types.CallToolResult(content=[types.TextContent(text=f"Error: {error}")], is_error=True)
        return await _call_handler(limited)(request, asked)

    server.add_request_handler(_CALL, types.CallToolRequestParams, call_tool)
    return server


def _call_handler(server: Server[Any]) -> Callable[..., Any]:
    entry = server.get_request_handler(_CALL)
    assert entry is not None
    return entry.handler
