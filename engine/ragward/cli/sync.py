"""One run of `ragward index`: list, index or plan, prune, and report."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import typer

from ragward.cli.output import answer, answer_report, counted, tell
from ragward.cli.session import Session, open_session
from ragward.cli.settings import Settings
from ragward.files import failures, planning, sync
from ragward.files.access import ROWS_DECIDE, Given, Roots
from ragward.files.columns import Columns
from ragward.files.decoding import check_encoding
from ragward.files.kinds import KINDS, File
from ragward.files.listing import Listing, is_gone, list_files, resolve
from ragward.model.access import check_metadata, check_principals
from ragward.model.errors import InvalidInputError
from ragward.service.rag import destination
from ragward.stores.records import Entry

_RESUMED = ("principals", "metadata", "include", "exclude", "columns")  # of a line in the list of failures


@dataclass(frozen=True, kw_only=True)
class Run:
    """What the flags of `index` ask for."""

    paths: list[str]
    given: Given
    include: list[str]
    exclude: list[str]
    columns: Columns
    prune: bool
    dry_run: bool
    failures: str | None
    retry: str | None
    ray: bool


def index(session: Session, run: Run, as_json: bool) -> None:
    """Bad arguments are refused before any write."""
    settings, name = session.settings, session.settings.collection
    encoding = check_encoding(settings.encoding)
    _check(run, settings)
    ours = [session.folder, settings.tantivy_folder, run.failures, run.retry]
    skipped = [resolve(path) for path in ours if path]
    if run.retry:
        lines = failures.read_list(resolve(run.retry))
        run, retried = _resume(run, lines)
        _check_access(retried, settings)
        listing = _list_again(run, lines, skipped)
    else:
        listing, retried = _list(session, run, skipped), Given()
    if listing.files and not run.dry_run:
        session.rag.index(name, [], language=settings.language)  # creates it, or refuses the model
    exists = session.store.collection(name) is not None
    roots = Roots(session.store, session.scope()) if exists else None
    whole = {path for path, file in listing.files.items() if not file.is_table}
    if roots and not (run.dry_run or run.retry):  # first, for the run that takes up an interrupted one
        roots.remember([root for root in listing.roots if root not in whole], run.given)

    def if_new(file: File) -> Given:
        last_given = roots.last_given([file.met, file.path]) if roots else Given()
        return Given(**retried.stated | last_given.stated)

    files = [(file, if_new(file)) for file in listing.files.values()]
    job = sync.Job(
        collection=name,
        files=files,
        given=run.given,
        encoding=encoding,
        columns=run.columns,
        tracks_rows=run.prune,
    )
    plan, result = planning.Plan(), sync.Result()
    if run.dry_run:
        target = sync.Target(*destination(session.rag, name)) if exists else None
        plan, result = planning.plan(job, target, settings.options)
    elif roots and files:
        try:
            with _progress_bar(sum(file.size for file, _ in files)) as advance:
                result = _on_ray(session, job, advance) if run.ray else sync.run(session.rag, job, advance)
        finally:
            _remember_unstored(session, roots, [root for root in listing.roots if root in whole], run.given)
        roots.remember(sorted(result.tables_with_principals), ROWS_DECIDE)
    result.failures[:0] = listing.failures

    gone = _gone(session, listing, result) if run.prune and exists else []
    if run.failures:
        chosen = _filled(
            {"include": run.include, "exclude": run.exclude, "columns": _filled(vars(run.columns))}
        )
        failures.write_list(
            resolve(run.failures), result.failures, retried.stated | run.given.stated | chosen
        )
    report = replace(result.report, failures=[each.public for each in result.failures])
    if run.dry_run:
        _show_plan(as_json, plan, gone, result.failures)
    else:
        answer_report(as_json, report, pruned=session.rag.delete(name, gone) if gone else 0)


def _check(run: Run, settings: Settings) -> None:
    _check_access(run.given, settings)
    if bool(run.paths) == bool(run.retry):
        raise InvalidInputError("give either the PATH of a folder or file, or --retry")
    if run.retry and run.prune:
        raise InvalidInputError("--retry reads only some files, so it cannot --prune")
    if run.failures is not None and ((path := resolve(run.failures)).is_dir() or not path.parent.is_dir()):
        raise InvalidInputError(f"--failures must name a file in a folder that exists, not {path}")
    if run.failures and resolve(run.failures) in map(resolve, run.paths):
        raise InvalidInputError("--failures would overwrite a file that is to be indexed")


def _check_access(given: Given, settings: Settings) -> None:
    if given.principals is not None:
        check_principals(given.principals, settings.options.max_principals)
    check_metadata(given.metadata or {}, settings.options.max_metadata_characters)


def _list(session: Session, run: Run, skipped: list[Path]) -> Listing:
    listing = list_files(run.paths, run.include, run.exclude, skipped)
    may_prune = run.prune and session.store.collection(session.settings.collection)
    if not (listing.files or listing.failures or may_prune):
        matching = " that the patterns admit" if run.include or run.exclude else ""
        raise InvalidInputError(f"there is no file of {KINDS} in {', '.join(run.paths)}{matching}")
    if others := listing.others:
        kinds = ", ".join(
            f"{count:,} {suffix or 'without a suffix'}" for suffix, count in others.most_common(8)
        )
        tell(
            f"Skipping {counted(others.total(), 'file')} of other kinds: {kinds}{', ...' * (len(others) > 8)}"
        )
    return listing


def _resume(run: Run, lines: list[dict[str, Any]]) -> tuple[Run, Given]:
    """A retry's flags laid over those of the failed run, and the access which that run stated."""
    stated = [{name: line.get(name) for name in _RESUMED} for line in lines or [{}]]
    if stated.count(earlier := stated[0]) < len(stated):
        raise InvalidInputError(f"{run.retry} joins the failures of runs with different options; split it")
    if earlier["principals"] and not run.given.principals:
        tell("Stored documents keep their access; give --principal again to change it.")
    resumed = replace(
        run,
        include=run.include or earlier["include"] or [],
        exclude=sorted({*run.exclude, *(earlier["exclude"] or [])}),
        columns=Columns(**(earlier["columns"] or {}) | _filled(vars(run.columns))),
    )
    return resumed, Given(earlier["principals"], earlier["metadata"])


