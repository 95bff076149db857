"""Builds labelled sets in many languages from Debian's translated manuals, for `benches.quality`."""

import argparse
import html
import json
import re
from collections.abc import Iterator
from pathlib import Path

FEWEST, MOST, CHARACTERS = 70, 150, 450
_HEADING = re.compile(r'<h[1-4] class="title">(.*?)</h[1-4]>', re.DOTALL)
_PARAGRAPH = re.compile(r'(?:<p>|<div\s+class="para">)(.*?)</(?:p|div)>', re.DOTALL)

Pairs = list[tuple[str, str]]
"""Each a query and its one document."""


def plain(markup: str) -> str:
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())


def sections(folder: Path) -> dict[str, list[str]]:
    """The paragraphs of each section, by its heading without the number."""
    found = {}
    for page in sorted(folder.glob("*.html")):
        _, *parts = _HEADING.split(page.read_text("utf-8"))
        for heading, body in zip(parts[::2], parts[1::2], strict=True):
            found[re.sub(r"^[\dA-B.]+\. ", "", plain(heading))] = list(map(plain, _PARAGRAPH.findall(body)))
    return found


def openings(folder: Path) -> Pairs:
    """A heading must find the start of its section."""
    pairs = [(heading, " ".join(texts)[:CHARACTERS]) for heading, texts in sections(folder).items()]
    return [pair for pair in pairs if len(pair[1]) > CHARACTERS // 3]


def sequels(folder: Path) -> Pairs:
    """A long query: a section's first paragraph must find its second."""
    pairs = [(texts[0], texts[1]) for texts in sections(folder).values() if len(texts) > 1]
    return [pair for pair in pairs if min(map(len, pair)) > CHARACTERS // 3]


def editions(name: str, english: Path, others: list[Path]) -> Iterator[tuple[str, Pairs]]:
    """A translation's sections that were left in English are dropped."""
    yield f"{name}-en", (originals := openings(english))
    headings, starts = {pair[0] for pair in originals}, {pair[1][:40] for pair in originals}
    for folder in others:
        pairs = [pair for pair in openings(folder) if pair[0] not in headings and pair[1][:40] not in starts]
        yield f"{name}-{folder.name.lower()}", pairs


def write_set(folder: Path, pairs: Pairs) -> None:
    pairs = pairs[:: max(len(pairs) // MOST, 1)][:MOST]
    folder.mkdir(parents=True, exist_ok=True)
    for name, side in (("queries", 0), ("corpus", 1)):
        rows = [json.dumps({"_id": str(number), "text": pair[side]}) for number, pair in enumerate(pairs)]
        (folder / f"{name}.jsonl").write_text("\n".join(rows))
    (folder / "qrels.tsv").write_text("".join(f"{number}\t{number}\t1\n" for number in range(len(pairs))))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.manuals", description=__doc__)
    parser.add_argument("doc", type=Path, help="/usr/share/doc, with debian-handbook and debian-faq*")
    parser.add_argument("out", type=Path, help="gets a BEIR folder for each set")
    arguments = parser.parse_args()
    handbook, faq = arguments.doc / "debian-handbook/html", arguments.doc / "debian/FAQ"
    if not (handbook.is_dir() and faq.is_dir()):
        parser.error(f"{handbook} or {faq} is missing")
    for name, pairs in (
        *editions("handbook", handbook / "en-US", sorted(handbook.iterdir())),
        *editions("faq", faq, sorted(filter(Path.is_dir, faq.iterdir()))),
        ("paragraphs-en", sequels(handbook / "en-US")),
    ):
        if len(pairs) >= FEWEST:
            write_set(arguments.out / name, pairs)


if __name__ == "__main__":
    main()
