"""Headings, fences, tables, terms and blobs, as they show in chunks."""

import base64
import random
import re
import textwrap
import time

import pytest

import ragward as rw
from ragward.kernels.outline import FROM, TO
from ragward.text.chunking import split
from ragward.text.column import from_strings
from ragward.text.placing import Outline
from ragward.text.structure import Structure

PROSE = "The service keeps its settings in one folder and reads them at start. "
CODE = base64.b64encode(random.Random(0).randbytes(3000)).decode()
PATH = "QuarterlyRevenueReport2024/NorthAmericaOperations/CustomerSuccessDepartment/" * 3
LENGTHS = range(8, 18)  # of the text before a block, which moves the limit across it


def texts_of(text):
    return rw.chunk([text])["text"].to_pylist()


def placed(text, size=1200, name=""):
    content = from_strings([text])
    chunks, blocks = split(content, size, size // 10, [name])
    structures = Outline(content, blocks, from_strings([""]), None, None).structures(chunks).to_pylist()
    spans = chunks[:, 3:5].tolist()
    return [
        (text[start:end], Structure.decode(each))
        for (start, end), each in zip(spans, structures, strict=True)
    ]


def sections(text, name=""):
    return [" > ".join(structure.section) for _, structure in placed(text, name=name)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n\n# A\n\nx\n\n### B\n\nx\n\n## C\nx\n\n# D\n\nx", ["", "A", "A > B", "A > C", "D"]),
        ("# A\nx\n# B\nx", ["A", "B"]),
        ("# Intro\n\ntext\n\n# Install\nrun it\n\n# Usage\nuse it", ["Intro", "Install", "Usage"]),
        ("# A\n\nx\n# B\nx", ["A", "B"]),
        ("# A\n\nx\n\n## B\n\nx\n\n# C\nx", ["A", "A > B", "C"]),
        ("# A\n\nx\n\n-----\nSome text\n\n## B\n\nx\ny\n-----\nmore", ["A", "A > B"]),
        ("# A\n\nx\n\n-----\nSome text\n\n# B\n\nx\ny\n-----\nmore", ["A", "B"]),
        ("x\n\n----\n## A\nx\ny\n----\n## B\nx", ["", "A", "B"]),
        ("# A\n## B\n\n### C\n\nx\n\n## 退款\n\nx", ["A > B > C", "A > 退款"]),
        ("## A ##\n\nx\n\n## C#\n\nx\n\n## [`b()`](b.md) {#b}\n\nx", ["A", "C#", "b()"]),
        ("A\n===\n\nx\n\nLonger\n---\nx\n\n### C\n\nx", ["A", "A > Longer", "A > Longer > C"]),
        ("# A\n\nx\n\nB\n---\n\nx", ["A", "A > B"]),
        (
            "===\n A\n===\n\nx\n\nB\n===\n\nx\n\nC\n~~~\n\nx\n\nD\n===\n\nx",
            ["A", "A > B", "A > B > C", "A > D"],
        ),
        ('A\n***\n\n.. _b:\n\nB\n"""\n\nx', ["A > B"]),
        ("= A\n\nx\n\n[[b]]\n== B\n\nx", ["", "B"]),
        ("## A\n\nx\n\n### Note\n\nx\n\n### B\n\nx", ["A", "A > B"]),
        ("## A\n\nx\n\n### Notes\n\nx\n\n## Tip\n\nx", ["A", "A > Notes", "Tip"]),
        ("## A\n\nx\n\n### Note\n\n#### B\n\nx", ["A", "A > Note > B"]),
    ],
)
def test_each_chunk_has_the_headings_above_it(text, expected):
    assert sections(text) == expected


@pytest.mark.parametrize(
    "lines",
    [
        "```sh\n\n# Stop it\n\n```",
        "~~~\nTitle\n=====\n~~~",
        "````\n```\n\n# Inner\n\n```\n````",
        "```\n\n# Never closed\n",
        "------------\n$ git pull\n------------",
        "label onto\n\n# Branch: refactor-button\nreset onto",
        "#hashtag and #1",
        "    # Indented",
        "---\n\nAfter a rule\n\n***",
        "# One comment\n# And another\nrun",
        "stop\n# Move the data\nmove",
        "# apt-get install tea",
        "# ------ >8 ------",
        "name    value\n-------------\na       1",
        "| a |\n|---|\n| 1 |",
    ],
)
def test_what_only_looks_like_a_heading_opens_no_section(lines):
    assert sections(f"## A\n\nSome text.\n\n{lines}\n\nMore text.") == ["A"]


