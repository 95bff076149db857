"""Which scripts a text is written in, and which a model reads.

A script is the first word of its letters' Unicode names, in lower case: "latin", "cyrillic", "thai", "cjk".
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache
from typing import Any

from ragward.kernels.arrays import Bytes

LATIN = "latin"

# Fewer entries than this can only spell words letter by letter. Han needs an entry for each character.
_FEWEST_ENTRIES, _FEWEST_HAN_ENTRIES = 300, 2000
_SAMPLES, _SAMPLE_BYTES = 32, 128
_LAST_LETTER = re.compile(r"([^\W\d_])[\W\d_]*$")


def letters_by_script(text: str) -> Counter[str]:
    letters = Counter[str]()
    for character, count in Counter(text).items():
        if script := _script_of(character):
            letters[script] += count
    return letters


def sample_letters(text: Bytes) -> Counter[str]:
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
    """Latin, and the scripts that have enough entries in a `tokenizers.Tokenizer` to write words."""
    entries = [entry for entry in tokenizer.get_vocab() if not entry.isascii()]
    if tokenizer.decoder:  # an entry may stand for bytes
        entries = [tokenizer.decoder.decode([entry]) for entry in entries]
    last_letters = map(_LAST_LETTER.search, entries)
    counts = letters_by_script("".join(letter[1] for letter in last_letters if letter))
    return frozenset({LATIN}).union(
        script
        for script, count in counts.items()
        if count >= (_FEWEST_HAN_ENTRIES if script == "cjk" else _FEWEST_ENTRIES)
    )


@lru_cache(maxsize=2**14)
def _script_of(character: str) -> str | None:
    """None for all but letters. Variants such as wide or bold letters count as their plain forms."""
    plain = unicodedata.normalize("NFKD", character)[0]
    if unicodedata.category(plain) not in ("Ll", "Lu", "Lo"):
        return None
    return unicodedata.name(plain, "unnamed").split()[0].lower()
