"""A failure, a crash or a power cut at every step of every kind of write."""

import copy
import errno
import os
import resource
import signal
from contextlib import closing, suppress
from functools import cache
from itertools import count
from typing import NamedTuple
from unittest.mock import patch

import pytest

import ragward as rw
from ragward.stores.embedded.merge_policy import FAN_INS
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.store.simulated import SimulatedDisk, restore
from tests.store.support import OPTIONS, READER, document, found, in_child, open_rag, segment_files, stored

STORE = "deep/store"  # so that a parent has to be made too
IDS = ["a", "b", "c", "d", "e", "f"]

SCENARIO = {
    "create": lambda rag: rag.index("kb", []),
    "erase nothing": lambda rag: rag.erase("kb"),
    "bury unknown": lambda rag: rag.delete("kb", ["f"], sequence=3),
    "index": lambda rag: rag.index("kb", [document(id, f"common {id}. " * 12) for id in "abcd"]),
    "replace": lambda rag: rag.index("kb", [document("a", "common new")]),
    "update": lambda rag: rag.update("kb", ["b", "c"], principals=["other"], metadata={"key": 1}),
    "add": lambda rag: rag.index("kb", [document("e")]),
    "add and merge": lambda rag: rag.index("kb", [document("f", sequence=4)]),
    "delete": lambda rag: rag.delete("kb", ["c"], sequence=9),
    "compact": lambda rag: rag.compact("kb"),
    "delete and rewrite": lambda rag: rag.delete("kb", ["b", "d"]),
    "erase": lambda rag: rag.erase("kb"),
    "index again": lambda rag: rag.index("kb", [document("a")]),
}
WIPING = ("compact", "erase")


def rag_over(store):
    return rw.Rag(store, FakeEmbedder(16), OPTIONS)


def state_of(store):
    """Documents, tombstones and hits. A store without the collection looks like an empty one."""
    collection, rag = store.collection("kb"), rag_over(store)
    if collection is None:
        return [None] * len(IDS), [None] * len(IDS), []
    hits = rag.search("kb", "common", principals=READER, top_k=500).hits
    return (
        stored(store, IDS),
        [rag.get("kb", id, principals=[*READER, "other"]) for id in IDS],
        sorted((hit.id, hit.text) for hit in hits),
    )


class Stage(NamedTuple):
    tree: object
    image: tuple
    before: tuple
    after: tuple


class Bench:
    def __init__(self, root):
        self._roots = (root / str(number) for number in count())
        self.recovered = cache(self._recovered)
        self.stages, oracle, disk = {}, MemoryStore(), self.new_disk()
        with open_rag(disk.root / STORE, disk) as rag:
            for name, operation in SCENARIO.items():
                tree, image, before = copy.deepcopy(disk.tree), disk.image(), state_of(oracle)
                operation(rag)
                operation(rag_over(oracle))
                self.stages[name] = Stage(tree, image, before, state_of(oracle))
        self.sync_sites = disk.sync_sites

    def new_disk(self, **options):
        (root := next(self._roots)).mkdir()
        return SimulatedDisk(root, **options)

    def disks_that_raise(self, name, error_for):
        """For each step of an operation, a disk that raises there, and a list that then names the step."""
        stage = self.stages[name]
        for number in count():
            steps, raised = count(), []

            def on_step(step, done, number=number, steps=steps, raised=raised):
                if next(steps) == number:
                    raised.append((step, done))
                    raise error_for(done)

            yield (
                SimulatedDisk(restore(stage.image, next(self._roots)), copy.deepcopy(stage.tree), on_step),
                raised,
            )
            if not raised:
                return

    def _recovered(self, image):
        folder = restore(image, next(self._roots)) / STORE
        with closing(EmbeddedStore(folder)) as store:
            assert store.collection("kb") is None or not store.verify().damage
            return state_of(store)

    def check_durable(self, disk, state, wiped=False):
        for image in disk.images():
            assert self.recovered(image) == state
            if wiped:
                assert [path for path, _ in image] == [path for path, _ in disk.image()]

    def cut_power_at_every_step(self, skipped_sync=None):
        disk = self.new_disk(skipped_sync=skipped_sync)
        with open_rag(disk.root / STORE, disk) as rag:
            for name, stage in self.stages.items():
                images = set()
                disk.on_step = lambda *_, images=images: images.update(disk.images())
                SCENARIO[name](rag)
                self.check_durable(disk, stage.after, wiped=name in WIPING)
                for image in images:
                    assert self.recovered(image) in (stage.before, stage.after), name


