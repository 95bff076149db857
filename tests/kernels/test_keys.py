import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ragward.kernels.hashing import find_keys
from ragward.stores.embedded.segment.keys import key_directory

halves = st.integers(-2, 2) | st.integers(-(2**63), 2**63 - 1)
keys = st.lists(st.tuples(halves, st.integers(0, 2)), max_size=80)


@given(keys, keys, st.integers(0, 80))
def test_joining_directories_finds_what_a_set_finds(stored, others, shared):
    wanted = others + stored[:shared]
    matches = np.empty((len(wanted), 2), np.int64)
    directories = (key_directory(np.array(each, np.int64).reshape(-1, 2)) for each in (stored, wanted))
    found = matches[: find_keys(*directories, matches)].tolist()
    assert sorted((position, stored[at]) for position, at in found) == [
        (position, key) for position, key in enumerate(wanted) if key in stored
    ]
