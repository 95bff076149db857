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
    found = np.full(len(wanted), -1)
    directories = (key_directory(np.array(each, np.int64).reshape(-1, 2)) for each in (stored, wanted))
    assert find_keys(*directories, found) == sum(key in stored for key in wanted)
    assert [stored[at] if at >= 0 else None for at in found] == [k if k in stored else None for k in wanted]
