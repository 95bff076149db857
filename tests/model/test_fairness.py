"""The policy by which tenants share turns, and the model threads that follow it."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Semaphore

import ragward as rw
from ragward.embedders.runtime import ModelThreads
from ragward.model.fairness import FairQueue
from ragward.model.threads import ThreadPool

PATIENCE = 60


def join(queue, tenant, count=1):
    waiters = [Event() for _ in range(count)]
    for waiter in waiters:
        queue.join(tenant, waiter)
    return waiters


def started(waiters):
    return sum(each.is_set() for each in waiters)


def test_a_tenant_alone_gets_every_turn_in_the_order_of_arrival():
    queue = FairQueue(4)
    waiters = join(queue, "a", 7)
    queue.leave("a", waiters[4])  # it gave up waiting
    queue.leave("a", waiters[1])
    assert [each.is_set() for each in waiters] == [True] * 4 + [False, True, False]


def test_a_newcomer_gets_its_share_at_once_and_the_excess_drains():
    queue = FairQueue(8, overflow=4)
    busy, newcomer = join(queue, "busy", 40), join(queue, "newcomer", 6)
    assert (started(busy), started(newcomer)) == (8, 4)
    for waiter in busy[:4]:
        queue.leave("busy", waiter)
    assert (started(busy), started(newcomer)) == (8, 4)
    queue.leave("busy", busy[4])
    assert (started(busy), started(newcomer)) == (9, 4)
    for waiter in reversed(newcomer):
        queue.leave("newcomer", waiter)
    assert started(busy) == 5 + 8


def test_without_overflow_tenants_alternate():
    queue = FairQueue(1)
    lines, order = {tenant: join(queue, tenant, 3) for tenant in "abc"}, ""
    for _ in range(9):
        (tenant,) = (tenant for tenant, line in lines.items() if started(line))
        queue.leave(tenant, lines[tenant].pop(0))
        order += tenant
    assert order == "abcabcabc"


def test_the_bounds_hold_and_nobody_waits_needlessly_in_any_order_of_events():
    source, queue, present = random.Random(0), FairQueue(3, most=lambda _: 2, overflow=2), []
    for _ in range(3000):
        if source.random() < len(present) / 24:
            queue.leave(*present.pop(source.randrange(len(present))))
        else:
            tenant = source.choice("aaaabbcdefgh")
            present.append((tenant, *join(queue, tenant)))
        held = Counter(tenant for tenant, waiter in present if waiter.is_set())
        assert held.total() <= 6
        assert max(held.values(), default=0) <= 2
        for tenant in {tenant for tenant, waiter in present if not waiter.is_set()}:
            assert held.total() == 6 or held[tenant] == 2 or (held[tenant] and held.total() >= 3)


def test_a_tenant_at_its_own_bound_holds_up_no_other():
    queue = FairQueue(4, most={"costly": 1, "usual": 4}.get)
    assert (started(join(queue, "costly", 5)), started(join(queue, "usual", 5))) == (1, 3)


def test_a_models_threads_take_the_texts_of_tenants_in_turn(monkeypatch):
    threads, go, running, order = ModelThreads(1), Event(), Event(), []

    def run(text):
        running.set()
        assert go.wait(PATIENCE)
        order.append(text)
        return text.upper()

    def submitted(tenant, texts):
        future = callers.submit(rw.context(tenant)(threads.map), run, list(texts))
        for _ in texts:
            assert queued.acquire(timeout=PATIENCE)
        return future

    submit, queued = ThreadPool.submit, Semaphore(0)
    monkeypatch.setattr(ThreadPool, "submit", lambda *args: (submit(*args), queued.release())[0])
    with ThreadPoolExecutor(2) as callers:
        busy = submitted("busy", "abcde")
        assert running.wait(PATIENCE)
        other = submitted("other", "xy")
        go.set()
    assert (busy.result(), other.result()) == (list("ABCDE"), list("XY"))
    assert "".join(order) == "abxcyde"
