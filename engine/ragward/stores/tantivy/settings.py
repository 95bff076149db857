"""What `connect` takes as `lexical`."""

import os
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Tantivy:
    """`lexical="tantivy"` is `Tantivy()`. The fields are the arguments of `TantivyStore`, which checks them.

    With no `folder`, `connect` chooses one that suits the store.
    """

    folder: str | os.PathLike[str] | None = None
    phrases: bool = False
    language: str | None = None
