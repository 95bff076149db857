"""The commands, their flags and JSON keys, and the settings."""

from pathlib import Path

import pytest
import typer

from ragward.cli.app import app
from tests.cli.conftest import folder, ragward, write  # noqa: F401 (fixtures)

# Capitals are positional arguments, and `...` means that it may be repeated. `=` gives a default.
SCOPE = "--store --collection --tenant"
MODEL = (
    "--language --embedder --embedder-file --pooling --query-prefix --document-prefix --max-tokens --device"
)
SEARCH = "--principal... --where... --mode=hybrid"
COMMANDS = {
    "index": f"""PATH... {SCOPE} --json {MODEL} --principal... --meta... --clear-meta --prune --dry-run
        --include... --exclude... --failures --retry --id-column --content-column... --title-column
        --source-column --principals-column --principals-separator --meta-column... --encoding --ray""",
    "search": f"""QUERY {SCOPE} --json {SEARCH} --top-k --fusion=auto --min-similarity --exact
        --max-per-document --neighbours --reranker --embedder --context""",
    "ask": f"""QUESTION {SCOPE} --json {SEARCH} --filter-key... --base-url --model --provider-id=openai
        --no-api-key""",
    "mcp": f"{SCOPE} {SEARCH} --filter-key...",
    "serve": """--store --collection... --tenant --host=127.0.0.1 --port=8000 --workers=1 --dev --limit...
        --jwt-public-key... --jwks-url --jwt-audience=ragward --jwt-issuer --tenant-claim=tenant
        --principals-claim=principals --reranker""",
    "token": "--tenant --json --principal... --scope... --expires-in=3600 --jwt-audience=ragward --dev",
    "delete": f"ID... {SCOPE} --json --sequence",
    "list": f"{SCOPE} --json --where...",
    "info": f"{SCOPE} --json",
    "verify": f"{SCOPE} --json",
    "eval": f"""FOLDER {SCOPE} --json {MODEL} --mode... --run --worst --fail-below --split=test --max-queries
        --top-k=10 --fusion=auto --reranker""",
    "export": f"FILE {SCOPE} --json",
    "import": f"FILE {SCOPE} --json",
    "reindex": f"TARGET {SCOPE} --json {MODEL}",
    "compact": f"{SCOPE} --json",
    "erase": f"{SCOPE} --json --yes",
    "warmup": f"{SCOPE} --json --embedder",
}
REQUIRED_FLAGS = {"--base-url", "--model"}
VARIABLES = {
    "ask": {"--base-url": "CHAT_URL", "--model": "CHAT_MODEL", "--provider-id": "CHAT_PROVIDER"},
    "serve": {
        f"--{name.lower().replace('_', '-')}": name
        for name in (
            *("HOST", "WORKERS", "LIMIT", "JWKS_URL", "JWT_PUBLIC_KEY", "JWT_AUDIENCE", "JWT_ISSUER"),
            *("TENANT_CLAIM", "PRINCIPALS_CLAIM"),
        )
    },
}
SETTINGS = """store collection tenant encoding embedder embedder_file pooling query_prefix document_prefix
    max_tokens device embedder_url embedder_dimensions language region environment vault_url vault_mount
    vault_prefix lexical tantivy_folder max_chunk_characters chunk_overlap_characters embedding_batch_size
    default_top_k max_top_k max_candidates max_context_characters context_notice max_query_characters
    max_document_bytes max_principals max_metadata_characters"""

REPORT = "indexed unchanged stale chunks embedded reused failures"
JSON_KEYS = {  # run in this order; tests/tools/test_commands.py has those of `ask`
    "index docs": f"{REPORT} pruned",
    "index docs --dry-run": "add update prune unchanged failures",
    "search receipts": "hits context truncated timings",
    "list": "collections documents",
    "info": "versions simd store store_exists tenant collections",
    "verify": "segments records damage",
    "export out.parquet": "documents",
    "import out.parquet --collection imported": REPORT,
    "reindex copy": REPORT,
    "delete docs/travel.md": "deleted",
    "compact": "compacted",
    "erase --yes": "erased",
    "warmup": "kernels embedder",
    "token --dev": "token expires",
}


def parameters_of(command):
    return typer.main.get_command(app).commands[command].params


def flags_of(command):
    return {flag: each for each in parameters_of(command) for flag in each.opts if flag.startswith("-")}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_its_released_flags(command):
    flags = flags_of(command)
    for word in COMMANDS[command].split():
        if word.startswith("-"):
            name, _, default = word.removesuffix("...").partition("=")
            assert name in flags
            assert flags[name].multiple or not word.endswith("..."), name
            assert str(flags[name].default or "") == default, name
    assert {name for name, flag in flags.items() if flag.required} <= REQUIRED_FLAGS


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_its_released_arguments(command):
    released = [word.endswith("...") for word in COMMANDS[command].split() if word.isupper()]
    arguments = [each for each in parameters_of(command) if not each.opts[0].startswith("-")]
    assert [each.nargs == -1 for each in arguments[: len(released)]] == released
    assert not any(each.required for each in arguments[len(released) :])


@pytest.mark.parametrize("command", VARIABLES)
def test_flags_come_from_their_released_variables(command):
    flags = flags_of(command)
    assert {flag: flags[flag].envvar.removeprefix("RAGWARD_") for flag in VARIABLES[command]} == VARIABLES[
        command
    ]


@pytest.mark.parametrize("name", SETTINGS.split())
def test_a_setting_is_read_from_the_file_and_from_its_variable(name, ragward, monkeypatch):  # noqa: F811
    write("ragward.toml", f"{name} = []")
    assert ragward("info").err.startswith(f"error: {name} in ragward.toml ")
    monkeypatch.setenv(f"RAGWARD_{name.upper()}", "x" * 100_000)
    assert ragward("info").err.startswith(f"error: RAGWARD_{name.upper()} ")


def test_the_default_store_collection_and_tenant(ragward):  # noqa: F811
    assert ragward("index docs").status == 0
    assert Path(".ragward").is_dir()
    assert ragward.found("receipts", "--store .ragward --collection default --tenant default") == [
        "travel.md"
    ]


def test_each_command_prints_its_released_json_keys(ragward):  # noqa: F811
    for line, keys in JSON_KEYS.items():
        assert set(keys.split()) <= ragward.json(line).keys(), line


def test_eval_prints_its_released_json_keys(ragward):  # noqa: F811
    sample = Path(__file__).parents[2] / "datasets/sample/evaluation"
    scores = ragward.json("eval --worst 1 --max-queries 2", str(sample))
    assert {"hybrid", "vector", "lexical"} <= scores.keys()
    assert {"ndcg@10", "recall@10", "mrr", "median_ms", "p95_ms", "worst"} <= scores["hybrid"].keys()
