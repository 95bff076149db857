"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ragward.model.errors import InvalidInputError


class MissingExtraError(InvalidInputError, ImportError):
    """A feature needs packages that are not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Put it around the imports that an extra provides, so that their absence names the cure."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed; install Ragward with its {extra!r} extra, "
            f'for example `pip install ".[{extra}]"` in its source folder',
        ) from error
