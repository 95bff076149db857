"""A block in a generator is in force only while that generator runs."""

import asyncio
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from contextvars import Context, copy_context

import pytest

from ragward.model.context import context, current_context
from ragward.model.errors import MissingContextError


def who():
    try:
        return current_context().tenant
    except MissingContextError:
        return None


async def awho():
    return who()


def on_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, function, *args).result()


@contextmanager
def wrapper(tenant):
    with context(tenant):
        yield


@contextmanager
def nested_wrapper(tenant):
    with wrapper("overruled"), wrapper(tenant):
        yield


@contextmanager
def delegating_wrapper(tenant):
    yield from wrapper.__wrapped__(tenant)


@contextmanager
def looping_wrapper(tenant):
    for each in wrapper.__wrapped__(tenant):  # noqa: UP028
        yield each


@contextmanager
def stacking_wrapper(tenant):
    with ExitStack() as stack:
        stack.enter_context(context(tenant))
        yield


class Entering:
    def __init__(self, tenant):
        self.block = context(tenant)

    def __enter__(self):
        self.block.__enter__()

    def __exit__(self, *error):
        self.block.__exit__(*error)


def entered_by_a_helper(tenant):
    stack = ExitStack()
    stack.enter_context(context(tenant))
    return stack


WAYS = [
    context,
    wrapper,
    nested_wrapper,
    delegating_wrapper,
    looping_wrapper,
    stacking_wrapper,
    Entering,
    entered_by_a_helper,
]


@asynccontextmanager
async def async_wrapper(tenant):
    await asyncio.sleep(0)
    with context(tenant):
        yield


@asynccontextmanager
async def async_looping_wrapper(tenant):
    async for each in async_wrapper.__wrapped__(tenant):
        yield each


@asynccontextmanager
async def async_stacking_wrapper(tenant):
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(async_wrapper(tenant))
        yield


ASYNC_WAYS = [async_wrapper, async_looping_wrapper, async_stacking_wrapper]


def stream(tenant, enter=context, ask=who):
    with enter(tenant):
        while True:
            yield ask()


async def astream(tenant, enter=async_wrapper, ask=awho):
    async with enter(tenant):
        while True:
            await asyncio.sleep(0)
            yield await ask()


@pytest.mark.parametrize("enter", WAYS)
def test_interleaved_generators_keep_their_own_tenants(enter):
    a, b = stream("a", enter), stream("b", enter)
    assert [next(a), next(b), who(), next(a), next(b)] == ["a", "b", None, "a", "b"]
    with enter("consumer"):
        assert [next(a), who(), on_thread(next, b), Context().run(next, a)] == ["a", "consumer", "b", "a"]


@pytest.mark.parametrize("enter", ASYNC_WAYS)
def test_interleaved_async_generators_keep_their_own_tenants(enter):
    async def main():
        a, b = astream("a", enter), astream("b", enter)
        seen = [await anext(a), await anext(b), who(), await anext(a)]
        async with enter("consumer"):
            return [*seen, await asyncio.ensure_future(anext(b)), await anext(a), who()]

    assert asyncio.run(main()) == ["a", "b", None, "a", "b", "a", "consumer"]


@pytest.mark.parametrize("enter", WAYS)
def test_a_wrapper_names_its_tenant_for_the_body_and_its_threads(enter):
    with context("outer"):
        with enter("acme"):
            assert [who(), on_thread(who), asyncio.run(awho())] == ["acme"] * 3
        assert who() == "outer"


@pytest.mark.parametrize("enter", ASYNC_WAYS)
def test_an_async_wrapper_names_its_tenant_for_the_body_and_its_tasks(enter):
    async def main():
        async with enter("acme"):
            seen = [who(), *await asyncio.gather(awho(), asyncio.to_thread(who))]
        return [*seen, who()]

    assert asyncio.run(main()) == ["acme", "acme", "acme", None]


def test_a_wrapper_serves_as_a_decorator():
    assert wrapper("acme")(who)() == asyncio.run(async_wrapper("acme")(awho)()) == "acme"


def test_a_generator_that_a_wrapper_starts_is_no_wrapper():
    @contextmanager
    def primed():
        started = stream("acme")
        next(started)
        yield started

    with context("consumer"), primed() as started:
        assert [who(), next(started)] == ["consumer", "acme"]


def test_a_generator_without_a_block_runs_as_whoever_resumes_it():
    plain, suspended = stream(None, lambda _: ExitStack()), stream("suspended")
    next(suspended)
    for tenant in "a", "b":
        with context(tenant):
            assert next(plain) == tenant
    assert next(stream("c", ask=lambda: next(plain))) == "c"
    assert next(plain) is None


def test_region_and_environment_are_not_inherited_from_a_suspended_block():
    suspended = stream("acme", lambda tenant: context(tenant, "cn", "staging"))
    next(suspended)
    with context("other") as inner:
        assert (inner.region, inner.environment) == (None, "production")
    with pytest.raises(MissingContextError), context(region="eu"):
        pass


@pytest.mark.parametrize("enter", [context, wrapper, Entering])
def test_a_block_that_is_left_before_each_yield_reaches_its_threads_and_tasks(enter):
    def rows():
        with enter("acme"):
            seen = on_thread(who)
        yield seen

    async def replies():
        with enter("acme"):
            seen = await asyncio.gather(asyncio.wait_for(awho(), 60), asyncio.to_thread(who))
        async with async_wrapper("acme"):
            seen.append(await asyncio.create_task(awho()))
        yield seen

    async def main():
        return await anext(replies())

    with context("outer"):
        assert [*rows(), *asyncio.run(main())] == ["acme"] * 4


