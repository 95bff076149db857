"""Keeps the open `with context(...)` blocks, and finds those that may enclose the running code.

A *plain* block cannot be suspended by a `yield`. It lives in a context variable, so tasks and threads that
copy the variables inherit it. A *generator* block is in force exactly while its generator is on the stack.

A copy of the variables does not show whether a generator made it or that generator's consumer did. Code that
runs in such a copy therefore has several candidates, and has a tenant only if they agree.
"""

import sys
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from itertools import count
from types import FrameType
from typing import Any, Generic, Protocol, TypeVar

from ragward.model import frames

Value = TypeVar("Value")

_serials = count()
_probe: ContextVar[None] = ContextVar("ragward.probe")


class Holder(Protocol):
    """Where a block was entered. Blocks refer to it weakly, so that they keep no frame alive."""

    frame: FrameType | None
    task: Any


class Block(Generic[Value]):
    """One entry into `with context(...)`."""

    is_generator = False
    in_doubt = False  # a block that encloses it ended first
    covered: frozenset["Block[Value]"] = frozenset()  # generator blocks that cannot resume inside it
    holder: "weakref.ref[Holder] | None" = None  # None once it has ended

    def __init__(self, value: Value, *, is_certain: bool = True) -> None:
        self.is_certain = is_certain  # it is in no doubt, and the variables hold no generator block
        self.value, self.serial = value, next(_serials)
        self._token = _probe.set(None)

    @property
    def frame(self) -> FrameType | None:
        holder = self.holder and self.holder()
        return holder.frame if holder else None

    def was_entered_here(self) -> bool:
        """Whether the current context variables are the very ones that it was entered in, and no copy."""
        try:
            _probe.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _probe.set(None)
        return True


class GeneratorBlock(Block[Value]):
    is_generator = True

    def __init__(self, value: Value, frame: FrameType) -> None:
        super().__init__(value, is_certain=False)
        self.frame_id = id(frame)
        self.hosts: weakref.WeakSet[Block[Value]] = weakref.WeakSet()  # plain blocks that it has run inside


open_blocks: ContextVar[tuple[Block[Any], ...]] = ContextVar("ragward.context", default=())

# The open generator blocks of the whole process, by the id of their frame, since anyone may resume one.
generator_blocks: dict[int, tuple[GeneratorBlock[Any], ...]] = {}


def begin(value: Value, holder: Holder, entering: FrameType) -> Block[Value]:
    """Opens a block for the frame that is entering it, and fills in the holder."""
    frame, can_yield = frames.find_holder(entering)
    holder.frame, outer = frame, open_blocks.get()
    if outer and not outer[-1].is_certain:  # drop the generator blocks that ended in another task or thread
        outer = tuple(b for b in outer if b.holder or not (b.is_generator and b.was_entered_here()))
    block: Block[Value]
    if frame and can_yield:
        block = GeneratorBlock(value, frame)
        block.hosts.update(each for each in outer if not each.is_generator)
        generator_blocks[block.frame_id] = (*generator_blocks.get(block.frame_id, ()), block)
    else:
        block = Block(value)
        if frame and frames.is_async(frame):
            holder.task = _current_task()
        if outer and not outer[-1].is_certain:
            running, others = set(frames.callers(entering)), [each for each in outer if each.is_generator]
            block.covered = frozenset(each for each in others if not each.holder or each.frame in running)
            block.is_certain = not others
    block.holder = weakref.ref(holder)
    open_blocks.set((*outer, block))
    return block


def end(block: Block[Any], *, abandoned: bool) -> None:
    """Closes a block, in any task or thread. Copies of the context variables keep it."""
    if block.holder is None:
        return
    block.holder = None
    if isinstance(block, GeneratorBlock):
        if rest := tuple(each for each in generator_blocks[block.frame_id] if each is not block):
            generator_blocks[block.frame_id] = rest
        else:
            del generator_blocks[block.frame_id]
    blocks = open_blocks.get()
    if block in blocks:  # `ContextVar.reset` would revive the blocks that ended in the meantime
        at = blocks.index(block)
        if not (abandoned or block.is_generator):
            for later in blocks[at + 1 :]:
                later.in_doubt, later.is_certain = not later.is_generator, False
        open_blocks.set(blocks[:at] + blocks[at + 1 :])


