"""The commands that look after tenants and whole collections."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Annotated

from typer import Argument, Option

from ragward.cli import flags
from ragward.cli.output import answer, counted, labelled, tell
from ragward.cli.settings import load
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.model.results import Usage

Yes = Annotated[bool, Option("--yes", help="Confirm it. There is no way back.")]


def tenants(store: flags.Store = None, tenant: flags.Tenant = None, as_json: flags.Json = False) -> None:
    """List the tenants that have anything stored."""
    settings = load(store, None, tenant)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        found = session.rag.tenants()
    answer(as_json, found, *found.names)
    if found.unnamed and not as_json:
        tell(f"Unnamed tenant indexes: {found.unnamed:,}. Each is named when its tenant writes or compacts.")


def usage(store: flags.Store = None, tenant: flags.Tenant = None, as_json: flags.Json = False) -> None:
    """Count the tenant's documents, chunks and bytes in each collection."""
    settings = load(store, None, tenant)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        counts = session.rag.usage()
    lines = _table(counts) if counts else [f"Nothing is stored for tenant {show(settings.tenant)}."]
    answer(as_json, counts, *lines)


def erase_tenant(
    yes: Yes = False, store: flags.Store = None, tenant: flags.Tenant = None, as_json: flags.Json = False
) -> None:
    """Remove all that the tenant has, in every collection."""
    settings = load(store, None, tenant)
    subject = f"all that tenant {show(settings.tenant)} has in every collection"
    confirm(yes, subject)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        report = session.rag.erase_tenant()
    answer(as_json, report, f"Erased {subject}.", *_table(report.erased), *report.remaining)


def drop(
    collection: Annotated[str, Argument(metavar="COLLECTION", help="The collection to remove.")],
    yes: Yes = False,
    store: flags.Store = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Remove a collection, for all tenants."""
    settings = load(store, None, tenant)
    subject = f"collection {show(collection)} with all that any tenant has in it"
    confirm(yes, subject)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        remaining = session.rag.drop(collection).remaining
    answer(as_json, {"dropped": collection, "remaining": remaining}, f"Dropped {subject}.", *remaining)


def confirm(yes: bool, subject: str) -> None:
    if not yes:
        raise InvalidInputError(f"this would remove {subject}, for good; add --yes to go ahead")


def _table(counts: dict[str, Usage]) -> Sequence[str]:
    def in_words(each: Usage) -> str:
        return ", ".join(map(counted, astuple(each), ("document", "chunk", "byte")))

    return labelled({name: in_words(each) for name, each in counts.items()})
