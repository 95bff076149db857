"""Two writers and three readers share a store, while it merges, compacts and erases.

Each group of documents has one writer, and what a reader may see of it follows from its generation alone.
Writers publish the generation that they have begun and the one that they have finished; a search must show
each group whole, in a generation from the one finished before it to the one begun by its end.
"""

import logging
import mmap
import random
import time
from collections import Counter
from contextlib import ExitStack

import numpy as np

import ragward as rw
from tests.store.support import READER, Child, document, open_rag

TENANTS = ("acme", "globex", "passing")
WRITERS, READERS = 2, 3
_GROUPS = 3 * WRITERS
_MEMBERS, _CHUNKS = 3, 2
_CYCLE = ("delete", "index", "revoke", "grant", "index", "index", "revoke", "index")
_SETTLED = 70  # documents that never change; enough for a coded segment


def share_store(folder, seconds, seed=0):
    generations = np.frombuffer(mmap.mmap(-1, 8 * 2 * len(TENANTS) * _GROUPS), np.int64)
    begun, finished = generations.reshape(2, len(TENANTS), _GROUPS)
    with open_rag(folder) as rag:
        for tenant in TENANTS[:2]:
            with rw.context(tenant=tenant):
                rag.index("kb", [document(f"settled {n}", f"common {tenant}") for n in range(_SETTLED)])
                rag.index("kb", [document(f"secret {n}", principals=["other"]) for n in range(200)])

    deadline, figures = time.monotonic() + seconds, Counter()
    with ExitStack() as stack:
        children = [
            stack.enter_context(Child(role, folder, number, f"{seed}.{number}", deadline, begun, finished))
            for role, count in ((_write, WRITERS), (_read, READERS))
            for number in range(count)
        ]
        for child in children:
            figures += child.result(within=seconds + 120)
    with open_rag(folder) as rag:
        for tenant in range(len(TENANTS)):
            _check_search(rag, tenant, "hybrid", begun, finished)
        assert not rag.verify().damage
    return dict(figures)


class _Refuse(logging.Handler):
    """A merge that fails is only logged, and here none may."""

    def emit(self, record):
        assert "Could not merge" not in record.getMessage(), record.getMessage()


def _write(folder, number, seed, deadline, begun, finished):
    logging.getLogger("ragward").addHandler(_Refuse())
    chance, figures = random.Random(seed), Counter()
    rag = open_rag(folder)
    while not figures or time.monotonic() < deadline:
        tenant = chance.randrange(len(TENANTS))
        passing = TENANTS[tenant] == "passing"  # its one group is deleted by erasing the tenant
        if passing and number:
            tenant, passing = 0, False
        group = 0 if passing else chance.randrange(number, _GROUPS, WRITERS)
        generation = int(finished[tenant, group]) + 1
        ids, kind = [f"{group} {member}" for member in range(_MEMBERS)], _CYCLE[generation % len(_CYCLE)]
        begun[tenant, group] = generation
        with rw.context(tenant=TENANTS[tenant]):
            if kind == "index":
                text = "\n\n".join([_text(tenant, generation)] * _CHUNKS)
                rag.index("kb", [document(id, text, metadata={"at": generation}) for id in ids])
            elif kind != "delete":
                principals = READER if kind == "grant" else ["other"]
                report = rag.update("kb", ids, principals=principals, metadata={"at": generation})
                assert report.updated == _MEMBERS
            elif passing:
                rag.erase("kb")
                figures["erasures"] += 1
            else:
                assert rag.delete("kb", ids) == _MEMBERS
        finished[tenant, group] = generation
        figures["writes"] += 1
        if chance.random() < 0.05:
            with rw.context(tenant=chance.choice(TENANTS)):
                rag.compact("kb")
            figures["compactions"] += 1
    return figures


def _read(folder, _, seed, deadline, begun, finished):
    chance, figures = random.Random(seed), Counter()
    rag = open_rag(folder)
    while not figures or time.monotonic() < deadline:
        mode = chance.choice(["hybrid", "vector", "lexical"])
        _check_search(rag, chance.randrange(len(TENANTS)), mode, begun, finished)
        figures["searches"] += 1
        if chance.random() < 0.01:
            rag.close()
            rag = open_rag(folder)
            assert not (damage := rag.verify().damage), damage
            figures["verifications"] += 1
    return figures


def _check_search(rag, tenant, mode, begun, finished):
    oldest = finished[tenant].tolist()
    with rw.context(tenant=TENANTS[tenant]):
        hits = rag.search("kb", "common", principals=READER, mode=mode, top_k=500).hits
    newest = begun[tenant].tolist()

    seen = {name: [] for name in ("settled", *map(str, range(_GROUPS)))}
    for hit in hits:
        seen[hit.document_id.split()[0]].append((hit.text.strip(), hit.metadata.get("at")))
    settled = 0 if TENANTS[tenant] == "passing" else _SETTLED
    assert seen["settled"] == [(f"common {TENANTS[tenant]}", None)] * settled
    for group, (first, last) in enumerate(zip(oldest, newest, strict=True)):
        allowed = [_visible(tenant, generation) for generation in range(first, last + 1)]
        assert seen[str(group)] in allowed, f"generations {first} to {last}, but {seen[str(group)]}"


def _visible(tenant, generation):
    kind = _CYCLE[generation % len(_CYCLE)]
    if kind in ("delete", "revoke"):
        return []
    written = generation - 2 if kind == "grant" else generation
    return [(_text(tenant, written), generation)] * _MEMBERS * _CHUNKS


def _text(tenant, generation):
    return f"common words of {TENANTS[tenant]} in generation {generation:08}"
