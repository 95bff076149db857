"""Finds which scripts a text is written in, and which scripts a model knows.

A script is the first word of its letters' Unicode names, in lower case: "latin", "cyrillic", "thai", "cjk".
Latin letters beyond ASCII are "accented": an English model strips or lacks them, with the words they spell.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

LATIN, ACCENTED = "latin", "accented"

# Fewer entries than this can only spell words letter by letter. Han needs an entry for each character.
_FEWEST_ENTRIES, _FEWEST_HAN_ENTRIES = 300, 2000
_SAMPLES, _SAMPLE_BYTES = 32, 128
_WORD = re.compile(r"\w+")


def letters_by_script(text: str) -> Counter[str]:
    letters = Counter[str]()
    for character, count in Counter(text).items():
        if script := _script_of(character):
            letters[script] += count
    return letters


def coverage(text: str, scripts: Collection[str]) -> float:
    """Returns the share of the text that is in words written wholly in these scripts or in Latin."""
    known = {None, LATIN, *scripts}
    unknown = {character for character in set(text) if _script_of(character) not in known}
    if not unknown or not (words := _WORD.findall(text)):
        return 1.0
    return sum(map(len, filter(unknown.isdisjoint, words))) / sum(map(len, words))


def sample_letters(text: NDArray[np.uint8]) -> Counter[str]:
    """Estimates `letters_by_script` of UTF-8 text of any size, from windows spread over it."""
    stride = max(len(text) // _SAMPLES, _SAMPLE_BYTES)
    sample = b" ".join(text[at : at + _SAMPLE_BYTES].tobytes() for at in range(0, len(text), stride))
    letters = (
        Counter({LATIN: len(sample)})
        if sample.isascii()
        else letters_by_script(sample.decode(errors="ignore"))
    )
    return Counter({script: count * stride // _SAMPLE_BYTES for script, count in letters.items()})


def scripts_of_vocabulary(tokenizer: Any) -> frozenset[str]:
    """Returns Latin, and each script that has enough entries in a `tokenizers.Tokenizer` to write words."""
    entries = [entry for entry in tokenizer.get_vocab() if not entry.isascii()]
    if tokenizer.decoder:  # an entry may stand for bytes
        entries = [tokenizer.decoder.decode([entry]) for entry in entries]
    counts = Counter(script for entry in entries for script in set(map(_script_of, entry)) if script)
    return frozenset({LATIN}).union(
        script
        for script, count in counts.items()
        if count >= (_FEWEST_HAN_ENTRIES if script == "cjk" else _FEWEST_ENTRIES)
    )


@lru_cache(maxsize=2**14)
def _script_of(character: str) -> str | None:
    """Returns a letter's script, or None for any other character. Wide or bold letters count as plain."""
    plain = unicodedata.normalize("NFKC", character)[0]
    if unicodedata.category(plain) not in ("Ll", "Lu", "Lo"):
        return None
    script = unicodedata.name(plain, "unnamed").split()[0].lower()
    return ACCENTED if script == LATIN and not plain.isascii() else script
