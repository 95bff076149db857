"""A Ray Data sink that indexes the rows of a dataset."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal
from uuid import uuid4

from ragward.files.job import total
from ragward.integrations.ray_tasks import on_worker
from ragward.model.acting import acting, ambient_actor
from ragward.model.checks import check_choice, check_name
from ragward.model.context import context, current_context
from ragward.model.errors import InvalidInputError
from ragward.model.extras import needs_extra
from ragward.model.results import IndexReport
from ragward.service.rag import Rag, destination
from ragward.stores.memory import MemoryStore

with needs_extra("ray"):
    from ray.data import Datasink
    from ray.data.block import Block, BlockAccessor
    from ray.data.datasource import WriteResult

__all__ = ["RagSink"]


class RagSink(Datasink[IndexReport]):
    """For `dataset.write_datasink`. The rows have the columns that `Rag.index` takes from Arrow.

    `connect` is called on each worker, so credentials are resolved there. Every worker writes in the
    context in which the sink was made. After the write, `report` sums their reports.
    """

    def __init__(
        self, connect: Callable[[], Rag], collection: str, *, on_error: Literal["raise", "collect"] = "raise"
    ) -> None:
        if not callable(connect):
            raise InvalidInputError(
                "connect must be a function that opens the store, for the workers to call"
            )
        check_choice("on_error", on_error, ("raise", "collect"))
        self._connect, self._collection, self._on_error = (
            connect,
            check_name("collection", collection),
            on_error,
        )
        self._context, self._job = current_context(), uuid4().hex
        self._actor = ambient_actor.get()
        self.report: IndexReport | None = None

    def write(self, blocks: Iterable[Block], ctx: Any) -> IndexReport:
        tables = (BlockAccessor.for_block(block).to_arrow() for block in blocks)
        return total(
            [on_worker(self._job, self._connect, partial(self._index, each)) for each in tables if len(each)]
        )

    def on_write_complete(self, write_result: WriteResult[IndexReport]) -> None:
        self.report = total(write_result.write_returns)

    def _index(self, table: Any, rag: Rag) -> IndexReport:
        with context(**vars(self._context)), acting(*self._actor):
            report = rag.index(self._collection, table, on_error=self._on_error)
            store = destination(rag, self._collection)[0]
            if isinstance(getattr(store, "inner", store), MemoryStore):  # tantivy wraps a store
                raise InvalidInputError("a store in memory would be lost with its worker; use a shared one")
        return report
