"""Ragward as an HTTP service."""

from ragward.model.extras import needs_extra

with needs_extra("server"):
    from ragward.server.answering import AnswerOptions
    from ragward.server.app import create_app
    from ragward.server.limits import Limits
    from ragward.server.mcp_access import McpOptions
    from ragward.server.tokens import Tokens

__all__ = ["AnswerOptions", "Limits", "McpOptions", "Tokens", "create_app"]