@pytest.fixture(scope="module", autouse=True)
def _merge_early():
    """The scenario then needs fewer steps to set off a merge."""
    with patch.dict(FAN_INS, {min(FAN_INS): 4}):
        yield


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    with rw.context(tenant="acme"):
        return Bench(tmp_path_factory.mktemp("faults"))


def test_the_scenario_merges_without_being_asked(bench):
    def segments(name):
        return {path for path, _ in bench.stages[name].image if path.suffix == ".seg"}

    assert (len(segments("add and merge")), len(segments("delete"))) == (3, 1)
    assert segments("delete and rewrite").isdisjoint(segments("erase"))


def test_a_power_cut_at_any_step_leaves_the_old_state_or_the_new(bench):
    bench.cut_power_at_every_step()


def test_the_power_cuts_notice_any_missing_sync(bench):
    assert len(bench.sync_sites) >= 8
    for site in sorted(bench.sync_sites):
        with pytest.raises((AssertionError, rw.CorruptStoreError)):  # noqa: PT012
            bench.cut_power_at_every_step(skipped_sync=site)
            pytest.fail(f"nothing noticed that the sync at {site} was gone")


@pytest.mark.parametrize("name", SCENARIO)
def test_a_failed_step_is_a_store_error_and_a_retry_is_harmless(bench, name):
    def failure(done):
        code = errno.EIO if done else errno.ENOSPC
        return OSError(code, os.strerror(code))

    stage = bench.stages[name]
    for disk, raised in bench.disks_that_raise(name, failure):
        with closing(EmbeddedStore(disk.root / STORE, disk)) as store:
            try:
                SCENARIO[name](rag_over(store))
            except rw.StoreError as error:
                failed = error
            else:
                assert not (raised and name in WIPING), "it must raise if it could not finish"
                bench.check_durable(disk, stage.after)
                continue
            assert failed.retryable
            assert isinstance(failed.__cause__, OSError)
            may_have_happened = raised == [("commit", True)] or name == "erase"
            assert state_of(store) in (stage.before, stage.after)[: 1 + may_have_happened], raised
            SCENARIO[name](rag_over(store))
            assert state_of(store) == stage.after
            bench.check_durable(disk, stage.after, wiped=name in WIPING)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("name", SCENARIO)
def test_a_writer_that_follows_a_crash_syncs_what_the_other_left_unsynced(bench, name):
    def without_e(state):
        entries, documents, _ = state
        return [each for id, *each in zip(IDS, entries, documents, strict=True) if id != "e"]

    stage = bench.stages[name]
    for disk, raised in bench.disks_that_raise(name, lambda _: Crash()):
        with open_rag(disk.root / STORE, disk) as rag, suppress(Crash):
            SCENARIO[name](rag)
        if raised and raised[0][1]:  # to crash before a step is to crash after the one before
            with closing(EmbeddedStore(disk.root / STORE, disk)) as store:
                rag_over(store).index("kb", [document("e", "common survivor")])
                state = state_of(store)
            assert state[1][IDS.index("e")].content == "common survivor"
            assert without_e(state) in (without_e(stage.before), without_e(stage.after))
            bench.check_durable(disk, state)


@pytest.mark.parametrize(
    "write",
    [
        lambda rag: rag.index("kb", [document("b", "common word " * 30_000)]),
        lambda rag: rag.update("kb", ["a"], principals=[f"user:{n:040}" for n in range(4000)]),
        lambda rag: rag.compact("kb"),
    ],
    ids=["segment", "catalog", "compaction"],
)
def test_a_real_limit_on_file_size_is_a_store_error_that_loses_nothing(folder, write):
    with open_rag(folder) as rag:
        rag.index("kb", [document("a"), document("big", principals=[f"{n:040}" for n in range(4000)])])

    def work():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with open_rag(folder) as rag:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
            with pytest.raises(rw.StoreError) as caught:
                write(rag)
            assert (caught.type, caught.value.retryable) == (rw.StoreError, True)
            assert found(rag) == {"a"}
            assert len(segment_files(folder)) == 1
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            write(rag)
            assert not rag.verify().damage

    in_child(work)
