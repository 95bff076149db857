"""The state that the routes of one app share, with its start and its end."""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, asynccontextmanager, suppress
from copy import copy
from math import inf

from ragward.embedders.protocol import Reranker
from ragward.files.plugins import installed_readers
from ragward.files.readers import Readers
from ragward.model.access import TENANT
from ragward.model.context import Context, context
from ragward.model.errors import CredentialError
from ragward.server.gate import Gate
from ragward.server.limits import Limits
from ragward.server.pools import IndexingPool, WaitingPool, WorkerPool
from ragward.server.tokens import PERMISSIONS, Claims, Tokens
from ragward.service.rag import Rag

_PROBES, _PROBE_SECONDS = 16, 5
_LAST_STEP_SECONDS = 5


class Service:
    """Holds the `Rag`, the gate and the worker pools of one app.

    `home` is the context of the server's own calls. Every request runs in its region and environment.
    """

    def __init__(
        self,
        rag: Rag,
        reranker: Reranker | None,
        collections: list[str],
        tokens: Tokens | None,
        limits: Limits,
        home: Context,
        ocr: str,
    ) -> None:
        self.rag, self.reranker, self.collections = rag, reranker, collections
        self.tokens, self.limits, self.home = tokens, limits, home
        self.readers = Readers(rag.options, installed_readers(), ocr)
        seconds, writing = limits.work_seconds, (limits.write_threads, limits.max_writes)
        self.pools = {
            "reads": WorkerPool("reads", limits.read_threads, limits.max_reads, seconds),
            "changes": WorkerPool("changes", *writing, seconds),
            "index calls": IndexingPool("index calls", *writing, seconds),
            "answers": WaitingPool("answers", limits.max_answers, limits.max_answers, limits.answer_seconds),
            "token checks": WorkerPool("token checks", 2, max(limits.max_reads, 512), seconds),
            "probes": WorkerPool("probes", 1, _PROBES, min(seconds, _PROBE_SECONDS)),
        }
        anonymous = None if tokens else Claims(home.tenant, [TENANT], frozenset(PERMISSIONS), inf)
        self.gate = Gate(tokens, self.pools["token checks"], anonymous)
        self._is_warm = False

    def acting_for(self, tenant: str) -> AbstractContextManager[Context]:
        return context(tenant, self.home.region, self.home.environment)

    def warm_up(self) -> None:
        """Loads every kernel, the models and the signing keys, so that no request waits for one."""
        if self._is_warm:
            return
        with self.acting_for(self.home.tenant):
            self.rag.collections()  # a credential that the store lacks must stop the start
            for name in self.collections:
                with suppress(CredentialError):  # a hosted model with keys by tenant has nothing to load
                    self.rag.warm_up(name)
            if self.reranker:
                self.reranker.score("ready", ["ready"])
        if self.tokens:
            self.tokens.warm_up()
        self._is_warm = True

    async def check_ready(self) -> None:
        """Raises unless the store answers. It first warms an app that was mounted without its lifespan."""
        await self.pools["probes"].run(self._probe)

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        """Warms up at the start. At the end, lets cancelled work finish its step before the store closes."""
        await asyncio.to_thread(self.warm_up)
        try:
            yield
        finally:
            unfinished = [work for pool in self.pools.values() for work in pool.close()]
            ended, self.readers = self.readers, copy(self.readers)  # the app may be started again
            ended.close()
            await asyncio.to_thread(wait, unfinished, _LAST_STEP_SECONDS)

    def _probe(self) -> None:
        self.warm_up()
        with self.acting_for(self.home.tenant):
            self.rag.collections()
