"""A sync gives no grant on the strength of a little shared content, and ordinary nights stay quiet."""

import shutil
from pathlib import Path

import pytest

from tests.cli.conftest import move, write
from tests.cli.returning import ADVICE, HR, NIGHTLY, REVIEW, STAFF, STUB, TEMPLATE, access, grant, refusal


@pytest.fixture(autouse=True)
def _granted(ragward, folder):
    grant(ragward)


def prose(topic, sentences=12):
    return " ".join(
        f"One of the {topic}{n} items is, as well as {topic}{n}x, {topic}{n}y." for n in range(sentences)
    )


def table(path, shared, own):
    rows = [f"{n},pay {n}" for n in range(shared)] + [f"x{n},offer {n}" for n in range(own)]
    write(path, "\n".join(["id,content", *rows]))


@pytest.mark.parametrize("meanwhile", ["nothing", "pruned", "a similar file takes its name"])
def test_a_file_that_is_renamed_and_mostly_rewritten_is_refused(ragward, meanwhile):
    write("docs/hr/case.md", f"{prose('old')} {ADVICE}")
    ragward(NIGHTLY)
    Path("docs/hr/case.md").unlink()
    if meanwhile == "pruned":
        ragward.json(NIGHTLY)
    elif meanwhile != "nothing":
        write("docs/hr/case.md", prose("old"))
    write("docs/summary.md", f"{ADVICE} {prose('new')}")
    for _ in range(2):
        assert f"{Path.cwd()}/docs/hr" in refusal(ragward)
        assert ragward.found("settle", "--principal staff") == []


@pytest.mark.parametrize("footer_stays_in", ["docs/hr", "docs"])
def test_deletions_here_and_unrelated_files_there_raise_no_doubt(ragward, footer_stays_in):
    write(f"{footer_stays_in}/stays.md", f"{prose('stays')} {ADVICE}")
    for night in range(3):
        Path(f"docs/hr/{night - 1}.md").unlink(missing_ok=True)
        write(f"docs/hr/{night}.md", f"{prose(f'hr{night}')} {ADVICE}")
        write(f"docs/news/{night}.md", f"{prose(f'news{night}')} {ADVICE}")
        assert ragward.json(NIGHTLY)["failures"] == []
    assert access(ragward)["docs/news/2.md"] == STAFF


@pytest.mark.parametrize("is_pruned", [False, True])
@pytest.mark.parametrize(("before", "shared", "own"), [(3, 3, 9), (40, 3, 2), (400, 40, 400)])
def test_a_table_that_shares_a_few_rows_with_a_departed_one_is_refused(
    ragward, is_pruned, before, shared, own
):
    table("docs/contractors/pay.csv", before, 0)
    write("docs/contractors/stays.md", "stays")
    ragward("index docs/contractors --principal contractors")
    Path("docs/contractors/pay.csv").unlink()
    if is_pruned:
        ragward.json(NIGHTLY)
    table("docs/offers.csv", shared, own)
    assert "docs/contractors" in refusal(ragward)
    assert ragward.found("offer", "--principal contractors") == []
    ragward.json("index docs/offers.csv --principal staff")
    assert access(ragward)["x0"] == STAFF


def test_a_table_that_shares_a_few_rows_takes_a_grant_that_adds_no_reader(ragward):
    table("docs/hr/pay.csv", 3, 0)
    ragward.json(nightly := f"{NIGHTLY} --principal hr")
    Path("docs/hr/pay.csv").unlink()
    table("docs/offers.csv", 3, 9)
    ragward.json(nightly)
    assert access(ragward)["0"] == access(ragward)["x0"] == HR


@pytest.mark.parametrize(
    ("text", "others", "offer_comes"),
    [(STUB, 0, "at once"), (STUB, 0, "later"), (TEMPLATE, 0, "at once"), (TEMPLATE, 2, "later")],
    ids=["stub", "stub alone", "template", "template alone"],
)
def test_a_deleted_folder_gives_no_grant_to_a_new_one_for_a_stub(ragward, text, others, offer_comes):
    write("docs/contractors/notes.md", text)
    for number in range(others):
        write(f"docs/contractors/{number}.md", f"job {number}")
    ragward("index docs/contractors --principal contractors")
    shutil.rmtree("docs/contractors")
    write("docs/merger/notes.md", text)
    if offer_comes == "later":
        ragward(NIGHTLY)
    write("docs/merger/offer.md", ADVICE)
    assert f"{Path.cwd()}/docs/contractors" in refusal(ragward)
    write("docs/merger/notes.md", text + "We settle on Monday.")
    ragward.json(NIGHTLY, status=1)
    assert ragward.found("settle", "--principal contractors") == []
    ragward.json("index docs/merger docs/merger/notes.md --principal staff")
    assert ragward.found("settle", "--principal staff") == ["notes.md", "offer.md"]


def test_a_stub_that_leaves_a_granted_folder_is_refused_once_it_is_filled_in(ragward):
    write("docs/hr/notes.md", STUB)
    ragward(NIGHTLY)
    move("docs/hr/notes.md", "docs/notes.md")
    ragward.json(NIGHTLY)
    write("docs/notes.md", REVIEW + " We settle.")
    refusal(ragward)
    assert ragward.found("settle", "--principal hr") == []
