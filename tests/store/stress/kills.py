"""Kills a writer at random moments, and holds the store to what the writer had acknowledged."""

import mmap
import random
import time
from collections import Counter
from itertools import count, islice

import ragward as rw
from ragward.stores.memory import MemoryStore
from ragward.testing import FakeEmbedder
from tests.store.support import OPTIONS, READER, Child, Signal, document, open_rag, segment_files, stored

TENANTS = ("acme", "globex")
_IDS = [f"doc-{number}" for number in range(16)]
_ROUNDS_PER_STORE = 25  # so that creation is killed too


def kill_writers(folder, kills, seed=0):
    chance, figures = random.Random(seed), Counter(kills=kills)
    write_seconds = 0.01
    for number in range(kills):
        if number % _ROUNDS_PER_STORE == 0:
            store, oracle = folder / str(number), rw.Rag(MemoryStore(), FakeEmbedder(16), OPTIONS)
        plan = f"{seed}.{number}"
        started, acknowledged = Signal(), memoryview(mmap.mmap(-1, 8)).cast("q")
        with Child(_write, store, plan, started, acknowledged) as writer:
            started.wait()
            began, warm_writes = time.monotonic(), chance.randrange(6) if number % _ROUNDS_PER_STORE else 0
            while acknowledged[0] < warm_writes and not writer.finished(within=0.001):
                assert time.monotonic() < began + 60, "the writer hangs"
            if warm_writes:  # so that the kill falls within the next few writes, however busy the machine
                write_seconds = (time.monotonic() - began) / warm_writes
            time.sleep(chance.random() * 2 * write_seconds)
            assert not writer.finished(), writer.result()

        *done, cut_short = islice(_operations(plan), acknowledged[0] + 1)
        for operation in done:
            _apply(oracle, *operation)
        with open_rag(store) as rag:
            state = _state(rag)
            if state != _state(oracle):
                _apply(oracle, *cut_short)
                assert state == _state(oracle), f"kill {number}, in {cut_short}, left {state}"
                figures["committed but unacknowledged"] += 1
            for each in (rag, oracle):  # which would wait for ever if a lock were left
                _apply(each, cut_short[0], "index", [document("after", f"common {plan}")])
            report = rag.verify()
        assert not report.damage, report.damage
        figures["acknowledged writes"] += len(done)
    with open_rag(store) as rag:
        for tenant in TENANTS:
            _apply(rag, tenant, "compact")
        assert len(segment_files(store)) == rag.verify().segments, "a leftover file was never swept"
    return dict(figures)


def _write(store, plan, started, acknowledged):
    started.send()
    rag = open_rag(store)
    for operation in _operations(plan):
        _apply(rag, *operation)
        acknowledged[0] += 1


def _operations(plan):
    """Each is at most one visible change."""
    chance = random.Random(plan)
    for number in count():
        tenant, ids = chance.choice(TENANTS), chance.sample(_IDS, chance.randint(1, 4))
        principals = chance.choice([READER, READER, ["other"]])
        (kind,) = chance.choices(["index", "update", "delete", "compact", "erase"], [20, 6, 6, 2, 1])
        if kind == "index" or not number:
            text = f"common words of {tenant} in round {plan}, write {number}. " * chance.choice([1, 3, 12])
            yield tenant, "index", [document(id, text, principals=principals) for id in ids]
        elif kind == "update":
            yield tenant, kind, ids, {"principals": principals, "metadata": {"write": number}}
        elif kind == "delete":
            yield tenant, kind, ids, {"sequence": chance.choice([None, number])}
        else:
            yield tenant, kind


def _apply(rag, tenant, method, argument=None, keywords=None):
    with rw.context(tenant=tenant):
        getattr(rag, method)("kb", *filter(None, [argument]), **keywords or {})


def _state(rag):
    state = []
    for tenant in TENANTS:
        state.append(stored(rag._store, _IDS, tenant))
        with rw.context(tenant=tenant):
            if rag.collections():
                documents = [rag.get("kb", id, principals=[*READER, "other"]) for id in (*_IDS, "after")]
                hits = rag.search("kb", "common", principals=READER, mode="lexical", top_k=500).hits
                state.append((tenant, documents, sorted((hit.id, hit.text) for hit in hits)))
    return state