class EndWhenFreed:
    """Ends a block when the object that refers to this one is freed, unless it has ended by then."""

    def __init__(self, block: Block[Any]) -> None:
        self._end = partial(end, block, abandoned=True)

    def __del__(self) -> None:
        self._end()


def candidates() -> list[Block[Any] | None]:
    """Returns each block that may be the innermost one around the caller. None stands for no block."""
    blocks = open_blocks.get()
    plain = next((each for each in reversed(blocks) if not each.is_generator), None)
    found, passed = _nearest_on_stack(blocks)
    if isinstance(found, GeneratorBlock):
        if plain and plain not in found.hosts and found not in plain.covered:
            found.hosts.add(plain)
        innermost: Block[Any] | None = found
    else:
        innermost = plain
    rivals = [each for each in _rivals(blocks, plain) if each is not found]
    doubts = list(_hidden_from_stack(rivals, passed))
    if not (isinstance(found, GeneratorBlock) or (plain and plain.was_entered_here())):
        # These variables may be a copy that a generator made, unless its block was entered in them.
        doubts += [each for each in (*rivals, *_running_inside(plain)) if not each.was_entered_here()]
    return [innermost, *doubts]


def _nearest_on_stack(blocks: tuple[Block[Any], ...]) -> tuple[Block[Any] | None, list[FrameType]]:
    """Returns the innermost block whose frame is on the stack, and the generators that lie before it.

    Between one generator and the next, frames are never suspended, so there the latest block is innermost.
    """
    plain = {id(frame): each for each in blocks if not each.is_generator and (frame := each.frame)}
    held: list[Block[Any]] = []
    passed: list[FrameType] = []
    for frame in frames.callers(sys._getframe()):
        if block := plain.get(id(frame)):
            held.append(block)
        if frames.is_generator(frame):
            held += generator_blocks.get(id(frame), ())
            if held:
                break
            passed.append(frame)
    return max(held, key=lambda each: each.serial, default=None), passed


def _rivals(blocks: tuple[Block[Any], ...], plain: Block[Any] | None) -> set[GeneratorBlock[Any]]:
    """Returns the generator blocks that are known to run, or to be able to run, inside the plain block."""
    rivals = {each for each in blocks if isinstance(each, GeneratorBlock)}
    if plain is None:
        return rivals
    return (rivals | {each for each in _all_generator_blocks() if plain in each.hosts}) - plain.covered


def _running_inside(plain: Block[Any] | None) -> Iterator[GeneratorBlock[Any]]:
    """Yields the generator blocks that the plain block's own thread or task is running at this moment."""
    holder = plain and plain.holder and plain.holder()
    if not (holder and holder.frame):
        return
    for block in _all_generator_blocks():
        if (frame := block.frame) and frame.f_back and holder.frame in frames.callers(frame.f_back):
            yield block
    inside = False
    for frame in frames.awaited_frames(holder.task and holder.task.get_coro()):
        if inside:
            yield from generator_blocks.get(id(frame), ())
        inside = inside or frame is holder.frame


def _hidden_from_stack(rivals: list[GeneratorBlock[Any]], passed: list[FrameType]) -> Iterator[Block[Any]]:
    """Yields the generator blocks that may enclose the caller although their frames are not on the stack.

    Python leaves a generator's frame out while it closes the generator that it delegates to, and while it
    throws an exception into the async generator that it awaits. A greenlet has a stack of its own.
    """
    if passed and isinstance(sys.exception(), GeneratorExit):
        for block in _all_generator_blocks():
            frame = block.frame  # None while the garbage collector is closing the generator
            if frame is None or (not frame.f_back and frames.is_at_yield_from(frame)):
                yield block
    has_gap = any(map(frames.may_lack_awaiter, passed))
    for block in rivals:
        if (frame := block.frame) and not frames.is_at_yield(frame):
            may_enclose = block.was_entered_here() or (has_gap and frames.is_async(frame))
            if may_enclose and frame not in frames.callers(sys._getframe()):
                yield block


def _all_generator_blocks() -> list[GeneratorBlock[Any]]:
    return [block for blocks in generator_blocks.copy().values() for block in blocks]


def _current_task() -> Any:
    """Returns the running asyncio task, if any, without importing asyncio, which is slow."""
    try:
        return sys.modules["asyncio"].current_task()
    except (KeyError, RuntimeError):
        return None
