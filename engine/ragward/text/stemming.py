"""The languages that a collection can have, and their stemmers.

The collection's language picks the Snowball stemmer. Cyrillic, Greek and Arabic words, which a stemmer of
another script would leave alone, get the stemmer of that script's most used language. In a language that
has no stemmer, no word is stemmed.
"""

import re
import threading
from functools import cache
from itertools import compress, count
from operator import ne

import Stemmer

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.text.folding import fold_accents, fold_forms, read_table

# A script's letters, and the Snowball languages that are written in it, the default first.
_SCRIPTS = {"а-џ": ("russian", "serbian"), "ά-ώ": ("greek",), "\u0621-\u064a": ("arabic", "persian")}
_OTHER_NAMES = ("bengali", "mandarin", "tagalog")  # CLDR says bangla, chinese and filipino
# Links that a joined spelling leaves out. A dot stays between digits, so that 3.14 is not 314.
_DASHES, _DOTS = b"-_", re.compile(rb"\.(?:(?![0-9])|(?<![0-9]\.))")
_REST_OF_ADDRESS = re.compile(rb"@.*")


def check_language(language: object) -> None:
    """Refuses what is not a language's name, since a misspelt one would silently turn stemming off."""
    if not isinstance(language, str) or language not in _languages():
        raise InvalidInputError(
            f"language must be a language's English name in lower case, or none, not {show(language)}; "
            f"these have a stemmer: {', '.join(Stemmer.algorithms())}"
        )


@cache
def _languages() -> frozenset[str]:
    return frozenset(["none", *_OTHER_NAMES, *Stemmer.algorithms(), *read_table("languages.txt")])


class WordStemmer(threading.local):
    """Folds and stems words. Each thread has its own, because Snowball's stemmers keep state."""

    def __init__(self, language: str) -> None:
        self._is_turkish = language == "turkish"
        self._stemmer = Stemmer.Stemmer(language, 0) if language in Stemmer.algorithms() else None
        self._others = [
            (re.compile(f"[{letters}].*"), Stemmer.Stemmer(languages[0], 0).stemWord)
            for letters, languages in _SCRIPTS.items()
            if language not in languages
        ]

    def stems(self, lines: bytes) -> tuple[bytes, bytes]:
        """Returns the lines with each word stemmed as it is written, and as if typed without accents.

        Neither result has accents. They differ where the stemmer knows an ending only by its accents.
        """
        if self._is_turkish:
            lines = lines.replace(b"I", "ı".encode())
        written = lines.lower() if lines.isascii() else fold_forms(lines.decode()).encode()
        stems, plain = _unaccented(self._stem(written)), _unaccented(written)
        if plain == written:
            return stems, stems
        # Few words have accents, so only those are stemmed again.
        words, plain_stems = plain.split(b"\n"), stems.split(b"\n")
        changed = list(compress(count(), map(ne, words, written.split(b"\n"))))
        again = _unaccented(self._stem(b"\n".join(words[at] for at in changed)))
        for at, stem in zip(changed, again.split(b"\n"), strict=True):
            plain_stems[at] = stem
        return stems, b"\n".join(plain_stems)

    def _stem(self, lines: bytes) -> bytes:
        """Joins and stems the word on each line. An e-mail address stays as it is."""
        joined = _DOTS.sub(b"", lines.translate(None, _DASHES))
        if self._stemmer is None:
            stems = joined.split(b"\n")
        else:
            stems = self._stemmer.stemWords(self._stem_other_scripts(joined).split(b"\n"))
        line = start = 0
        for address in _REST_OF_ADDRESS.finditer(lines):
            line += lines.count(b"\n", start, address.start())
            start = lines.rfind(b"\n", 0, address.start()) + 1
            stems[line] = lines[start : address.end()]
        return b"\n".join(stems)

    def _stem_other_scripts(self, lines: bytes) -> bytes:
        """Stems each word from its first letter of such a script on."""
        if lines.isascii():
            return lines
        text = lines.decode()
        for words, stem in self._others:
            text = words.sub(lambda word: stem(word[0]) or word[0], text)  # noqa: B023 (called at once)
        return text.encode()


def _unaccented(lines: bytes) -> bytes:
    return lines if lines.isascii() else fold_accents(lines.decode()).encode()