def _list_again(run: Run, lines: list[dict[str, Any]], skipped: list[Path]) -> Listing:
    wanted = {Path(line["path"]) for line in lines}
    roots = [root for root in dict.fromkeys(line["root"] for line in lines) if Path(root).exists()]
    listing = list_files(roots, run.include, run.exclude, skipped)

    def is_wanted(path: Path) -> bool:
        return not wanted.isdisjoint([path, *path.parents])

    listing.files = {path: file for path, file in listing.files.items() if is_wanted(file.met)}
    listing.failures = [each for each in listing.failures if is_wanted(each.path)]
    for path in sorted(wanted):
        if is_gone(path) and not path.is_dir():
            tell(f"{path} is gone, so it is not retried.")
    return listing


def _filled(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def _remember_unstored(session: Session, roots: Roots, named: list[Path], given: Given) -> None:
    """A file that was named itself has its access in its document, unless it failed or was not reached."""
    if named and given.stated:
        stored = sync.Target(session.store, session.scope(), "").lookup(list(map(str, named)))
        pairs = zip(named, stored, strict=True)
        roots.remember(
            [path for path, each in pairs if not isinstance(each, Entry) or roots.knows(path)], given
        )


def _on_ray(session: Session, job: sync.Job, advance: Callable[[sync.Progress], object]) -> sync.Result:
    from ragward.integrations import ray_tasks

    settings = session.settings
    if session.folder:
        settings = replace(settings, store=str(session.folder))
    results, done = [], sync.Progress(0, 0, 0)
    tell_once = cache(tell)  # every worker reads every table
    with redirect_stdout(sys.stderr), ExitStack() as stack:  # Ray prints notices to stdout
        parts = sync.split(job, stack.enter_context(ray_tasks.cluster()))
        ended = ray_tasks.run_all(partial(open_session, settings), _run_part, parts)
        for position, (result, warnings) in stack.enter_context(closing(ended)):
            results.append(result)
            for warning in warnings:
                tell_once(warning)
            report, part = result.report, parts[position]
            size = sum(file.size for file, _ in part.files) // part.shard[1]
            documents = done.documents + report.indexed + report.unchanged
            advance(done := sync.Progress(done.position + size, documents, done.embedded + report.embedded))
    return sync.merge(results)


def _run_part(session: Session, job: sync.Job) -> tuple[sync.Result, list[str]]:
    """On a worker. Also returns the warnings, which nobody would see there."""
    session.scope()  # on a machine that does not share the store's folder, this fails
    logger, kept = logging.getLogger("ragward"), BufferingHandler(sys.maxsize)
    kept.setLevel(logging.WARNING)
    logger.addHandler(kept)
    try:
        return sync.run(session.rag, job), [record.getMessage() for record in kept.buffer]
    finally:
        logger.removeHandler(kept)


def _gone(session: Session, listing: Listing, result: sync.Result) -> list[str]:
    if result.failures:
        tell("Nothing is pruned after a failure.")
        return []
    if result.versioned_rows:
        tell("--prune does not follow rows that state their own version; use `ragward delete` for those.")
    return planning.gone(session.store, session.scope(), listing, result)


def _show_plan(as_json: bool, plan: planning.Plan, gone: list[str], failed: list[failures.Failure]) -> None:
    for each in failed:
        tell(f"would fail: {each.error}")
    actions = {"add": plan.add, "update": plan.update, "prune": gone}
    counts = [f"{action} {len(ids):,}" for action, ids in actions.items()]
    answer(
        as_json,
        {**actions, "unchanged": plan.unchanged, "failures": [each.public for each in failed]},
        *(f"{action:6}  {id}" for action, ids in actions.items() for id in ids),
        f"Would {', '.join(counts)}; {plan.unchanged:,} unchanged, {len(failed):,} failed.",
    )
    if failed:
        raise typer.Exit(1)


@contextmanager
def _progress_bar(size: int) -> Iterator[Callable[[sync.Progress], None]]:
    """On a terminal only. It counts bytes, since a table's rows are not known ahead."""
    from rich import progress
    from rich.console import Console

    console, start = Console(stderr=True, markup=False, highlight=False, emoji=False), time.monotonic()
    columns = [
        progress.TextColumn("Indexing"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[counts]}", markup=False),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
    ]
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=size, counts="")

        def advance(done: sync.Progress) -> None:
            rate = done.documents / (time.monotonic() - start)
            counts = (
                f"{counted(done.documents, 'document')} ({rate:,.1f}/s), {done.embedded:,} chunks embedded,"
            )
            bar.update(task, completed=done.position, counts=counts)

        yield advance
