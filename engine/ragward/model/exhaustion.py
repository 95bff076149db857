"""Turns a lack of memory into `OutOfMemoryError`, at the edge of each public call."""

import errno
from collections.abc import Callable
from functools import wraps
from traceback import clear_frames
from typing import ParamSpec, TypeVar

from ragward.model.errors import OutOfMemoryError, RagError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def reporting_exhaustion(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wraps a public function, so that it raises `OutOfMemoryError`, with its name, when memory runs out."""

    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if exhaustion := as_exhaustion(error, function.__name__):
                raise exhaustion from error
            raise

    return call


def as_exhaustion(error: BaseException, action: str) -> OutOfMemoryError | None:
    """Returns the error to raise in place of one that a lack of memory caused, and None for any other.

    It looks through Ragward's own errors to their causes, since an inner layer may have blamed the embedder,
    the store or the input.
    """
    chain = [error]
    while isinstance(chain[-1], RagError) and (cause := chain[-1].__cause__) and cause not in chain:
        chain.append(cause)
    root = chain[-1]
    is_lack = isinstance(root, MemoryError) or (isinstance(root, OSError) and root.errno == errno.ENOMEM)
    if not is_lack or isinstance(error, OutOfMemoryError):
        return None
    for link in chain:  # whoever handles the error should not have to hold what filled the memory
        clear_frames(link.__traceback__)
    detail = f" ({root})" if str(root) else ""
    exhaustion = OutOfMemoryError(
        f"`{action}` ran out of memory{detail}. What was committed stays; "
        "give it less at a time, or give the process more memory"
    )
    exhaustion.report = getattr(error, "report", None)
    return exhaustion
