"""Which scripts a text is written in, and which a model reads.

A script is the first word of its letters' Unicode names, in lower case: "latin", "cyrillic", "thai", "cjk".
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

LATIN = "latin"

# Fewer entries than this can only spell words letter by letter. Han needs an entry for each character.
_FEWEST_ENTRIES, _FEWEST_HAN_ENTRIES = 300, 2000
_LAST_LETTER = re.compile(r"([^\W\d_])[\W\d_]*$")


def letters_by_script(text: str) -> Counter[str]:
    letters = Counter[str]()
    for character, count in Counter(text).items():
        if script := _script_of(character):
            letters[script] += count
    return letters


def scripts_of_vocabulary(entries: Iterable[str]) -> frozenset[str]:
    """Latin, and the scripts that have enough of a tokenizer's entries to write words."""
    last_letters = (_LAST_LETTER.search(entry) for entry in entries if not entry.isascii())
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
