"""Writes the tables that the analyzer reads, with their licences: `python scripts/word_tables.py`.

The tables are committed, so that terms do not depend on what is installed. If `han_variants.txt` changes,
stored terms change with it: raise the analyzer's version, and migrate the stores.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import babel
import opencc
from babel.localedata import locale_identifiers

from ragward.text.folding import TABLES

OPENCC = Path(opencc.__file__).parent / "clib"
DICTIONARIES = ("STCharacters", "TSCharacters", "TWVariants", "HKVariants")


def opencc_entries() -> Iterator[list[str]]:
    """Yields each character of OpenCC's dictionaries, followed by those that it can be converted to."""
    with tempfile.TemporaryDirectory() as folder:
        for name in DICTIONARIES:
            source, text = OPENCC / f"share/opencc/{name}.ocd2", Path(folder, name)
            command = [OPENCC / "bin/opencc_dict", "-i", source, "-o", text, "-f", "ocd2", "-t", "text"]
            subprocess.run(command, check=True)
            yield from (line.split() for line in text.read_text("utf-8").splitlines())


def han_variants() -> list[str]:
    """Returns the groups of characters that conversions connect, since one alone can be ambiguous."""
    group_of: dict[str, frozenset[str]] = {}
    for entry in opencc_entries():
        if all(len(each) == 1 for each in entry):
            group = frozenset(entry).union(*(group_of.get(each, ()) for each in entry))
            group_of |= dict.fromkeys(group, group)
    return sorted({"".join(sorted(group)) for group in group_of.values() if len(group) > 1})


def languages() -> list[str]:
    """Returns the one-word English names of the languages that CLDR has a locale for.

    A name of two letters is left out, as it reads like the code of another language.
    """
    english = babel.Locale("en").languages
    names = {english.get(locale.partition("_")[0], "").lower() for locale in locale_identifiers()}
    return sorted(name for name in names if name.isascii() and name.isalpha() and len(name) > 2)


def write(name: str, credit: str, lines: list[str]) -> None:
    (TABLES / name).write_text("\n".join([f"# {credit}", *lines, ""]), "utf-8")


def main() -> None:
    package = distribution("OpenCC")
    authors = "Carbo Kuo and contributors"
    credit = f"Regrouped from the dictionaries of OpenCC {package.version}, by {authors}. See LICENSE.opencc."
    write("han_variants.txt", credit, han_variants())
    (TABLES / "LICENSE.opencc").write_text(package.read_text("licenses/LICENSE") or "", "utf-8")

    write("languages.txt", f"From CLDR {babel.core.get_cldr_version()}. See LICENSE.unicode.", languages())
    licence = Path(babel.__file__).parent / "locale-data/LICENSE.unicode"
    (TABLES / "LICENSE.unicode").write_bytes(licence.read_bytes())


if __name__ == "__main__":
    main()
