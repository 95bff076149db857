"""Restricted text that left its path stays restricted wherever it turns up, and whatever ran meanwhile."""

import json
import os
import shutil
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import pytest

import ragward as rw
from ragward.factory import open_store
from ragward.files.fingerprints import Fingerprint
from ragward.model.context import CancellationToken
from ragward.model.identity import key_of
from ragward.stores.embedded.store import EmbeddedStore
from ragward.stores.protocol import NotesRequest, Scope
from tests.cli.conftest import FakeModel, move, update, write, write_notes
from tests.cli.returning import (
    ADVICE,
    CHINESE,
    HR,
    NIGHTLY,
    PAY,
    REVIEW,
    STAFF,
    STUB,
    TEMPLATE,
    access,
    grant,
    prune,
    refusal,
)


@pytest.fixture(autouse=True)
def _granted(ragward, folder):
    grant(ragward)


@pytest.mark.parametrize("table", ["docs/pay.csv", "docs/hr/pay.csv"])
@pytest.mark.parametrize("new", ["docs/t.csv", "docs/new/t.csv"])
def test_a_pruned_table_returns_with_its_grant(ragward, table, new):
    write(table, PAY)
    ragward.json("index docs/pay.csv --principal hr" if table == "docs/pay.csv" else NIGHTLY)
    prune(ragward, table)
    write(new, PAY + "4,Di earns 60\n")
    for _ in range(2):
        ragward.json(NIGHTLY)
        assert [access(ragward)[id] for id in "1234"] == [HR] * 4


def test_a_large_pruned_table_is_known_in_another_order(ragward):
    rows = [f"{number},pay {number}\n" for number in range(1500)]
    write("docs/hr/pay.csv", "".join(["id,content\n", *rows]))
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/pay.csv")
    write("docs/t.csv", "".join(["id,content\n", *reversed(rows[700:])]))
    ragward.json(NIGHTLY)
    assert access(ragward)["700"] == HR


def test_a_pruned_table_that_returns_without_its_column_of_readers_is_refused(ragward):
    write("docs/pay.csv", "id,content,readers\n1,Ann earns 90,hr\n")
    ragward("index docs/pay.csv --principals-column readers")
    prune(ragward, "docs/pay.csv")
    move("away", "docs/t.csv")
    refusal(ragward)
    ragward.json("index docs/t.csv --principals-column readers")
    assert access(ragward)["1"] == HR


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_restricted_table_that_returns_with_other_ids_is_refused(ragward, is_pruned):
    write("docs/hr/pay.csv", PAY)
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/pay.csv") if is_pruned else Path("docs/hr/pay.csv").unlink()
    write("docs/t.csv", PAY.replace("\n", "\nx").removesuffix("x"))
    refusal(ragward)
    assert ragward.found("earns", "--principal staff") == []


def test_pruned_rows_that_turn_up_in_a_wider_table_are_refused_until_it_is_named(ragward):
    write("docs/hr/pay.csv", PAY)
    write("docs/menu.csv", "id,content\n9,soup\n")
    ragward(NIGHTLY)
    write("docs/hr/pay.csv", "id,content\n1,Ann earns 90\n")
    assert ragward.json(NIGHTLY)["pruned"] == 2
    write("docs/menu.csv", "id,content\n9,soup\n2,Bob earns 80\n")
    refusal(ragward)
    assert "2" not in access(ragward)
    ragward.json("index docs/menu.csv --principal staff")
    ragward.json(NIGHTLY)
    assert access(ragward)["2"] == STAFF


def test_a_table_whose_name_and_ids_were_taken_stays_restricted(ragward):
    write("docs/hr/pay.csv", PAY)
    ragward(NIGHTLY)
    move("docs/hr/pay.csv", "last-year.csv")
    write("docs/hr/pay.csv", PAY.replace("0", "5"))
    ragward.json("index docs/hr")
    prune(ragward, "docs/hr/pay.csv")
    move("last-year.csv", "docs/t.csv")
    ragward.json(NIGHTLY)
    assert [access(ragward)[id] for id in "123"] == [HR] * 3


def test_another_table_may_take_the_ids_of_a_pruned_one(ragward):
    write("docs/hr/pay.csv", PAY)
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/pay.csv")
    write("docs/menu.csv", "id,content\n1,soup\n2,fish\n3,cake\n")
    ragward.json(NIGHTLY)
    assert access(ragward)["1"] == STAFF


@pytest.mark.parametrize("order", ["docs/hr docs/hr docs", "docs/old docs/hr"])
def test_a_file_whose_name_was_taken_stays_restricted_in_any_order_of_syncs(ragward, order):
    move("docs/hr/review.md", "docs/old/review.md")
    for number, root in enumerate(order.split()):
        write("docs/hr/review.md", f"draft {number}")
        ragward.json(f"index {root}")
    assert access(ragward)["docs/old/review.md"] == HR


