"""Turns a missing optional dependency into an error that says what to install."""

import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from ragward.model.errors import InvalidInputError


class MissingExtraError(InvalidInputError, ImportError):
    """A feature needs packages that are not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Guards the imports that an extra provides, and raises `MissingExtraError` if one is absent.

    The error lists the extra's own packages, so its command works however Ragward was installed.
    """
    try:
        yield
    except ModuleNotFoundError as error:
        packages = shlex.join(_requirements(extra))
        advice = f": run `pip install {packages}`" if packages else ""
        raise MissingExtraError(
            f"{error.name} is not installed; it comes with Ragward's {extra!r} extra{advice}"
        ) from error


def _requirements(extra: str) -> list[str]:
    from importlib import metadata  # it is slow to import

    try:
        declared = [each.partition(";") for each in metadata.requires("ragward") or ()]
    except metadata.PackageNotFoundError:
        return []
    marker = re.compile(f"extra *== *[\"']{re.escape(extra)}[\"']")
    return [package.strip() for package, _, condition in declared if marker.search(condition)]