@pytest.mark.parametrize("title", ["== A", "A\n---"])
@pytest.mark.parametrize(
    "lines", ["ls\n\n# List it\n\nls", "# ... hack ...\n$ git stash\n# ... go on ...", "# Only this"]
)
def test_a_listing_of_asciidoc_holds_no_heading(title, lines):
    listing = f"{'-' * 20}\n{lines}\n{'-' * 20}"
    assert sections(f"{title}\n\nLike this:\n+\n{listing}\n\nOr this:\n\n{listing}\n\nMore text.") == ["A"]


@pytest.mark.parametrize("marker", ["- ", "* ", "1. ", "12) ", "  - 1. "])
@pytest.mark.parametrize("mark", ["```", "~~~"])
def test_a_fence_may_open_on_a_list_item(marker, mark):
    item = f"{marker}{mark}sh\n" + textwrap.indent(f"ls\n\nls\n{mark}", " " * len(marker))
    text = f"# A\n\n{item}\n\n## B\n\n{mark}sh\nls\n\n# Comment\n\n{mark}\n\n## C\n\nx"
    assert sections(text) == ["A", "A > B", "A > C"]
    assert sections(f"# A\n\n{marker}{mark}sh\n      ls\n\n## B\n\nx") == ["A", "A > B"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.py", "C:\\B.YAML", "etc/a.conf", "a/Makefile", ".env", "https://a.example/b.sh?c=d.md"], [""]),
        (["a.md", "a.py/b.markdown", "https://a.example/b.md#c.py"], ["A", "B", "c"]),
        (["a.html", "https://a.example/b.php"], ["A"]),
        (["", "py", "a.txt", "a.py/b", "https://example.rs"], ["A", "B"]),
    ],
)
def test_a_name_tells_which_hashes_are_comments(names, expected):
    for name in names:
        assert sections("## A\n\nx\n\n# B\nx\n\n# c\n\nx", name) == expected


@pytest.mark.parametrize(
    "block",
    [
        *(f"Title\n{mark * 5}" for mark in "=-~^\"'*+#._`"),
        *("## A", "== A", "- ```\n  a\n  ```", " ~~~\na\n~~~", "a | b\nc | d\ne | f"),
        "+---+---+\n| a | b |\n+===+===+\n| c | d |\n+---+---+",
        "==  ==\na   b\n==  ==\nc   d\n==  ==",
    ],
)
def test_a_block_is_found_from_its_first_line_wherever_the_scan_meets_it(block):
    for start in range(3, 140):
        blocks = split(from_strings([f"{'x' * (start - 2)}\n\n{block}\n\n{PROSE * 2}"]), 1200, 0)[1]
        assert blocks[:, [FROM, TO]].tolist() == [[start, start + len(block)]]


def test_front_matter_is_no_heading():
    assert sections("---\ntitle: Tea\n---\n\nx") == [""]


def test_a_section_ends_with_its_document():
    content = from_strings(["# A\n\nx", "y", "## B\n\nz"])
    chunks, blocks = split(content, 100, 0)
    structures = Outline(content, blocks, from_strings([""] * 3), None, None).structures(chunks)
    assert [Structure.decode(each).section for each in structures.to_pylist()] == [("A",), (), ("B",)]


@pytest.mark.parametrize(
    "headings", ["## Refunds\n\n### Cards", "Refunds\n=======\n\n.. _c:\n\nCards\n-----"]
)
@pytest.mark.parametrize("body", [PROSE * 30, "word " * 400, "x" * 3000])
def test_no_chunk_ends_in_a_heading(headings, body):
    first, second, *_ = texts_of(f"{PROSE * 10}\n\n{headings}\n\n{body}")
    assert first == (PROSE * 10).strip()
    assert second.startswith(f"{headings}\n\n{body[:500]}")


