"""Writes the Unicode table that the text kernels read: `python scripts/character_table.py`.

The table is committed, so that chunks and terms do not depend on the Python that runs. Regenerating it
with a newer `regex` changes them only for newly assigned characters.
"""

import numpy as np
import regex

from ragward.kernels import characters as c

# Where patterns of one group overlap, the last wins.
GRAPHEME_CLASSES = {
    c.PICTOGRAPH: r"\p{Extended_Pictographic}",
    c.CONSONANT: r"\p{InCB=Consonant}",
    c.CONTROL: r"[\p{GCB=Control}\r\n]",
    c.EXTEND: r"\p{GCB=Extend}",
    c.JOINER: r"\p{GCB=ZWJ}",
    c.SPACING_MARK: r"\p{GCB=SpacingMark}",
    c.PREPEND: r"\p{GCB=Prepend}",
    c.REGIONAL: r"\p{GCB=Regional_Indicator}",
    c.JAMO_L: r"\p{GCB=L}",
    c.JAMO_V: r"\p{GCB=V}",
    c.JAMO_T: r"\p{GCB=T}",
    c.SYLLABLE_LV: r"\p{GCB=LV}",
    c.SYLLABLE_LVT: r"\p{GCB=LVT}",
}
UNSPACED_SCRIPTS = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Bopomofo}\p{Hangul}\p{Yi}\p{Tibetan}\p{Line_Break=SA}"
    r"\u30fc\uff70\u3006"
)
WORD_CLASSES = {
    c.LETTER: r"\p{L}",
    c.DIGIT: r"\p{N}",
    c.UNSPACED: rf"[[\p{{L}}\p{{Nl}}\u2e80-\u2fd5]&&[{UNSPACED_SCRIPTS}]]",
    c.MARK: r"[\p{M}\u00ad\u200c\u200d\u2060\uff9e\uff9f]",
}
FLAGS = {
    c.BLANK: r"[\p{White_Space}\x1c-\x1f]",
    c.FULL_STOP: r"\p{Sentence_Terminal}",
    c.CLOSER: r"""[\p{Pe}\p{Pf}"']""",
    c.PAUSE: r"[，、；：\u0f0b]",
    c.LINKER: r"\p{InCB=Linker}",
    c.CONJUNCT_EXTEND: r"\p{InCB=Extend}",
    c.UNSTABLE: r"[\p{NFC_QC=No}\p{NFC_QC=Maybe}\P{ccc=0}]",
    c.UPPER: r"\p{Lu}",
    c.LOWER: r"\p{Ll}",
}


def main() -> None:
    everything = "".join(map(chr, range(c.CODE_POINTS)))
    table = np.zeros(c.CODE_POINTS, np.uint16)
    for group in (GRAPHEME_CLASSES, WORD_CLASSES, *({flag: pattern} for flag, pattern in FLAGS.items())):
        values = np.zeros_like(table)
        for value, pattern in group.items():
            for run in regex.finditer(f"{pattern}+", everything, regex.VERSION1):
                values[run.start() : run.end()] = value
        table |= values
    starts = np.flatnonzero(np.diff(table, prepend=-1))
    runs = np.stack([np.diff(starts, append=c.CODE_POINTS), table[starts]])
    np.save(c.TABLE_PATH, runs.astype("<u4"))


if __name__ == "__main__":
    main()