def test_a_file_that_was_pruned_from_the_only_root_stays_restricted_in_a_new_one(ragward):
    ragward("index docs/hr --principal hr --collection only")
    move("docs/hr/review.md", "misc/review.md")
    ragward.json("index docs/hr --prune --collection only")
    ragward.json("index misc --collection only")
    assert ragward.stored("principals", "--collection only")["review.md"] == HR


def test_a_pruned_file_that_replaces_a_wider_one_is_refused(ragward):
    prune(ragward, "docs/hr/review.md")
    move("away", "docs/travel.md")
    refusal(ragward)
    assert ragward.found("bonus", "--principal staff") == []


def test_a_file_with_its_own_grant_may_go_back_to_an_earlier_text(ragward):
    update("docs/hr/review.md", principals=["boss"])
    for text in ("withdrawn", REVIEW):
        write("docs/hr/review.md", text)
        ragward.json(NIGHTLY)
    assert ragward.found("bonus", "--principal boss") == ["review.md"]


@pytest.mark.parametrize("text", [REVIEW, CHINESE], ids=["english", "chinese"])
@pytest.mark.parametrize("meanwhile", ["nothing", "pruned", "name taken", "name taken and synced"])
def test_a_file_that_is_moved_and_edited_is_refused_until_it_is_named(ragward, text, meanwhile):
    write("docs/hr/review.md", text)
    ragward(NIGHTLY)
    Path("docs/hr/review.md").unlink()
    if meanwhile.startswith("name taken"):
        write("docs/hr/review.md", "Bob's turn")
    if meanwhile in ("pruned", "name taken and synced"):
        ragward.json("index docs/hr --prune")
    write("docs/notes.md", f"# Notes\n\n{text.replace('spring', 'May')}\n\nSigned.")
    write("docs/news.md", "The canteen is closed until the board has met, and opens again in spring.")
    for _ in range(2):
        assert f"{Path.cwd()}/docs/hr" in refusal(ragward)
        assert (access(ragward).get("docs/notes.md"), access(ragward)["docs/news.md"]) == (None, STAFF)
    ragward.json("index docs/notes.md --principal staff")
    write("docs/notes.md", Path("docs/notes.md").read_text() + " Edited again.")
    ragward.json(NIGHTLY)
    assert access(ragward)["docs/notes.md"] == STAFF


def test_an_unrelated_file_may_have_the_name_of_a_deleted_one(ragward):
    Path("docs/hr/review.md").unlink()
    write("docs/p/review.md", "How to review a patch")
    assert ragward.json(NIGHTLY)["pruned"] == 1
    assert access(ragward)["docs/p/review.md"] == STAFF


def test_a_refused_file_does_not_stop_pruning_and_stays_refused(ragward):
    Path("docs/hr/review.md").unlink()
    write("docs/notes.md", REVIEW + " Signed.")
    assert ragward.json(NIGHTLY, status=1)["pruned"] == 1
    refusal(ragward)
    assert ragward.found("bonus", "--principal hr --principal staff") == []


def test_a_refused_table_keeps_its_rows_while_the_rest_is_pruned(ragward):
    write("docs/hr/pay.csv", PAY)
    write("docs/menu.csv", "id,content\n9,soup\n")
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/pay.csv")
    write("docs/menu.csv", PAY + "9,soup\n")
    Path("docs/travel.md").unlink()
    assert ragward.json(NIGHTLY, status=1)["pruned"] == 1
    assert [access(ragward).get(id) for id in ("9", "1", "docs/travel.md")] == [STAFF, None, None]


def leave_a_template(ragward, text, is_synced):
    """The contractors fill in their only file, and a new folder for staff starts from the same text."""
    write("docs/contractors/notes.md", text)
    ragward("index docs/contractors --principal contractors")
    write("docs/contractors/notes.md", text + "Paint the hall on Friday.")
    if is_synced:
        ragward.json(NIGHTLY)
    write("docs/merger/notes.md", text)
    write("docs/merger/offer.md", ADVICE)


@pytest.mark.parametrize("is_synced", [True, False])
@pytest.mark.parametrize("text", [STUB, TEMPLATE], ids=["stub", "template"])
def test_a_template_opens_neither_its_new_folder_nor_what_is_filled_in(ragward, text, is_synced):
    leave_a_template(ragward, text, is_synced)
    ragward(NIGHTLY)
    write("docs/merger/notes.md", text + "We settle on Monday.")
    for _ in range(2):
        ragward(NIGHTLY)
        assert ragward.found("settle", "--principal contractors") == []
    ragward.json("index docs/merger docs/merger/notes.md --principal staff")
    ragward.json(NIGHTLY)
    assert ragward.found("settle", "--principal staff") == ["notes.md", "offer.md"]