@pytest.mark.parametrize("caption", ["Caution", "Important", "Note", "Tip", "Warning"])
def test_a_box_stays_with_the_text_around_it_and_its_caption_with_the_box(caption):
    text = f"## A\n\nBefore.\n\n### {caption}\n\nInside.\n\nAfter."
    assert texts_of(text) == [text]
    first, second, *_ = texts_of(f"{PROSE * 10}\n\n### {caption}\n\n{'word ' * 400}")
    assert first == (PROSE * 10).strip()
    assert second.startswith(f"### {caption}\n\nword")


@pytest.mark.parametrize(("mark", "indent"), [("```", ""), ("~~~", ""), ("```", "   "), ("------", "")])
@pytest.mark.parametrize("lines", [3, 25, 48])
def test_a_fenced_block_that_fits_is_not_cut(mark, indent, lines):
    block = textwrap.indent(f"{mark}\nrun\n" + "\n# Stop it.\nhalt\n" * lines + mark, indent).strip()
    for length in LENGTHS:
        title = "== Setup" if mark[0] == "-" else "# Setup"  # only AsciiDoc has listings between dashes
        chunks = texts_of(f"{title}\n\n{PROSE * length}\n\n{indent}{block}\n\n{PROSE * 8}")
        assert [chunk.count(mark) for chunk in chunks if "halt" in chunk] == [2]


@pytest.mark.parametrize(
    "term",
    ["--keep\n\n", "--keep::\n\t", "--keep\n    ", "--keep\n", "Keep\n: ", "-k\n--keep\n\n", "<keep>...\n\n"],
)
def test_no_chunk_ends_in_a_term(term):
    for length in range(5, 18):
        for chunk in texts_of(f"{term}{PROSE * length}\n\n" * 6):
            assert chunk.endswith("start.")


@pytest.mark.parametrize(
    "term",
    ["--keep\n\n", "-k\n--keep\n\n", "keep::\n\t", "``keep``\n    ", "keep_size (integer)\n\n", "<keep>\n\n"],
)
def test_an_entry_that_fits_is_not_cut_between_its_paragraphs(term):
    for paragraphs in range(2, 7):
        entry = term + "\n\n".join([PROSE.strip()] * paragraphs)
        chunks = texts_of("\n\n".join([entry] * 20))
        assert len(chunks) > 1
        assert all(chunk == "\n\n".join([entry] * chunk.count(term)) for chunk in chunks)


@pytest.mark.parametrize("between", ["\n\n", "\n", " \n"])
def test_a_chunk_ends_early_sooner_than_inside_a_paragraph(between):
    short, long = (PROSE * 6).strip(), (PROSE * 13).strip()
    assert texts_of(f"{short}{between}{long}")[0] == short


def test_a_cut_between_paragraphs_has_no_overlap_and_leaves_no_short_tail():
    paragraphs = [f"Step {number}. {PROSE * 2}Go on." for number in range(8)]
    for count in range(1, 9):
        text = "\n\n".join([*paragraphs, *paragraphs[:count]])
        chunks = texts_of(text)
        assert "\n\n".join(chunks) == text
        assert min(map(len, chunks)) > 300


@pytest.mark.parametrize(
    ("header", "below", "row"),
    [
        ("| City | Cap |", "|:--|--:|\n", "| Town{} | Ask first. Then pay. |\n"),
        ("City|Cap", "-|-\n", "Town{}|Ask first. Then pay.\n"),
        ("City | Cap", "", "Town{} | Ask first. Then pay.\n"),
        ("City | Cap", "\n", "Town{} | Ask first. Then pay.\n\n"),
        ("City | Cap", "Europe\n", "Town{} | Ask first. Then pay.\n"),
        ("| City | Cap |", "", "| Town{} | " + "Ask first. " * 70 + "Then pay. |\n"),
        ("+---+---+\n| City | Cap |", "+===+===+\n", "| Town{} | Ask.\n| | Then pay. |\n+---+---+\n"),
        ("====  ===\nCity  Cap", "====  ===\n", "Town{}  Ask first. Then pay.\n"),
    ],
)
def test_a_table_is_cut_between_rows_and_later_chunks_have_its_header(header, below, row):
    rows = "".join(map(row.format, range(120)))
    first, *later, last = placed(f"## Rates\n\n{header}\n{below}{rows}\n{PROSE * 30}")
    header = header.splitlines()[-1]
    assert "Town0" in first[0]
    assert first[1].table_header == last[1].table_header == ""
    later = [(text, structure) for text, structure in later if "Town" in text]
    assert len(later) > 1
    for text, structure in later:
        assert re.match(r"(\| )?Town", text)
        assert structure == Structure(f"Rates\n{header}", ("Rates",), header)
    assert sum(text.count("Town") for text, _ in [first, *later]) == 120


