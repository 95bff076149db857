"""Counts a model's tokens, and cuts a text to a number of them."""

from collections.abc import Callable, Sequence

Count = Callable[[list[str]], Sequence[int]]
"""How many tokens the model would see for each text, special tokens included."""

BATCH_TEXTS = 1024


def count_all(texts: list[str], count: Count) -> list[int]:
    return [n for at in range(0, len(texts), BATCH_TEXTS) for n in count(texts[at : at + BATCH_TEXTS])]


def cut_to_tokens(text: str, limit: int, count: Count) -> str:
    """Returns the text if it fits, or else a long prefix that does, which ends at a word if it can."""
    return text if count([text])[0] <= limit else fitting_prefix(text, limit, count)


def fitting_prefix(text: str, limit: int, count: Count) -> str:
    fits, over = 0, len(text)
    while over - fits > 1:
        middle = (fits + over) // 2
        fits, over = (middle, over) if count([text[:middle]])[0] <= limit else (fits, middle)
    words = text[: text.rfind(" ", 0, fits + 1) + 1].rstrip()
    return words if 2 * len(words) > fits and count([words])[0] <= limit else text[:fits]