def test_a_returning_stub_is_refused_until_it_is_filled_in(ragward):
    leave_a_template(ragward, STUB, is_synced=True)
    refusal(ragward)
    assert [access(ragward).get(f"docs/merger/{name}.md") for name in ("notes", "offer")] == [None, STAFF]
    write("docs/merger/notes.md", "We settle on Monday.")
    ragward.json(NIGHTLY)
    assert access(ragward)["docs/merger/notes.md"] == STAFF


@pytest.mark.parametrize("then", ["nothing", "moved", "named", "updated"])
def test_an_edit_of_a_returned_file_is_refused_unless_its_access_was_stated(ragward, then):
    prune(ragward, "docs/hr/review.md")
    move("away", path := "docs/a.md")
    ragward.json(NIGHTLY)
    if then == "moved":
        move(path, path := "docs/b.md")
    elif then == "updated":
        update(path, principals=HR)
    ragward.json(f"index {path} --principal hr" if then == "named" else NIGHTLY)
    write(path, REVIEW + " Signed.")
    is_stated = then in ("named", "updated")
    ragward.json(NIGHTLY, status=0 if is_stated else 1)
    assert (access(ragward)[path], bool(ragward.found("signed", "--principal hr"))) == (HR, is_stated)


def test_one_returning_row_does_not_grant_a_new_table(ragward):
    write("docs/hr/plan.csv", "id,content\n1,TODO\n")
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/plan.csv")
    write("docs/offers.csv", "id,content\n1,TODO\n2,We offer 90\n")
    refusal(ragward)
    assert "2" not in access(ragward)


@pytest.mark.parametrize(("edit", "expected"), [("", ["legal"]), (" Edited.", None)])
def test_files_that_return_to_one_new_folder_each_keep_their_own_access(ragward, edit, expected):
    write("docs/legal/advice.md", ADVICE)
    write("docs/legal/other.md", "stays")
    ragward("index docs/legal --principal legal")
    Path("docs/legal/advice.md").unlink()
    prune(ragward, "docs/hr/review.md")
    for name, text in {"a": REVIEW, "b": ADVICE + edit, "c": "new"}.items():
        write(f"docs/archive/{name}.md", text)
    ragward.json(NIGHTLY, status=1 if edit else 0)
    assert [access(ragward).get(f"docs/archive/{name}.md") for name in "abc"] == [HR, expected, STAFF]


@pytest.mark.parametrize(
    ("readers", "status"),
    [("staff guests", 0), ("staff guests hr", 0), ("ragward:tenant", 0), ("guests", 1), ("staff", 1)],
)
@pytest.mark.parametrize("lexical", [True, False])
def test_a_template_raises_no_doubt_if_all_new_readers_have_it(
    ragward, monkeypatch, readers, status, lexical
):
    monkeypatch.setattr(EmbeddedStore, "lexical", lexical)
    for number in range(60):
        write(f"docs/a/{number}.md", f"ordinary note number {number}")
    write("docs/templates/minutes.md", TEMPLATE)
    ragward("index docs/templates", *(f"--principal={name}" for name in readers.split()))
    write("docs/hr/minutes.md", TEMPLATE + "Ann was discussed.")
    ragward(nightly := f"{NIGHTLY} --principal guests")
    Path("docs/hr/minutes.md").unlink()
    assert ragward.json(nightly)["pruned"] == 1
    write("docs/a/blue.md", TEMPLATE + "We chose blue.")
    write("docs/a/red.md", TEMPLATE + "We chose red.")
    assert len(ragward.json(nightly, status=status)["failures"]) == 2 * status


def test_an_edited_text_is_known_among_many_that_share_its_words(ragward):
    for number in range(40):
        write(f"docs/hr/old/{number}.md", f"{ADVICE} {number}")
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/old")
    write("docs/notes.md", ADVICE + " Signed.")
    refusal(ragward)


def test_files_that_share_a_footer_are_not_all_compared_with_each_other(ragward, monkeypatch):
    def fill(folder):
        for number in range(200):
            words = " ".join(f"{folder[-1]}{number}x{word}" for word in range(150))
            write(f"{folder}/{number}.md", f"{words} {ADVICE} {REVIEW}")

    fill("docs/hr/a")
    ragward(NIGHTLY)
    prune(ragward, "docs/hr/a")
    fill("docs/b")
    compared, compare = [], Fingerprint.is_mostly_in
    monkeypatch.setattr(Fingerprint, "is_mostly_in", lambda *both: compared.append(1) or compare(*both))
    ragward(NIGHTLY)
    assert 0 < len(compared) < 200 * 200 / 2


