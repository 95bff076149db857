"""What the routes of one app share, and its warming up."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from math import inf
from threading import Thread
from time import monotonic

from ragward.embedders.protocol import Reranker
from ragward.kernels.warming import prepare_all
from ragward.model.access import TENANT
from ragward.model.context import Context, context
from ragward.model.errors import CredentialError
from ragward.server.gate import Gate
from ragward.server.lanes import BulkLane, Lane
from ragward.server.limits import Limits
from ragward.server.tokens import READ, WRITE, Identity, Tokens, unverified
from ragward.service.rag import Rag

_PROBES, _PROBE_SECONDS = 16, 5
_LAST_STEP_SECONDS = 5


class Service:
    """`home` is the context of the server's own calls. Callers share its region and environment."""

    def __init__(
        self,
        rag: Rag,
        reranker: Reranker | None,
        collections: list[str],
        tokens: Tokens | None,
        limits: Limits,
        home: Context,
    ) -> None:
        self.rag, self.reranker, self.collections = rag, reranker, collections
        self.limits, self.home = limits, home
        seconds, writing = limits.work_seconds, (limits.write_threads, limits.max_writes)
        self.lanes = {
            "reads": Lane("reads", limits.read_threads, limits.max_reads, seconds),
            "changes": Lane("changes", *writing, seconds),
            "index calls": BulkLane("index calls", *writing, seconds),
            "token checks": Lane("token checks", 2, max(limits.max_reads, 512), seconds),
            "probes": Lane("probes", 1, _PROBES, min(seconds, _PROBE_SECONDS)),
        }
        anonymous = None if tokens else Identity(home.tenant, [TENANT], frozenset([READ, WRITE]), inf)
        self.gate = Gate(tokens._verify if tokens else unverified, self.lanes["token checks"], anonymous)
        self._is_warm = False

    def acting_for(self, tenant: str) -> AbstractContextManager[Context]:
        return context(tenant, self.home.region, self.home.environment)

    def warm_up(self) -> None:
        """Loads every kernel and each collection's model, so that no request waits for one."""
        if self._is_warm:
            return
        prepare_all()
        embedders = self.rag._embedders
        with self.acting_for(self.home.tenant):
            for name in self.collections:
                stored = self.rag._store.collection(name)
                with suppress(CredentialError):  # a hosted model with keys by tenant has nothing to load
                    # Another process may yet create it with another model, so the stand-in has no name.
                    embedders.of(stored or embedders.describe("", "english")).embed_query("ready")
            if self.reranker:
                self.reranker.score("ready", ["ready"])
        self._is_warm = True

    async def check_ready(self) -> None:
        """Also warms an app that is mounted without its lifespan, which is not ready until that ends."""
        await self.lanes["probes"].run(self._probe)

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        await asyncio.to_thread(self.warm_up)
        try:
            yield
        finally:
            await asyncio.to_thread(_join, [each for lane in self.lanes.values() for each in lane.close()])

    def _probe(self) -> None:
        self.warm_up()
        with self.acting_for(self.home.tenant):
            self.rag.collections()


def _join(threads: list[Thread]) -> None:
    """Work that was cut off ends its step, before the store and the model are closed under it."""
    deadline = monotonic() + _LAST_STEP_SECONDS
    for thread in threads:
        thread.join(max(deadline - monotonic(), 0))
