"""Reads the call stack to tell which frame holds a `with` block, and whether it can yield inside it.

Python reports neither a `yield` nor a resumption, and a generator shares its caller's context variables, so
the stack is the only witness. An instruction that is not recognised here counts as one that can yield.
"""

import dis
import gc
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_ITERABLE_COROUTINE
from itertools import pairwise, takewhile
from types import CodeType, FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")

_WITH = {dis.opmap.get("BEFORE_WITH"), dis.opmap.get("BEFORE_ASYNC_WITH")}
_YIELD, _YIELD_FROM = 1, 2  # the low bits of the argument of RESUME; 3 is an `await`

# The functions that run a generator to its `yield` so that other code can run inside its blocks.
_WRAPPER_DRIVERS = {
    ("contextlib", "__enter__"),  # also FastAPI's dependencies and lifespans
    ("contextlib", "__aenter__"),
    ("_pytest.fixtures", "call_fixture_func"),
    ("pluggy._callers", "_multicall"),
    ("pytest_asyncio.plugin", "setup"),
    ("anyio._backends._asyncio", "_run_tests_and_fixtures"),
    ("anyio._backends._trio", "_run_tests_and_fixtures"),
}


def call_as_root(function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
    """Calls the function so that `callers` sees nothing beyond it."""
    return function(*args, **kwargs)


def callers(frame: FrameType | None) -> Iterator[FrameType]:
    """Yields the frame and its callers, as far as the root of their thread, task or event-loop callback."""
    while frame and frame.f_code is not call_as_root.__code__ and _module(frame) != "asyncio.events":
        yield frame
        if is_async(frame) and not (frame.f_back and is_async(frame.f_back)):
            return
        frame = frame.f_back


def awaited_frames(coroutine: Any) -> Iterator[FrameType]:
    """Yields the frames of a waiting coroutine and of all that it awaits, outermost first."""
    while coroutine is not None:
        if type(coroutine).__name__ == "async_generator_asend":  # it has no attribute for its generator
            coroutine = gc.get_referents(coroutine)[0]
        if frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "ag_frame", None):
            yield frame
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "ag_await", None)


def find_holder(entering: FrameType) -> tuple[FrameType | None, bool]:
    """Returns the frame that holds the block now being entered, and whether it can yield inside the block.

    A block that `ExitStack`, an `__enter__` method or a `contextmanager` wrapper enters outlives their
    frames, so it belongs to the nearest `with` statement or generator among their callers, if there is one.
    """
    if _at_with(entering) and not entering.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR):
        return entering, False
    for frame in callers(entering):
        if _at_with(frame) and not (is_generator(frame) and _yields_in_with(frame.f_code, frame.f_lasti)):
            return frame, False
        if is_generator(frame) and not _is_wrapper(frame):
            return frame, True
    return None, False


def is_async(frame: FrameType) -> bool:
    code = frame.f_code
    flags = CO_COROUTINE | CO_ASYNC_GENERATOR | CO_ITERABLE_COROUTINE
    return bool(code.co_flags & flags) or code.co_name == "__await__"


def is_generator(frame: FrameType) -> bool:
    """Whether the frame is that of a sync or async generator function that yields values."""
    code = frame.f_code
    return (
        bool(code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR))
        and not code.co_flags & CO_ITERABLE_COROUTINE
        and code.co_name not in ("<genexpr>", "__await__")
    )


def is_at_yield(frame: FrameType) -> bool:
    """Whether a generator stands at a `yield` or `yield from`, as against running or awaiting."""
    return frame.f_lasti in _yields(frame.f_code)


def is_at_yield_from(frame: FrameType) -> bool:
    return _yields(frame.f_code).get(frame.f_lasti) == _YIELD_FROM


def may_lack_awaiter(frame: FrameType) -> bool:
    """Whether the frame is async, and its caller on the stack is not in the act of awaiting it."""
    caller = frame.f_back
    return is_async(frame) and not (caller and caller.f_code.co_code[caller.f_lasti] == dis.opmap["SEND"])


def _at_with(frame: FrameType) -> bool:
    """Whether the frame is entering the context manager of a `with` or `async with` statement."""
    if frame.f_code.co_code[frame.f_lasti] in _WITH:
        return True
    return is_async(frame) and _awaits_aenter(frame.f_code, frame.f_lasti)


def _is_wrapper(generator: FrameType) -> bool:
    """Whether the generator is a `contextmanager` or a fixture, or one of those passes its `yield` on."""
    driver = generator.f_back
    if driver is None:
        return False
    if is_generator(driver):
        return _passes_yield_on(driver.f_code, driver.f_lasti) and _is_wrapper(driver)
    return (_module(driver), driver.f_code.co_name) in _WRAPPER_DRIVERS


def _module(frame: FrameType) -> object:
    return frame.f_globals.get("__name__")


@lru_cache(1024)
def _yields(code: CodeType) -> dict[int, int]:
    """Maps the offsets at which a generator can be suspended to `_YIELD` or `_YIELD_FROM`."""
    return {
        offset: kind
        for before, resume in pairwise(dis.get_instructions(code))
        if resume.opname == "RESUME" and (kind := (resume.arg or 0) & 3) in (_YIELD, _YIELD_FROM)
        for offset in (before.offset, resume.offset)  # from Python 3.13 on, it stands at the second
    }


def _split(code: CodeType, offset: int) -> tuple[list[dis.Instruction], list[dis.Instruction]]:
    """Returns the instructions up to and including the one at the offset, and those after it."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    at = bisect_right(instructions, offset, key=lambda each: each.offset)
    return instructions[:at], instructions[at:]


@lru_cache(1024)
def _awaits_aenter(code: CodeType, offset: int) -> bool:
    return any(each.opname == "BEFORE_ASYNC_WITH" for each in _split(code, offset)[0][-5:])


@lru_cache(1024)
def _yields_in_with(code: CodeType, offset: int) -> bool:
    """Whether the `with` statement that starts at the offset has a `yield` in its body.

    The body is all the code from which an exception would reach the statement's handler.
    """
    table = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    def handlers(at: int) -> Iterator[int]:
        while entry := next((each for each in table if each.start <= at < each.end), None):
            yield (at := entry.target)

    binds_target = ("POP_TOP", "STORE_", "UNPACK_")
    first = next((each for each in _split(code, offset)[1] if each.opname.startswith(binds_target)), None)
    handler = first and next(handlers(first.offset), None)
    return handler is None or any(handler in handlers(at) for at in _yields(code))


@lru_cache(1024)
def _passes_yield_on(code: CodeType, offset: int) -> bool:
    """Whether the code at the offset is a `yield from`, or a loop that yields before it calls anything."""
    done, ahead = _split(code, offset)
    iterating = done[-1].opname == "FOR_ITER" or any(
        each.opname in ("GET_YIELD_FROM_ITER", "GET_ANEXT") for each in done[-4:]
    )
    straight = takewhile(lambda each: each.opname not in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"), ahead)
    return iterating and any(each.offset in _yields(code) for each in straight)
