"""Lets kernels read their arguments by field.

Fields are declared once, in a `NamedTuple` class whose annotations are kernel types. Such a class is used in
one of two ways:

- As it is, to group a kernel's arguments. Each array in it must be read-only or writable exactly as declared,
  because numba converts nothing inside a tuple. `read_only` makes an array match.
- Under `@struct`, as the layout of an array's elements. A kernel gets a struct by reference, however many
  fields it has, and may assign to the fields of one in a writable array.
"""

from typing import Annotated, Any, TypeVar, get_args, get_origin

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

Fields = TypeVar("Fields", bound=type)
Element = TypeVar("Element", bound=np.generic)

_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
_layouts: dict[type, np.dtype[Any]] = {}
_dtypes: dict[type, np.dtype[Any]] = {}  # the same, but plain Python can read their fields as attributes


def struct(fields: Fields) -> Fields:
    """Declares a struct. Its fields are numbers or other structs, and are laid out as in a C struct."""
    if hidden := [name for name in fields.__annotations__ if hasattr(np.record, name)]:
        raise TypeError(
            f"rename the fields {hidden}: in plain Python, NumPy's own attributes would hide them"
        )
    named = [(name, _field_dtype(hint)) for name, hint in fields.__annotations__.items()]
    _layouts[fields] = np.dtype(named, align=True)
    _dtypes[fields] = np.dtype((np.record, _layouts[fields]))
    return fields


def _field_dtype(hint: Any) -> np.dtype[Any]:
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return _layouts[hint] if hint in _layouts else np.dtype(hint)


def dtype_of(fields: type) -> np.dtype[Any]:
    """Returns the dtype of an array of these structs."""
    return _dtypes[fields]


def array_of(fields: type, dimensions: int = 1, *, writable: bool = False) -> Any:
    """Returns the numba type of an array of these structs, for use in `Annotated`."""
    return types.Array(numba_type(fields), dimensions, "C", readonly=not writable)


def numba_type(hint: Any) -> Any:
    """Translates the annotation of a kernel's parameter."""
    if get_origin(hint) is Annotated:
        return hint.__metadata__[0]
    if hint in _dtypes:
        return numba.from_dtype(_dtypes[hint])
    if hint in _SCALARS:
        return _SCALARS[hint]
    return types.BaseTuple.from_types(list(map(numba_type, hint.__annotations__.values())), hint)


def read_only(array: NDArray[Element]) -> NDArray[Element]:
    """Returns a read-only view of an array."""
    view = array.view()
    view.setflags(write=False)
    return view
