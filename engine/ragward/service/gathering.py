"""Gathers a stream of documents into bounded groups, and hands each on in time, even if the stream stalls."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from ragward.model.access import Access
from ragward.model.context import CapturedContext
from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.results import IndexFailure
from ragward.service.arrow_input import Ready
from ragward.service.intake import Checker, Draft, Restated, failure_of, rows_of
from ragward.service.ready import VectorColumn

logger = logging.getLogger("ragward")

# Groups start small, so that a long call soon shows progress, and grow to a segment's worth.
_FIRST_GROUP_BYTES, _MAX_GROUP_BYTES = 2**20, 2**24
MAX_GROUP_DOCUMENTS = 2**15
MAX_VECTOR_BYTES = 2**26
GATHERING_SECONDS = 2.0
_CHECKS_A_GROUP = 8  # how often, within that time, a stalled stream is looked for


@dataclass
class Group:
    """Valid documents with distinct ids, and the invalid ones that came between them."""

    drafts: list[Draft] = field(default_factory=list)
    contents: list[bytes | memoryview] = field(default_factory=list)  # UTF-8, not cleaned yet
    accesses: list[Access] = field(default_factory=list)
    headings: dict[str, str] = field(default_factory=dict)  # by id, for documents that state their own
    former_ids: dict[str, str] = field(default_factory=dict)  # by id, for documents that were moved
    ready: list[Ready] = field(default_factory=list)  # for all of the documents, or for none
    failures: list[IndexFailure] = field(default_factory=list)


class Gatherer:
    """Reads one stream on the calling thread, since a database cursor may work on no other.

    `consume` gets the groups in order, one at a time. While the stream keeps the calling thread waiting,
    `consume` runs on a second thread, and what it raises there is raised when the stream next gives way.
    """

    def __init__(self, options: Options, consume: Callable[[Group], None], *, stop_at_failure: bool) -> None:
        self._checker, self._consume, self._stop_at_failure = Checker(options), consume, stop_at_failure
        self._lock = threading.Lock()  # free only while the calling thread waits for the stream
        self._error: BaseException | None = None
        self._max_size = _FIRST_GROUP_BYTES
        self._begin_group()

    def run(self, documents: object, vectors: VectorColumn | None = None) -> None:
        """If `documents` itself raises, the documents before that are still consumed."""
        rows = rows_of(documents, vectors)
        # A generator may be suspended inside another tenant's context. With a copy of its own, that reaches
        # neither this call nor, after a failure, the caller.
        reading, position = copy_context(), 0
        with nullcontext() if isinstance(documents, Sized) else self._watching():
            while True:
                try:
                    values = reading.run(next, rows, None)
                except Exception:
                    self._finish()
                    raise
                with self._lock:
                    if values is None or self._error or not self._add(values, position):
                        break
                position += 1
            self._finish()

    def _add(self, values: Any, position: int) -> bool:
        """Returns whether to read on."""
        try:
            draft, content, access = self._checker.check(values)
        except InvalidInputError as error:
            self._group.failures.append(failure_of(values, position, error))
            if not self._stop_at_failure and time.monotonic() > self._deadline:
                self._flush()  # a run of bad documents still shows progress
            return not self._stop_at_failure
        id, _, title, source, _, _ = draft
        ids = self._ids
        size = self._size + len(content) + self._checker.principal_bytes
        is_full = size > self._max_size or len(ids) == MAX_GROUP_DOCUMENTS
        is_full |= (type(values) is Ready) != bool(self._group.ready) or self._vector_bytes > MAX_VECTOR_BYTES
        if ids and (is_full or id in ids or time.monotonic() > self._deadline):
            self._flush()
        group = self._group
        group.drafts.append(draft)
        group.contents.append(content)
        group.accesses.append(access)
        if type(values) is Ready:
            group.ready.append(values._replace(document=None))
            self._vector_bytes += 4 * len(values.vector)
        if type(values) is Restated and values.heading is not None:
            group.headings[id] = values.heading
            if values.former_id is not None:
                group.former_ids[id] = values.former_id
        self._ids.add(id)
        self._size += len(content) + len(title) + len(source) + len(access.metadata) + len(access.rules)
        return True

    def _begin_group(self) -> None:
        self._group, self._ids, self._vector_bytes = Group(), set[str](), 0
        self._size = -self._checker.principal_bytes  # so that those of earlier groups do not count
        self._deadline = time.monotonic() + GATHERING_SECONDS

    def _flush(self) -> None:
        try:
            self._consume(self._group)
        finally:
            self._max_size = min(4 * self._max_size, _MAX_GROUP_BYTES)
            self._begin_group()

    def _finish(self) -> None:
        with self._lock:
            if self._error:
                raise self._error
            self._flush()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        ended = threading.Event()
        watcher = threading.Thread(
            target=CapturedContext().run, args=[self._watch, ended], name="ragward-commit", daemon=True
        )
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

    def _watch(self, ended: threading.Event) -> None:
        while not (ended.wait(GATHERING_SECONDS / _CHECKS_A_GROUP) or self._error):
            with self._lock:
                if self._ids and time.monotonic() > self._deadline and not ended.is_set():
                    try:
                        self._flush()
                    except BaseException as error:
                        self._error = error
                        logger.warning("Indexing met a %s while it awaited input", type(error).__name__)
