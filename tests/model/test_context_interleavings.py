"""Random programs of blocks and generators, against a plain model.

The model: code acts for the innermost block around it in its own generator, else for whoever resumed it.
"""

import asyncio
from contextlib import aclosing
from contextvars import Context, copy_context

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.model.test_context_generators import WAYS, awho, on_thread, who

GENERATORS = 3


def bodies(*leaves):
    def with_blocks(body):
        block = st.tuples(
            st.sampled_from(["with", "call"]), st.sampled_from(WAYS), st.sampled_from("abc"), body
        )
        return st.lists(st.one_of(*leaves, block), min_size=2, max_size=5)

    return st.recursive(st.lists(st.one_of(*leaves), min_size=1, max_size=4), with_blocks, max_leaves=6)


def programs(*ways_to_resume):
    which = st.integers(0, GENERATORS - 1)
    resume = st.tuples(st.just("resume"), which, st.sampled_from(ways_to_resume))
    others = st.sampled_from([("yield",), ("yield",), ("start",), ("drop", 0)])
    body = bodies(resume, others)
    whole = st.tuples(st.sampled_from(WAYS), st.sampled_from("abc"), body, body).map(
        lambda parts: [("with", *parts[:3]), ("yield",), *parts[3]]
    )
    return st.lists(whole, min_size=GENERATORS + 1, max_size=GENERATORS + 1)


class Run:
    """`exact` says that no thread or task resumes a generator, so that every direct call has an answer."""

    def __init__(self, program, exact):
        self.exact, self.running, self.copies = exact, set(), []
        self.resumers = [None] * GENERATORS
        self.generators = [
            self.generate(body, lambda n=n: self.resumers[n]) for n, body in enumerate(program[1:])
        ]

    def check(self, expected, certain=False):
        assert who() in ([expected] if self.exact or certain else [expected, None])

    def check_copies(self):
        for copy, expected in self.copies:
            assert copy.run(who) in (expected, None)


class SyncRun(Run):
    def generate(self, body, tenant, certain=False):
        for kind, *arguments in body:
            if kind == "yield":
                yield
            elif kind == "with":
                with arguments[0](arguments[1]):
                    yield from self.generate(arguments[2], lambda named=arguments[1]: named, certain=True)
            else:
                self.step(kind, arguments, tenant())
            self.check(tenant(), certain)

    def call(self, body, tenant):
        for kind, *arguments in body:
            self.step(kind, arguments, tenant)
            self.check(tenant)

    def step(self, kind, arguments, tenant):
        if kind in ("with", "call"):
            with arguments[0](arguments[1]):
                self.call(arguments[2], arguments[1])
        elif kind == "start" and self.exact:
            assert on_thread(who) in (tenant, None)
            self.copies.append((copy_context(), tenant))
        elif kind in ("resume", "drop") and (n := arguments[0]) not in self.running:
            self.running.add(n)
            self.resumers[n] = tenant
            if kind == "drop":
                self.generators[n] = iter(())
            elif arguments[1] == "thread":
                on_thread(next, self.generators[n], None)
            else:
                next(self.generators[n], None)
            self.running.remove(n)


class AsyncRun(Run):
    async def generate(self, body, tenant, certain=False):
        for kind, *arguments in body:
            if kind == "yield":
                yield
            elif kind == "with":
                with arguments[0](arguments[1]):
                    inner = self.generate(arguments[2], lambda named=arguments[1]: named, certain=True)
                    async with aclosing(inner):
                        async for _ in inner:
                            yield
            else:
                await self.step(kind, arguments, tenant())
            await asyncio.sleep(0)
            self.check(tenant(), certain)

    async def call(self, body, tenant):
        for kind, *arguments in body:
            await self.step(kind, arguments, tenant)
            self.check(tenant)

    async def step(self, kind, arguments, tenant):
        if kind in ("with", "call"):
            with arguments[0](arguments[1]):
                await self.call(arguments[2], arguments[1])
        elif kind == "start" and self.exact:
            assert await asyncio.create_task(awho()) in (tenant, None)
            self.copies.append((copy_context(), tenant))
        elif kind in ("resume", "drop") and (n := arguments[0]) not in self.running:
            self.running.add(n)
            self.resumers[n] = tenant
            if kind == "drop":
                await asyncio.ensure_future(self.generators[n].aclose())
            elif arguments[1] == "task":
                await asyncio.ensure_future(anext(self.generators[n], None))
            else:
                await anext(self.generators[n], None)
            self.running.remove(n)


def run_sync(program, exact):
    run = SyncRun(program, exact)
    for _ in range(3):
        run.call(program[0], None)
        run.check_copies()
    run.generators.clear()
    run.check_copies()
    assert who() is None


async def run_async(program, exact):
    run = AsyncRun(program, exact)
    for _ in range(3):
        await run.call(program[0], None)
        run.check_copies()
    for generator in run.generators:
        await generator.aclose()
    run.check_copies()
    assert who() is None


@settings(max_examples=100)
@given(programs("here"))
def test_generators_on_one_thread(program):
    Context().run(run_sync, program, exact=True)


@settings(max_examples=100)
@given(programs("here", "thread"))
def test_generators_that_threads_resume(program):
    Context().run(run_sync, program, exact=False)


@settings(max_examples=100)
@given(programs("here"))
def test_async_generators_in_one_task(program):
    asyncio.run(run_async(program, exact=True))


@settings(max_examples=100)
@given(programs("here", "task"))
def test_async_generators_that_tasks_resume(program):
    asyncio.run(run_async(program, exact=False))
