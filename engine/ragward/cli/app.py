"""Gathers the commands, and turns every way of ending into one message and an exit status."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any

import typer

import ragward
from ragward.cli import (
    administering,
    assistants,
    bulk,
    evaluating,
    everyday,
    searching,
    serving,
    upgrading,
    upkeep,
)
from ragward.cli.output import notices_on_stderr, tell
from ragward.model.errors import CollectionNotFoundError, EmbedderMismatchError, InvalidInputError, RagError
from ragward.model.exhaustion import as_exhaustion

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_ALLOCATIONS_BETWEEN_COLLECTIONS = 500_000

app = typer.Typer(
    help="Index documents, and search them within a tenant and its access rules.",
    epilog="Settings also come from RAGWARD_* variables, then from ./ragward.toml.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("index")(everyday.index)
app.command("search")(searching.search)
app.command("explain")(searching.explain)
app.command("facets")(everyday.facets)
app.command("ask")(assistants.ask)
app.command("mcp")(assistants.mcp)
app.command("serve")(serving.serve)
app.command("token")(serving.token)
app.command("update")(everyday.update)
app.command("delete")(everyday.delete)
app.command("patch")(bulk.patch)
app.command("rename-principal")(bulk.rename_principal)
app.command("delete-where")(bulk.delete_where)
app.command("list")(everyday.list_)
app.command("info")(upkeep.info)
app.command("verify")(upkeep.verify)
app.command("eval")(evaluating.eval_)
app.command("export")(upkeep.export)
app.command("import")(upkeep.import_)
app.command("reindex")(upkeep.reindex)
app.command("compact")(upkeep.compact)
app.command("erase")(upkeep.erase)
app.command("tenants")(administering.tenants)
app.command("usage")(administering.usage)
app.command("erase-tenant")(administering.erase_tenant)
app.command("drop")(administering.drop)
app.command("alias")(administering.alias)
app.command("aliases")(administering.aliases)
app.command("backup")(administering.backup)
app.command("upgrade")(upgrading.upgrade)
app.command("warmup")(upkeep.warmup)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"ragward {ragward.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Declares the options that come before a command."""


@cache
def _command() -> Any:
    """Builds the parser once for a process, since that takes longer than most commands do."""
    return typer.main.get_command(app)


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # we own the process, and garbage collection would only scan the imported modules
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    status = 0
    try:
        with notices_on_stderr():
            _command().main(arguments, "ragward")
    except SystemExit as exit:  # how Typer ends, also after a usage error, a broken pipe or Ctrl-C
        status = int(exit.code or 0)
    except Exception as failure:
        if os.environ.get("RAGWARD_DEBUG"):
            raise
        error = as_exhaustion(failure, " ".join(["ragward", *(arguments or sys.argv[1:])[:1]])) or failure
        expected = isinstance(error, RagError | OSError)
        tell(f"error: {error}" if expected else f"error: {error!r}; set RAGWARD_DEBUG=1 for a traceback")
        is_bad_input = isinstance(error, InvalidInputError | CollectionNotFoundError | EmbedderMismatchError)
        return BAD_INPUT if is_bad_input else FAILED
    if status == INTERRUPTED:
        tell("Interrupted. What was committed is kept.")
    return status
