"""The passage benchmark's labels and scores, on made-up text."""

import pytest

from benches.passages.manuals import MANUALS
from benches.passages.questions import HALVES, Span, read_off_topic, read_questions, resolve
from benches.passages.scoring import Outcome, judge, score

TEXT = "## Cats\n\nFeed them ``twice``\n  a day. Never give milk.\n\n## Dogs\n\nFeed them once a day."


@pytest.mark.parametrize(
    ("label", "answer"),
    [
        ("them twice a day", "them ``twice``\n  a day"),
        ("cats … a day", "Cats\n\nFeed them ``twice``\n  a day"),
        ("Dogs > Feed them", "Feed them"),
        ("Dogs > Feed … day", "Feed them once a day"),
    ],
)
def test_a_label_names_a_span_whatever_the_markup(label, answer):
    start = TEXT.rindex(answer)
    assert resolve("pets", label, TEXT) == Span("pets", start, start + len(answer))


@pytest.mark.parametrize(
    ("label", "complaint"),
    [("Feed them", "has 2 places"), ("Birds", "has 0 places"), ("Dogs … milk", "lacks the rest")],
)
def test_a_label_that_names_no_single_span_is_refused(label, complaint):
    with pytest.raises(ValueError, match=complaint):
        resolve("pets", label, TEXT)


def test_only_a_hit_that_overlaps_an_answer_counts():
    answers = [Span("a", 100, 120), Span("c", 0, 10)]
    misses = [Span("a", 0, 100), Span("a", 120, 200), Span("b", 100, 120)]
    assert judge(misses, answers) == Outcome(None, [100, 80, 20])
    assert judge([*misses, Span("a", 119, 130), Span("a", 100, 120)], answers).rank == 4
    assert judge([*misses, *misses, Span("c", 2, 4)], answers) == Outcome(7, [100, 80, 20, 100, 80])


def test_scores_count_a_miss_as_nothing():
    outcomes = [Outcome(1, [10, 20]), Outcome(5, [60]), Outcome(6, [30]), Outcome(None, [])]
    assert score(outcomes) == pytest.approx((1 / 4, 2 / 4, (1 + 1 / 5 + 1 / 6) / 4, 30))


def test_each_half_has_an_equal_share_of_every_manual():
    for lines in HALVES.values():
        manuals = [question.labels[0][0].split("/")[0] for question in read_questions()[lines]]
        assert manuals == [manual for manual in MANUALS for _ in range(15)]
        assert len(set(read_off_topic()[lines])) == 30


def test_langchains_pieces_are_placed_in_the_text():
    pytest.importorskip("langchain_text_splitters")
    from benches.passages.peer import locate, split
    from ragward.testing import FakeEmbedder

    text = TEXT + "\n\n## Mice\n\nFeed them once a day.\n\n## Mice\n\nLet them run."
    headings, bodies = zip(*split(text, "Pets", FakeEmbedder()), strict=True)
    assert headings == ("Pets > Cats\n", "Pets > Dogs\n", "Pets > Mice\n")
    assert list(locate(bodies, "pets", text)) == [
        Span("pets", text.index("Feed"), text.index("\n\n## Dogs")),
        Span("pets", text.index("Feed them once"), len(TEXT)),
        Span("pets", text.rindex("Feed"), len(text)),
    ]
