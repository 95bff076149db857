import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import ragward as rw
from ragward.kernels.jit import entry_points
from ragward.kernels.scan import chosen_scan
from ragward.text.analyzer import Analyzer
from ragward.text.highlighting import Highlighter
from tests.cli.conftest import FakeModel, write, write_rows

COMMAND = [sys.executable, "-m", "ragward.cli"]


def test_search_prints_hits_a_context_or_the_fields_of_the_result(ragward):
    ragward("index docs")
    result = ragward.json("search receipts --top-k 1")
    assert list(result) == [field.name for field in fields(rw.SearchResult)]
    assert list(result["hits"][0]) == [field.name for field in fields(rw.Hit)]
    assert ragward("search receipts --top-k 1 --context").out == result["context"] + "\n"
    heading, *lines = ragward("search receipts --top-k 1").out.splitlines()
    assert heading.startswith("1. travel.md, lines 1-3")
    assert lines == ["   Travel", "   # Travel", "", "   A claim needs receipts."]


def test_search_is_scoped_by_tenant_and_principals(ragward):
    ragward("index docs/travel.md")
    ragward("index docs/hr --principal hr")
    assert ragward.found("claim leave") == ["travel.md"]
    assert ragward.found("claim leave", "--principal hr") == ["leave.txt"]
    status, out, err = ragward("search claim --tenant other")
    assert (status, out, "No hits in tenant 'other'" in err) == (0, "", True)


@pytest.mark.parametrize(
    ("query", "text", "marked"),
    [
        ("running claim", "He runs; CLAIMS rerun.", ["runs", "CLAIMS"]),
        ("zazolc xk-42", "👩‍💻 Zażółć XK-42", ["Zażółć", "XK-42"]),
        ("invoice c++ nodejs", "C, C++, Node.js: cancelInvoice", ["C++", "Node.js", "Invoice"]),
        ("發票", "提交发票", ["发票"]),
        ("发票", "发现票据和发票", ["发票"]),
        ("票", "提交发票", ["票"]),
        ("发票 稅", "发现发票含税", ["发票", "税"]),
        ("*", "a * b", []),
    ],
)
def test_the_terms_that_match_are_highlighted(query, text, marked):
    assert [text[start:end] for start, end in Highlighter(Analyzer(), query).spans(text)] == marked


@pytest.mark.parametrize("terminal", [False, True])
def test_stored_text_is_never_markup_or_an_escape(ragward, monkeypatch, terminal):
    nasty = "[/bold] [red]x :smile: \x1b]0;owned\x07\x9b2J\rend"
    row = {
        "id": nasty,
        "content": f"word {nasty}",
        "title": nasty,
        "source": nasty,
        "metadata": {nasty: nasty},
    }
    write_rows("docs/a.jsonl", row)
    write(f"docs/{nasty.replace('/', '')}.md", b"\xff")
    if terminal:
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
    for line in ("index docs", "search word", "search word --context", "search word --json", "list"):
        _, out, err = ragward(line)
        shown = out + err
        assert "bold] [red]x :smile:" in shown
        assert not any(unsafe in shown for unsafe in ("\x1b]", "\x07", "\x9b", "\rend"))
    assert ("\x1b[1;33mword" in ragward("search word").out) == terminal


def test_delete_takes_an_id_before_a_path(ragward):
    write_rows("rows.jsonl", {"id": "docs/travel.md"})
    ragward("index docs rows.jsonl")
    assert ragward.json("delete docs/travel.md") == {"deleted": 1}
    assert ragward.found("row claim") == ["travel.md"]
    Path("docs/travel.md").unlink()
    assert ragward("delete ./docs/travel.md typo") == (
        0,
        "Deleted 1 document.\n",
        "There is no document 'typo'.\n",
    )


def test_a_collection_is_exported_imported_compacted_and_erased(ragward):
    ragward("index docs --principal hr")
    assert ragward.json("export kb.parquet") == {"documents": 2}
    there = "--store copy --tenant acme --collection kb"
    assert ragward.json(f"import kb.parquet --from-tenant default {there}")["reused"] == 2
    assert ragward.json(f"list {there}") == ragward.json("list") | {"collections": ["kb"]}
    assert ragward.json(f"search claim --principal hr {there}")["hits"]

    def on_disk(marker):
        return any(marker in path.read_bytes() for path in Path("copy").rglob("*") if path.is_file())

    assert on_disk(b"receipts")
    ragward(f"delete docs/travel.md {there}")
    assert ragward(f"compact {there}").status == 0
    assert not on_disk(b"receipts")
    assert (ragward(f"erase {there}").status, on_disk(b"Annual")) == (2, True)
    assert (ragward(f"erase --yes {there}").status, on_disk(b"Annual")) == (0, False)


def test_verify_names_what_is_damaged(ragward):
    ragward("index docs")
    assert ragward.json("verify")["damage"] == []
    (segment,) = (path for path in Path(".ragward").glob("*/*/*") if b"receipts" in path.read_bytes())
    segment.write_bytes(segment.read_bytes().replace(b"receipts", b"receiptz"))
    assert segment.name in ragward.json("verify", status=1)["damage"][0]
    status, out, err = ragward("search claim")
    assert (status, out, segment.name in err) == (1, "", True)