def stored_notes():
    with closing(open_store(".ragward", None, None)) as store, rw.context("default") as context:
        return store.notes(NotesRequest(Scope(context, store.collection("default"), CancellationToken())))


def test_open_content_leaves_no_notes(ragward):
    notes = []
    for night in range(3):
        write("pub/t.csv", PAY.replace("0", str(night)))
        write("pub/today.md", f"night {night}")
        write(f"pub/{night}.md", f"log {night}")
        Path(f"pub/{night - 1}.md").unlink(missing_ok=True)
        ragward.json("index pub --prune")
        notes.append(stored_notes())
    assert notes[0] == notes[2]


def test_the_notes_of_what_left_are_bounded_and_a_busy_file_ousts_no_other(ragward):
    prune(ragward, "docs/hr/review.md")
    note = key_of(str(Path("docs/hr/review.md").resolve()))[0]
    paths = (Path(f"docs/hr/{number}.md").resolve() for number in count())
    busy, *others = islice((path for path in paths if key_of(str(path))[0] == note), 61)
    for path in others:
        write(path, path.name)
    for night in range(8):
        write(busy, f"night {night}")
        ragward.json(NIGHTLY)
        for path in others:
            path.unlink(missing_ok=True)
    assert len(json.loads(stored_notes()[key_of(f"departures {note}")])) == 64
    move("away", "docs/back.md")
    ragward.json(NIGHTLY)
    assert access(ragward)["docs/back.md"] == HR


def test_a_file_that_is_moved_and_edited_within_its_grant_is_indexed(ragward):
    move("docs/hr/review.md", "docs/hr/2025/review.md")
    write("docs/hr/2025/review.md", REVIEW + " Signed.")
    ragward.json(NIGHTLY)
    assert access(ragward)["docs/hr/2025/review.md"] == HR


def test_what_left_is_known_after_an_interrupted_run(ragward, monkeypatch):
    embed = FakeModel.embed

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    move("docs/hr/review.md", "docs/old.md")
    write("docs/hr/review.md", "Bob's turn")
    monkeypatch.setattr(FakeModel, "embed", interrupt)
    assert ragward("index docs/hr").status
    monkeypatch.setattr(FakeModel, "embed", embed)
    ragward.json(NIGHTLY)
    assert access(ragward)["docs/old.md"] == HR


def test_words_that_the_new_readers_already_have_raise_no_doubt(ragward):
    form = "This form is the property of the company, and must be returned to the front desk by Friday."
    write("docs/form.md", form)
    write("docs/hr/form.md", form)
    write("docs/hr/ann.md", f"{form} Ann")
    ragward(NIGHTLY)
    write("docs/hr/form.md", "filled in")
    prune(ragward, "docs/hr/ann.md")
    write("docs/blank.md", form)
    write("docs/bob.md", f"{form} Bob")
    ragward.json(NIGHTLY)
    assert access(ragward)["docs/blank.md"] == access(ragward)["docs/bob.md"] == STAFF


def test_a_copy_is_published_also_after_its_original_was_edited(ragward):
    write("docs/hr/review.md", REVIEW + " Approved.")
    ragward(NIGHTLY)
    shutil.copy("docs/hr/review.md", "docs/review.md")
    ragward.json(NIGHTLY)
    assert (access(ragward)["docs/review.md"], access(ragward)["docs/hr/review.md"]) == (STAFF, HR)


@pytest.mark.parametrize(
    ("link", "line"),
    [("docs/x.md", NIGHTLY), ("docs/travel.md", NIGHTLY), ("pub/x.md", "index pub --principal all")],
)
def test_a_hard_link_to_a_restricted_file_is_refused_until_it_is_named(ragward, link, line):
    write(link, "")
    Path(link).unlink()
    os.link("docs/hr/review.md", link)
    assert "hard link" in refusal(ragward, line)
    assert ragward.found("bonus", "--principal staff --principal all") == []
    ragward.json(f"index {link} --principal staff")
    write("docs/hr/review.md", "edited in place")
    ragward.json(NIGHTLY)
    assert (access(ragward)[link], access(ragward)["docs/hr/review.md"]) == (STAFF, HR)


def test_of_two_new_hard_links_only_the_one_in_the_restricted_folder_is_indexed(ragward):
    write("docs/hr/new.md", "new")
    os.link("docs/hr/new.md", "docs/new.md")
    os.link("docs/hr/review.md", "docs/hr/same.md")
    refusal(ragward)
    assert [access(ragward).get(f"docs/{name}.md") for name in ("new", "hr/new", "hr/same")] == [None, HR, HR]


def test_a_malformed_note_of_what_left_is_reported(ragward):
    write_notes({key_of("departures 7"): '{"0": [1, [7, 7]]}'})
    ending = ragward(NIGHTLY)
    assert (ending.status, "malformed" in ending.err) == (1, True)
