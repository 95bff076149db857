"""No row takes another's place or access, and no file is overwritten by mistake."""

from pathlib import Path

import pytest

import ragward as rw
from tests.cli.conftest import opened, write, write_rows


@pytest.mark.parametrize("change", ["none", "first table removed", "first table broken"])
def test_a_row_whose_id_belongs_to_another_table_fails(ragward, change):
    write("faq.csv", "id,content\n1,question\n2,answer\n")
    write("products.csv", "id,content\n1,kettle\n3,toaster\n")
    ragward("index faq.csv --principal hr")
    if change == "first table removed":
        Path("faq.csv").unlink()
    elif change == "first table broken":
        write("faq.csv", "")
    (failure,) = ragward.json("index products.csv --principal all", status=1)["failures"]
    assert (failure["id"], "faq.csv" in failure["error"]) == ("1", True)
    assert ragward.stored("principals") == {"1": ["hr"], "2": ["hr"], "3": ["all"]}
    assert ragward.found("question kettle", "--principal hr --principal all") == ["1"]


def test_a_row_replaces_no_file_and_no_document_from_a_program(ragward, folder):
    ragward("index docs")
    with opened() as rag:
        rag.index("default", [rw.Document("1", "from a program", principals=["hr"])])
    write_rows("t.jsonl", {"id": "1"}, {"id": f"{folder}/docs/travel.md"})
    assert len(ragward.json("index t.jsonl", status=1)["failures"]) == 2
    assert ragward.found("program receipts", f"--principal hr --principal {rw.TENANT}") == ["1", "travel.md"]


def test_a_row_of_format_1_belongs_to_the_table_in_its_version_and_loses_that_path(ragward, folder):
    with opened() as rag:
        version = f"0123456789abcdef@{folder}/faq.csv"
        rag.index("default", [rw.Document("1", "question", principals=[rw.TENANT], version=version)])
    write("faq.csv", "id,content\n1,question\n")
    write("products.csv", "id,content\n1,kettle\n")
    assert ragward("index products.csv").status == 1
    assert ragward.json("index faq.csv")["embedded"] == 0
    assert "/" not in ragward.stored("version")["1"]


def test_a_row_that_moves_to_a_table_outside_its_grant_keeps_its_access(ragward):
    write("docs/hr/t.csv", "id,content\n1,x\n2,y\n")
    ragward("index docs/hr --principal hr")
    write("docs/hr/t.csv", "id,content\n1,x\n")
    write("docs/t.csv", "id,content\n2,y\n3,z\n")
    for _ in range(2):
        ragward.json("index docs --principal staff --prune")
        assert [ragward.stored("principals")[id] for id in "123"] == [["hr"], ["hr"], ["staff"]]


@pytest.mark.parametrize("name", ["readers", "Leser", "x"])
def test_a_table_with_an_unknown_column_is_refused_until_its_access_is_stated(ragward, name):
    write("t.csv", f"id,body,{name}\n1,words,hr\n")
    assert name in ragward.json("index t.csv --content-column body", status=1)["failures"][0]["error"]
    assert ragward.stored("id") == {}
    ragward(f"index t.csv --content-column body --principals-column {name}")
    assert ragward.stored("principals") == {"1": ["hr"]}


@pytest.mark.parametrize("path", ["rows", "rows/t.csv"])
def test_the_nightly_grant_does_not_replace_a_column_that_was_renamed(ragward, path):
    write("rows/t.csv", "id,content,principals\n1,x,hr\n")
    ragward(f"index {path} --principal staff")
    write("rows/t.csv", "id,content,readers\n1,x,hr\n2,y,hr\n")
    assert ragward(f"index {path} --principal staff").status == 1
    assert ragward.stored("principals") == {"1": ["hr"]}


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("between", [0, 2])
def test_an_inch_mark_does_not_merge_rows(ragward, delimiter, between):
    rows = [
        "id|content|principals",
        '1|"Salary bands|hr',
        *["2|secret|hr"] * between,
        '3|Monitor 27"|all',
        "4|ok|all",
    ]
    write("t.tsv", "\n".join(rows).replace("|", delimiter))
    (failure,) = ragward.json("index t.tsv", status=1)["failures"]
    assert ("line 2" in failure["error"], f"line {3 + between}" in failure["error"]) == (True, True)
    assert ragward.stored("principals") == {"4": ["all"]}


