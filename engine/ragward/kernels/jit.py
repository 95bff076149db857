"""The decorators that compile a function, on first use, for the one signature that it declares.

Left alone, numba compiles again for each mix of read-only arrays and literal integers that it meets.
"""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from ragward.kernels.cache import CompiledCodeCache
from ragward.kernels.structs import numba_type

Function = TypeVar("Function", bound=Callable[..., Any])

logger = logging.getLogger("ragward")
entry_points: list["Compiled"] = []


class Compiled(CPUDispatcher):  # type: ignore[misc]
    """A function that has one signature, taken from its annotations."""

    announced = False

    def prepare(self) -> None:
        """Loads the machine code from the cache, or compiles it."""
        with global_compiler_lock:
            if self._can_compile:
                hints = [hint for name, hint in self.py_func.__annotations__.items() if name != "return"]
                self.compile(tuple(map(numba_type, hints)))
                self.disable_compile()

    def is_at_hand(self) -> bool:
        """Tells whether a kernel is loaded or cached, so that its first call need not compile."""
        return bool(self.signatures or self._cache.read(self.targetctx))

    def _compile_for_args(self, *_: object) -> "Compiled":
        self.prepare()
        return self

    def get_call_template(self, args: Any, kws: Any) -> Any:
        self.prepare()
        return super().get_call_template(args, kws)


def _announce() -> None:
    if not Compiled.announced:
        Compiled.announced = True
        logger.warning("Compiling Ragward's kernels for this machine, once. It can take up to a minute.")


def _compiler(*, entry: bool, **options: object) -> Callable[[Function], Function]:
    # Without numba's runtime nothing is reference-counted, so passing an array costs nothing.
    options |= {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
    options |= {"no_cpython_wrapper": not entry}

    def decorate(function: Function) -> Function:
        if config.DISABLE_JIT:
            return function
        compiled = Compiled(function, locals={}, targetoptions=options)
        if entry:
            compiled._cache = CompiledCodeCache(function, on_miss=_announce)
            entry_points.append(compiled)
        return cast(Function, compiled)

    return decorate


def kernel(function: Function) -> Function:
    """Declares a function that Python calls, and that runs without the GIL."""
    return _compiler(entry=True, nogil=True)(function)


def brief_kernel(function: Function) -> Function:
    """Declares a kernel that keeps the GIL, because handing it over would cost more than the work."""
    return _compiler(entry=True)(function)


def helper(function: Function) -> Function:
    """Declares a function that only compiled code calls. A call from Python would crash."""
    return _compiler(entry=False)(function)


def inlined_helper(function: Function) -> Function:
    """Declares a helper that is copied into its callers, for one whose call costs as much as its work."""
    return _compiler(entry=False, forceinline=True)(function)


def generic_helper(function: Function) -> Function:
    """Declares a helper that is compiled for whatever types a kernel passes. Python calls it uncompiled."""
    return cast(Function, register_jitable(_nrt=False, error_model="numpy")(function))


def summing_helper(function: Function) -> Function:
    """Declares a helper that may reorder floating-point sums, so that they vectorise."""
    return _compiler(entry=False, fastmath={"reassoc", "contract"})(function)
