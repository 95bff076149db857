"""Facts about the Unicode table on which the kernels' fast paths rely."""

import numpy as np

from ragward.kernels import characters as c


def having(flag, stop=c.CODE_POINTS):
    return "".join(map(chr, np.flatnonzero(c.character_table()[:stop] & flag)))


def test_blanks_are_those_of_python():
    assert having(c.BLANK) == "".join(filter(str.isspace, map(chr, range(c.CODE_POINTS))))


def test_the_range_that_scans_skip_holds_only_plain_characters():
    assert not (c.character_table()[0x4000:0xA000] & (0xFFFF ^ c.WORD_CLASS)).any()


def test_ascii_has_the_classes_that_scans_assume():
    assert having(c.FULL_STOP, 128) == "!.?"
    assert having(c.UPPER, 128) == "".join(filter(str.isupper, map(chr, range(128))))
    assert having(c.PAUSE | c.UNSTABLE, 128) == ""
    assert having(c.WORD_CLASS, 128) == "".join(filter(str.isalnum, map(chr, range(128))))