def test_info_and_warmup_need_no_store_and_make_none(ragward):
    info = ragward.json("info")
    assert (info["simd"], info["store_exists"], info["collections"]) == (chosen_scan().name, False, [])
    assert chosen_scan().name in ragward("info").out
    assert ragward.json("warmup --embedder org/e5") == {"kernels": len(entry_points), "embedder": "org/e5"}
    assert all(kernel.signatures for kernel in entry_points)
    assert not Path(".ragward").exists()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *[
            (line, "there is no store")
            for line in (
                "search x",
                "list",
                "verify",
                "export f",
                "delete x",
                "compact",
                "erase --yes",
                "reindex x",
            )
        ],
        ("index typo", "No such file"),
        ("index empty", "there is no file of"),
        ("index empty --prune", "there is no file of"),
        ("index docs --principal=", "must not be blank"),
        ("index docs --tenant=", "--tenant must not be blank"),
        ("index docs --meta k", "KEY=VALUE"),
        ("index docs --encoding rot13", "not a text encoding"),
        ("index docs --pooling max", "--pooling must be one of"),
        ("index docs --store postgresql://user:secret@/x", "give --tenant"),
        ("index docs --store postgresql://user:secret@/x --tenant a", "may not give `password`"),
        ("index docs --store :memory:", "name a folder"),
        ("import docs/travel.md", "cannot import"),
    ],
)
def test_bad_input_gets_one_line_and_creates_no_store(ragward, line, cause):
    Path("empty").mkdir()
    status, out, err = ragward(line, "--json")
    assert (status, out, err.count("\n"), "secret" in err) == (2, "", 1, False)
    assert cause in err
    assert sorted(path.name for path in Path().iterdir()) == ["docs", "empty"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--collection typo", "this tenant has 'default'"),
        ("--top-k 0", "top_k"),
        ("--top-k x", "--top-k"),
        ("--mode fuzzy", "hybrid, vector, lexical"),
        ("--nonsense", "No such option"),
    ],
)
def test_a_bad_search_is_never_an_empty_result(ragward, flags, cause):
    ragward("index docs")
    status, out, err = ragward(f"search claim {flags}")
    assert (status, out) == (2, "")
    assert cause in err


def test_a_failing_model_is_a_failure(ragward, monkeypatch):
    monkeypatch.setattr(FakeModel, "embed", lambda *_: 1 / 0)
    status, out, err = ragward("index docs")
    assert (status, out, err.count("\n"), "the embedder failed" in err) == (1, "", 1, True)


def test_a_flag_beats_a_variable_which_beats_the_file(ragward, monkeypatch):
    write("ragward.toml", '\ufefftenant = "file"\nstore = "kb"\ndefault_top_k = 1\nembedder = "org/e5"')
    assert ragward.json("info")["tenant"] == "file"
    ragward("index docs")
    assert Path("kb").is_dir()
    assert len(ragward.json("search claim")["hits"]) == 1
    monkeypatch.setenv("RAGWARD_DEFAULT_TOP_K", "2")
    monkeypatch.setenv("RAGWARD_EMBEDDER", "org/next")
    assert len(ragward.json("search claim")["hits"]) == 2
    monkeypatch.setenv("RAGWARD_TENANT", "variable")
    assert [ragward.json(line)["tenant"] for line in ("info", "info --tenant flag")] == ["variable", "flag"]
    monkeypatch.setenv("RAGWARD_TENANT", "")
    assert ragward("info") == (2, "", "error: RAGWARD_TENANT must not be blank\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('tennant = "a"', "did you mean tenant?"),
        ("[options]\nmax_top_k = 5", "top level"),
        ("tenant = 7", "tenant in ragward.toml must be a string"),
        ('max_top_k = "5"', "must be an integer"),
        ("max_chunk_characters = 10", "must be below"),
        ("tenant = ", "cannot read ragward.toml"),
    ],
)
def test_a_bad_settings_file_is_refused(ragward, text, cause):
    write("ragward.toml", text)
    status, _, err = ragward("info")
    assert status == 2
    assert cause in err


def test_help_loads_nothing_heavy():
    script = "import sys, ragward.cli as c; c.main(['index', '--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "--prune" in words
    assert not {"numba", "onnxruntime", "numpy", "pyarrow"} & set(words.split())


def test_the_default_model_answers_from_a_real_process():
    def run(*arguments, **how):
        return subprocess.run([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, **how)

    assert run("index", "docs").returncode == 0
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}
    found = run("search", "how long is my holiday", "--mode", "vector", stdout=subprocess.PIPE, env=narrow)
    assert found.stdout.startswith("1. hr/leave.txt, line 1")

    reader, writer = os.pipe()
    os.close(reader)
    cut = run("list", stdout=writer)
    os.close(writer)
    assert (cut.returncode, cut.stderr) == (1, "")


def test_a_command_that_runs_out_of_memory_says_so(ragward, monkeypatch):
    monkeypatch.setattr("tomllib.loads", lambda _: bytearray(2**60))
    write("ragward.toml", "")
    ending = ragward("info")
    assert (ending.status, ending.err.partition(".")[0]) == (1, "error: `ragward info` ran out of memory")