@pytest.mark.parametrize(
    "sentence",
    [PROSE, "Use a tool, e.g. a spade. ", "它在启动时从一个文件夹读取设置。", PROSE[:-2] * 3 + ". "],
)
def test_an_overlap_starts_at_a_sentence(sentence):
    rows = rw.chunk([sentence * 300]).to_pydict()
    assert all(text.startswith(sentence.strip()) for text in rows["text"])
    overlaps = [end > start for end, start in zip(rows["end"], rows["start"][1:], strict=False)]
    assert set(overlaps) == {len(sentence) < 120}


def wrapped(width, between="\n"):
    return between.join(textwrap.wrap(CODE, width))


@pytest.mark.parametrize(
    "blob",
    [
        CODE,
        f"data:image/png;base64,{CODE[:-2]}==)",
        CODE.replace("+", "-").replace("/", "_"),
        random.Random(0).randbytes(500).hex(),
        base64.b32encode(random.Random(0).randbytes(500)).decode(),
        base64.b64encode(PROSE.encode() * 9).decode(),
        base64.b64encode(bytes(300) + random.Random(0).randbytes(60)).decode(),
        wrapped(64),
        wrapped(76),
        wrapped(64, "\n    "),
        wrapped(64, "\\n"),
    ],
    ids=range(11),
)
def test_a_blob_is_in_no_chunk(blob):
    for spaces in range(0, 70, 9):
        assert texts_of(f"Before.{' ' * spaces}\n{blob}\nAfter.") == ["Before.", "After."]
    assert texts_of(blob) == []


@pytest.mark.parametrize("word", ["Password", "DATA", "Key1", "2024", "NorthAmericaOperations24"])
def test_a_word_below_a_wrapped_blob_is_kept(word):
    lines = "\n".join(textwrap.wrap(CODE[: 76 * 6], 76))
    assert texts_of(f"Key:\n{lines}\n{word}\nmore") == ["Key:", f"{word}\nmore"]


def test_a_padded_last_line_belongs_to_its_blob():
    assert texts_of(base64.encodebytes(random.Random(0).randbytes(57 * 6 + 1)).decode()) == []


@pytest.mark.parametrize(
    "text",
    [
        random.Random(0).randbytes(64).hex(),
        "\n".join(random.Random(seed).randbytes(32).hex() for seed in range(9)),
        "https://example.org/" + "/".join(f"Part-{number}_of-it" for number in range(30)),
        *(f"https://example.org/{path}" for path in (PATH, PATH.lower(), PATH.upper())),
        "https://example.org/" + "/".join(random.Random(seed).randbytes(32).hex() for seed in range(4)),
        "ACGT" * 100,
        "1234567890" * 40,
    ],
    ids=["digest", "digests", "address", "path", "lower", "upper", "path of digests", "bases", "digits"],
)
def test_what_someone_may_search_for_is_no_blob(text):
    assert texts_of(text) == [text]


@pytest.mark.parametrize(
    "unit",
    [
        "# a\n",
        "## a\n",
        "```a\n",
        "~~~~a\n",
        "a | b\n\nc\n",
        "|",
        "a\n===\n\n",
        "a:\n",
        "[[a]]\n",
        "- ```a\n",
        "- ~~~a\n",
        "aB3",
    ],
)
def test_repeated_markup_takes_linear_time(unit):
    text = unit * (2**20 // len(unit))
    texts_of(unit)
    started = time.process_time()
    texts_of(text)
    assert time.process_time() - started < 1  # quadratic time would be minutes
