"""The inspector: a page that shows what a user's search gets, and why a document is not in it."""

from ragward.server.inspector.routes import inspector_routes

__all__ = ["inspector_routes"]
