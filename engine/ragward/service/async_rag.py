"""`Rag` for asyncio."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ragward.model.context import CancellationToken, CapturedContext, ambient_cancellation
from ragward.model.errors import InvalidInputError
from ragward.service.rag import Rag

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _awaitable(
    method: Callable[Concatenate[Rag, Arguments], Result],
) -> Callable[Concatenate["AsyncRag", Arguments], Coroutine[Any, Any, Result]]:
    # Not `async def`: the tenant is the one where the call is written, not where it is awaited.
    @wraps(method)
    def call(
        self: "AsyncRag", /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Coroutine[Any, Any, Result]:
        context, cancellation = CapturedContext(), CancellationToken()
        context.run(ambient_cancellation.set, cancellation)
        work = partial(context.run, getattr(self.rag, method.__name__), *args, **kwargs)
        return _on_a_thread(work, cancellation)

    return call


async def _on_a_thread(work: Callable[[], Result], cancellation: CancellationToken) -> Result:
    try:
        return await asyncio.get_running_loop().run_in_executor(None, work)
    except asyncio.CancelledError:
        cancellation.cancel()
        raise


class AsyncRag:
    """Runs each method of a `Rag` on a thread, for the tenant that is in force where the call is written.

    Cancelling the task stops the work at its next batch.
    """

    def __init__(self, rag: Rag) -> None:
        if not hasattr(rag, "options"):
            raise InvalidInputError(f"AsyncRag takes a Rag, as `connect` gives, not {type(rag).__name__}")
        self.rag = rag

    def tenant(self, tenant: str, region: str | None = None, environment: str | None = None) -> "AsyncRag":
        """Returns the awaitable form of `Rag.tenant`. Closing it leaves the store open."""
        return AsyncRag(self.rag.tenant(tenant, region, environment))

    index = _awaitable(Rag.index)
    search = _awaitable(Rag.search)
    search_many = _awaitable(Rag.search_many)
    explain = _awaitable(Rag.explain)
    facets = _awaitable(Rag.facets)
    update = _awaitable(Rag.update)
    get = _awaitable(Rag.get)
    excerpt = _awaitable(Rag.excerpt)
    delete = _awaitable(Rag.delete)
    patch = _awaitable(Rag.patch)
    rename_principal = _awaitable(Rag.rename_principal)
    delete_where = _awaitable(Rag.delete_where)
    documents = _awaitable(Rag.documents)
    collections = _awaitable(Rag.collections)
    language = _awaitable(Rag.language)
    warm_up = _awaitable(Rag.warm_up)
    compact = _awaitable(Rag.compact)
    erase = _awaitable(Rag.erase)
    tenants = _awaitable(Rag.tenants)
    usage = _awaitable(Rag.usage)
    erase_tenant = _awaitable(Rag.erase_tenant)
    drop = _awaitable(Rag.drop)
    alias = _awaitable(Rag.alias)
    aliases = _awaitable(Rag.aliases)
    backup = _awaitable(Rag.backup)
    export_parquet = _awaitable(Rag.export_parquet)
    import_parquet = _awaitable(Rag.import_parquet)
    reindex = _awaitable(Rag.reindex)
    verify = _awaitable(Rag.verify)
    close = _awaitable(Rag.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
