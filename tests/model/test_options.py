from dataclasses import FrozenInstanceError

import pytest

from ragward.model.errors import InvalidInputError
from ragward.model.options import Options
from ragward.model.packing import frame


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_chunk_characters", 0),
        ("max_chunk_characters", 2**31),
        ("max_chunk_characters", 1200.0),
        ("max_chunk_characters", "1200"),
        ("chunk_overlap_characters", -1),
        ("chunk_overlap_characters", 1200),
        ("embedding_batch_size", True),
        ("default_top_k", 51),
        ("max_query_characters", None),
        ("context_notice", None),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, value):
    with pytest.raises(InvalidInputError, match=name):
        Options(**{name: value})


def test_the_context_budget_must_hold_the_escaped_notice():
    needed = len("".join(frame("&&&")))
    assert Options(context_notice="&&&", max_context_characters=needed).max_context_characters == needed
    with pytest.raises(InvalidInputError, match=f"at least {needed}"):
        Options(context_notice="&&&", max_context_characters=needed - 1)


def test_options_are_frozen_and_keyword_only():
    with pytest.raises(FrozenInstanceError):
        Options().max_top_k = 1
    with pytest.raises(TypeError):
        Options(1200)
