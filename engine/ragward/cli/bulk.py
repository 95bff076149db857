"""The commands that change or delete many documents at once, without embedding."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from typer import Argument, Exit, Option

from ragward.cli import flags
from ragward.cli.everyday import ids_meant
from ragward.cli.output import answer, counted, tell
from ragward.cli.settings import load
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.model.results import PatchReport

DryRun = Annotated[bool, Option("--dry-run", help="Show what would change, and write nothing.")]


def patch(
    ids: Annotated[
        list[str] | None,
        Option("--id", metavar="ID", help="This document, by id or path. It may be repeated."),
    ] = None,
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    holding: Annotated[
        str | None, Option(metavar="P", help="The documents that name this principal.")
    ] = None,
    add_principal: Annotated[list[str] | None, Option(metavar="P", help="Add it to the principals.")] = None,
    remove_principal: Annotated[
        list[str] | None, Option(metavar="P", help="Take it from the principals, and from what is required.")
    ] = None,
    set_meta: Annotated[list[str] | None, Option(metavar="K=V", help="Set this metadata key.")] = None,
    unset_meta: Annotated[list[str] | None, Option(metavar="K", help="Remove this metadata key.")] = None,
    dry_run: DryRun = False,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Add or remove principals and metadata keys of many documents."""
    settings = load(store, collection, tenant)
    conditions = flags.where_of(where, where_json) if where or where_json is not None else None
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.scope()
        call = partial(
            session.rag.patch,
            settings.collection,
            ids=ids_meant(session, ids) if ids else None,
            where=conditions,
            holding=holding,
            add_principals=add_principal,
            remove_principals=flags.all_names_of("--remove-principal", remove_principal) or None,
            set_metadata=flags.metadata_of(set_meta or [], "--set-meta"),
            unset_metadata=unset_meta,
            dry_run=dry_run,
        )
        _answer_patch(call, dry_run, as_json)


def rename_principal(
    old: Annotated[str, Argument(metavar="OLD", help="Its name until now.")],
    new: Annotated[str, Argument(metavar="NEW", help="Its name from now on. OLD again releases that name.")],
    dry_run: DryRun = False,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Rename a group or user in all principals, rules, grants and later writes."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_collection

    with open_collection(settings) as rag:
        call = partial(rag.rename_principal, settings.collection, old, new, dry_run=dry_run)
        _answer_patch(call, dry_run, as_json)


def delete_where(
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    sequence: Annotated[int | None, Option(metavar="N", help="Keep writes up to this number dead.")] = None,
    dry_run: DryRun = False,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Remove the documents that match a filter. `list` shows them."""
    settings, conditions = load(store, collection, tenant), flags.where_of(where, where_json)
    from ragward.cli.session import open_collection

    with open_collection(settings) as rag:
        deleted = rag.delete_where(settings.collection, conditions, sequence=sequence, dry_run=dry_run)
    verb = "Would delete" if dry_run else "Deleted"
    answer(as_json, {"deleted": deleted}, f"{verb} {counted(deleted, 'document')}.")


def _answer_patch(call: Callable[[], PatchReport], dry_run: bool, as_json: bool) -> None:
    """Makes the call and prints its report. It names each failure, and exits with 1 if there is any."""
    try:
        report = call()
    except InvalidInputError as error:
        if not (isinstance(error.report, PatchReport) and error.report.failed):
            raise
        report = error.report
    for failure in report.failures:
        tell(f"failed: {show(failure.id)}: {failure.reason}")
    verb = "Would change" if dry_run else "Changed"
    counts = {"closed to all": report.closed, "unchanged": report.unchanged}
    counts |= {"missing": report.missing, "failed": report.failed}
    others = [f"{count:,} {name}" for name, count in counts.items() if count]
    lines = [", ".join([f"{verb} {counted(report.changed, 'document')}", *others]) + "."]
    if dry_run:
        lines += [f"  {id}" for id in report.ids]
        lines += [f"  and {more:,} more"] if (more := report.changed - len(report.ids)) else []
    if report.grants:
        lines.append(f"{verb} {counted(len(report.grants), 'grant')}; give the same in any later `index` of:")
        lines += [f"  {path}" for path in report.grants]
    answer(as_json, report, *lines)
    if report.failed:
        raise Exit(1)