@pytest.mark.parametrize("delimiter", "\t,;")
def test_a_quoted_cell_may_still_span_lines(ragward, delimiter):
    text = 'Dear all, hello\nThe 27"" one, please'
    write("t.tsv", f'id|content|principals\n1|"{text}"|hr\n'.replace("|", delimiter))
    assert ragward.json("index t.tsv")["indexed"] == 1


@pytest.mark.parametrize("name", ["sequence", "Version", "access_sequence"])
def test_control_columns_count_only_by_flag(ragward, name):
    for content, number in (("old", 2), ("new", 2), ("newer", 1)):
        write("t.csv", f"id,content,{name}\n1,{content},{number}\n")
        status, _, err = ragward("index t.csv")
        assert (status, name in err, ragward.found(content)) == (0, True, ["1"])
    write("t.csv", f"id,content,principals,{name}\n2,x,hr,7\n")
    ragward(f"index t.csv --{name.lower().replace('_', '-')}-column {name}")
    assert str(ragward.stored(name.lower())["2"]) == "7"


def test_an_export_inside_the_folder_is_skipped(ragward):
    ragward("index docs")
    ragward("export docs/backup.parquet")
    Path("docs/travel.md").unlink()
    status, _, err = ragward("index docs --prune")
    assert (status, "Skipping 1 export" in err, list(ragward.stored("id"))) == (0, True, ["leave.txt"])
    assert "ragward import" in ragward("index docs/backup.parquet").err


@pytest.mark.parametrize(
    "line",
    [
        "export acme.parquet",
        "export acme.parquet --tenant empty",
        "export docs/travel.md --tenant acme",
        "index docs --failures docs/travel.md",
        "index docs --failures acme.parquet",
        "index docs --failures rows.jsonl",
    ],
)
def test_a_good_file_is_not_overwritten(ragward, line):
    write("rows.jsonl", '{"path": "a", "id": "1", "content": "x"}\n')
    ragward("index docs")
    ragward("index docs --tenant acme")
    ragward("export acme.parquet --tenant acme")
    files = [Path(name) for name in ("acme.parquet", "docs/travel.md", "rows.jsonl")]
    before = [file.read_bytes() for file in files]
    assert ragward(line).status == 2
    assert [file.read_bytes() for file in files] == before


def test_an_export_replaces_the_tenants_own_unless_it_is_empty(ragward):
    ragward("index docs")
    assert [ragward("export kb.parquet").status for _ in range(2)] == [0, 0]
    ragward("erase --yes")
    assert [ragward(f"export kb.parquet {flag}").status for flag in ("", "--overwrite")] == [2, 0]


def test_another_tenants_export_takes_a_flag(ragward):
    ragward("index docs --tenant acme")
    ragward("export kb.parquet --tenant acme")
    for flag in ("", "--from-tenant globex"):
        assert ragward(f"import kb.parquet {flag}").status == 2
    assert ragward.stored("id") == {}
    assert ragward.json("import kb.parquet --from-tenant acme")["indexed"] == 2


def test_a_row_cannot_take_the_id_of_a_document_from_a_program(ragward):
    with opened() as rag:
        rag.index("default", [rw.Document(id="1", content="faq", version="v1", principals=["all"])])
    write("pay.csv", "id,content\n1,salary\n")
    assert ragward("index pay.csv --principal hr").status == 1
    assert (ragward.found("faq", "--principal all"), ragward.found("salary", "--principal all")) == (
        ["1"],
        [],
    )


@pytest.mark.parametrize("later_name", ["docs/pay.csv", "docs/renamed.csv"])
def test_a_nightly_run_that_lacks_the_principals_column_does_not_open_new_rows(ragward, later_name):
    write("docs/pay.csv", "id,content,readers\n1,salary,hr\n")
    ragward("index docs/pay.csv --principals-column readers")
    Path("docs/pay.csv").unlink()
    write(later_name, "id,content,readers\n1,salary,hr\n2,bonus,hr\n")
    ending = ragward("index docs --principal staff --prune")
    assert (ending.status, "--principals-column" in ending.err) == (1, True)
    assert ragward.found("salary bonus", "--principal staff") == []
