import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context

import pytest

from ragward.model.context import CancellationToken, Context, context, current_context
from ragward.model.errors import InvalidInputError, MissingContextError, OperationCancelledError


def test_there_is_no_default_tenant():
    with pytest.raises(MissingContextError):
        current_context()
    with pytest.raises(MissingContextError), context(region="cn"):
        pass


def test_what_is_left_out_is_inherited():
    with context("acme", region="cn"):
        assert current_context() == Context(tenant="acme", region="cn", environment="production")
        with context(environment="staging"), context("other"):
            assert current_context() == Context(tenant="other", region="cn", environment="staging")


def test_the_outer_context_returns_after_an_error():
    with context("acme"):
        with pytest.raises(KeyError), context("other"):
            raise KeyError
        assert current_context().tenant == "acme"


@pytest.mark.parametrize(
    "tenant", [None, "", " ", 7, "a\0", "\ud800", "a" * 5000], ids=lambda t: ascii(t)[:9]
)
def test_a_bad_tenant_is_refused_and_not_inherited(tenant):
    with context("acme"), pytest.raises(InvalidInputError, match="tenant"), context(tenant):
        pass


def test_a_pool_thread_keeps_no_tenant_from_earlier_work():
    def work():
        with context("acme"):
            return current_context().tenant

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(work).result() == "acme"
        assert isinstance(pool.submit(current_context).exception(), MissingContextError)


def test_interleaved_tasks_keep_their_own_tenants():
    async def work(tenant):
        with context(tenant):
            await asyncio.sleep(0)
            return current_context().tenant

    async def both():
        return await asyncio.gather(work("a"), work("b"))

    assert asyncio.run(both()) == ["a", "b"]


def test_cancelling_one_token_stops_only_its_work():
    token, other = CancellationToken(), CancellationToken()
    token.cancel()
    other.check()
    with pytest.raises(OperationCancelledError):
        token.check()


def suspended_in(tenant):
    def work():
        with context(tenant):
            yield

    next(generator := work())
    return generator


def test_closing_an_abandoned_generator_leaves_the_running_blocks_tenant():
    with context("outer"):
        generator = suspended_in("acme")
        with context("other"):
            generator.close()
            assert current_context().tenant == "other"
        assert current_context().tenant == "outer"


def test_closing_an_abandoned_generator_revives_no_tenant():
    with context("outer"):
        generator = suspended_in("acme")
    for _ in "before", "after":
        with pytest.raises(MissingContextError):
            current_context()
        generator.close()


def test_a_generator_may_be_closed_in_another_context():
    generator = copy_context().run(suspended_in, "acme")
    with context("other"):
        generator.close()
        assert current_context().tenant == "other"


def test_a_generators_block_may_end_inside_a_later_one():
    with context("outer", region="cn"):
        generator = suspended_in("acme")
        with context("other"):
            list(generator)
            assert current_context() == Context(tenant="other", region="cn")
        assert current_context().tenant == "outer"


def test_blocks_that_are_ended_by_hand_out_of_order_leave_no_tenant_to_guess():
    with context("outer", region="cn"), ExitStack() as first:
        first.enter_context(context("acme"))
        with context("other"):
            first.close()
            with pytest.raises(MissingContextError, match="in doubt"):
                current_context()
            with context("named"):
                assert current_context() == Context(tenant="named", region="cn")
        assert current_context().tenant == "outer"


def test_an_open_block_cannot_be_entered_again():
    with (block := context("acme")), pytest.raises(InvalidInputError, match="already open"), block:
        pass


def test_as_a_decorator_it_scopes_the_body_of_any_function():
    @context("acme")
    def plain(depth):
        return plain(depth - 1) if depth else current_context().tenant

    @context("acme")
    async def coroutine():
        return current_context().tenant

    @context("acme")
    def generator():
        yield current_context().tenant

    async def async_generator():
        yield

    with context("other"):
        assert [plain(2), asyncio.run(coroutine()), *generator()] == ["acme"] * 3
    with pytest.raises(InvalidInputError, match="in its body"):
        context("acme")(async_generator)