def test_a_thread_of_a_generator_never_gets_the_consumers_tenant():
    def started():
        return stream("acme", ask=lambda: on_thread(who))

    with context("outer"):
        here, elsewhere = started(), started()
        assert [next(here), Context().run(next, elsewhere), next(elsewhere)] == [None] * 3
        with context("later"):
            assert [next(here), on_thread(next, here)] == [None] * 2
    here.close()
    with context("outer"):  # each step in a new copy, as Starlette streams a sync generator
        copied = started()
        assert [on_thread(next, copied), on_thread(next, copied)] == [None] * 2


def test_a_thread_of_a_generator_keeps_a_tenant_on_which_both_blocks_agree():
    with context("acme"):
        assert next(stream("acme", ask=lambda: on_thread(who))) == "acme"


def test_a_task_of_a_generator_never_gets_the_tenant_of_another_task_that_resumes_it():
    async def main():
        replies = astream("acme", ask=lambda: asyncio.create_task(awho()))
        first = await asyncio.ensure_future(anext(replies))
        with context("consumer"):
            return first, await anext(replies), await asyncio.create_task(awho())

    assert asyncio.run(main()) == (None, None, "consumer")


def test_a_copy_that_outlives_a_generators_block_never_gets_the_enclosing_tenant():
    def once():
        with context("acme"):
            yield copy_context()

    with context("outer"):
        (copy,) = once()
        assert [copy.run(who), on_thread(who)] == [None, "outer"]


def test_the_streams_of_one_request_leave_the_threads_of_another_alone():
    async def request(tenant):
        with context(tenant):
            return [await asyncio.to_thread(who) for _ in range(5)]

    async def streaming():
        replies = astream("streamed")
        return [await anext(replies) for _ in range(5)]

    async def main():
        return await asyncio.gather(streaming(), request("acme"))

    assert asyncio.run(main()) == [["streamed"] * 5, ["acme"] * 5]


def test_a_task_that_a_generator_merely_waits_for_keeps_its_tenant():
    loop = asyncio.new_event_loop()
    with context("acme"):
        task = loop.create_task(awho())
    assert next(stream("other", ask=lambda: loop.run_until_complete(task))) == "acme"
    loop.close()


def test_a_delegate_that_is_being_closed_never_gets_the_closers_tenant():
    def inner():
        try:
            yield who()
        finally:
            seen.append(who())

    def outer():
        with context("acme"):
            yield from inner()

    seen, rows = [], outer()
    with context("consumer"):
        assert next(rows) == "acme"
        rows.close()
    assert seen in (["acme"], [None])


def test_an_inner_async_generator_that_handles_an_error_never_gets_the_consumers_tenant():
    async def inner():
        try:
            await asyncio.to_thread(int, "no number")
        except ValueError:
            yield who()

    async def outer():
        with context("acme"):
            async for each in inner():
                yield each

    async def main():
        with context("consumer"):
            return [each async for each in outer()]

    assert asyncio.run(main()) in (["acme"], [None])


class Local:
    pass


def test_no_frame_is_kept_alive():
    def function(local):
        with context("acme"):
            return copy_context()

    def generator(local):
        with context("acme"):
            yield copy_context()

    async def async_generator(local):
        with context("acme"):
            yield copy_context()

    def dropped_after_its_loop(local):
        async def start():
            return await anext(replies)

        replies, loop = async_generator(local), asyncio.new_event_loop()
        copy = loop.run_until_complete(start())
        loop.close()
        return copy

    copies = []
    for run in function, lambda local: next(generator(local)), dropped_after_its_loop:
        alive = weakref.ref(local := Local())
        copies.append(run(local))
        del local
        gc.collect()
        assert alive() is None


def test_the_clean_up_of_a_collected_generator_never_gets_the_collectors_tenant():
    def delegate():
        try:
            yield
        finally:
            delegated.append(who())

    def rows(cycle):
        with context("acme"):
            try:
                yield from delegate()
            finally:
                seen.append(who())

    async def replies(cycle):
        with context("acme"):
            try:
                yield
            finally:
                seen.append(who())

    async def start():
        cycle = []
        cycle += [rows(cycle), replies(cycle)]
        next(cycle[0])
        await anext(cycle[1])

    async def main():
        await asyncio.create_task(start())
        with context("collector"):
            gc.collect()
            await asyncio.sleep(0.01)

    seen, delegated = [], []
    asyncio.run(main())
    assert seen == ["acme", "acme"]
    assert delegated in (["acme"], [None])


@pytest.mark.parametrize("enter", WAYS)
def test_a_wrapper_that_is_collected_first_leaves_its_generator_no_other_tenant(enter):
    async def replies(cycle):
        with enter("acme"):
            try:
                yield
            finally:
                seen.append(who())

    async def start():
        cycle = []
        cycle.append(replies(cycle))
        await anext(cycle[0])

    async def main():
        await asyncio.create_task(start())
        with context("collector"):
            gc.collect()
            await asyncio.sleep(0.01)

    seen = []
    asyncio.run(main())
    assert seen in (["acme"], [None])
