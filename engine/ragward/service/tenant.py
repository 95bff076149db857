"""The handle that `Rag.tenant` returns."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

from ragward.model.checks import check_name
from ragward.model.context import CapturedContext, Context
from ragward.model.errors import InvalidInputError
from ragward.service.rag import Rag

_BEYOND_ONE_TENANT = ("tenants", "drop", "alias", "aliases", "backup")


class TenantRag(Rag):
    """A `Rag` that acts for one tenant, and ignores any ambient context. It is cheap and thread-safe.

    Each call runs in the handle's context, and so do the iterables and callbacks that the call is given.
    """

    # It has none of a Rag's private state, so code that reaches for that fails instead of changing tenant.
    def __init__(self, rag: Rag, tenant: str, region: str | None, environment: str | None) -> None:
        self._rag, self.options = rag, rag.options
        self.context = Context(
            tenant=check_name("tenant", tenant),
            region=None if region is None else check_name("region", region),
            environment=Context.environment
            if environment is None
            else check_name("environment", environment),
        )

    def close(self) -> None:
        """Does nothing: the store is shared, and closes with the `Rag` that gave this handle."""


def _in_own_context(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: TenantRag, /, *args: Any, **kwargs: Any) -> Any:
        if method.__name__ in _BEYOND_ONE_TENANT:
            raise InvalidInputError(
                f"`{method.__name__}` reaches all tenants, so a tenant's handle refuses it"
            )
        return CapturedContext(self.context).run(getattr(self._rag, method.__name__), *args, **kwargs)

    return call


for _name, _method in inspect.getmembers(Rag, inspect.isfunction):
    if not _name.startswith("_") and _name not in vars(TenantRag):
        setattr(TenantRag, _name, _in_own_context(_method))
