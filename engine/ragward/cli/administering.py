"""The commands that look after tenants, whole collections and the store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ragward.cli import flags
from ragward.cli.output import answer, counted, labelled, tell
from ragward.cli.settings import Settings, load
from ragward.model.checks import show
from ragward.model.errors import InvalidInputError
from ragward.model.results import Usage

if TYPE_CHECKING:
    from ragward.cli.session import Session

Yes = Annotated[bool, Option("--yes", help="Confirm it. There is no way back.")]
# Not `--tenant`, which would seem to confine a command that reaches all tenants.
Login = Annotated[
    str | None, Option("--login", metavar="TENANT", help="Whose credential logs in to a remote store.")
]


def tenants(store: flags.Store = None, login: Login = None, as_json: flags.Json = False) -> None:
    """List the tenants that have anything stored."""
    settings = load(store, None, login)
    with _opened(settings) as session:
        found = session.rag.tenants()
    answer(as_json, found, *found.names)
    if found.unnamed and not as_json:
        tell(f"Unnamed tenant indexes: {found.unnamed:,}. Each is named when its tenant writes or compacts.")


def usage(store: flags.Store = None, tenant: flags.Tenant = None, as_json: flags.Json = False) -> None:
    """Count the tenant's documents, chunks and bytes in each collection."""
    settings = load(store, None, tenant)
    with _opened(settings) as session:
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
    with _opened(settings) as session:
        report = session.rag.erase_tenant()
    answer(as_json, report, f"Erased {subject}.", *_table(report.erased), *report.remaining)


def drop(
    collection: Annotated[str, Argument(metavar="COLLECTION", help="The collection to remove.")],
    yes: Yes = False,
    store: flags.Store = None,
    login: Login = None,
    as_json: flags.Json = False,
) -> None:
    """Remove a collection, for all tenants."""
    settings = load(store, None, login)
    subject = f"collection {show(collection)} with all that any tenant has in it"
    confirm(yes, subject)
    with _opened(settings) as session:
        remaining = session.rag.drop(collection).remaining
    answer(as_json, {"dropped": collection, "remaining": remaining}, f"Dropped {subject}.", *remaining)


def alias(
    name: Annotated[str, Argument(metavar="NAME", help="The name that callers use.")],
    collection: Annotated[str | None, Argument(metavar="COLLECTION", help="What it is to stand for.")] = None,
    new: Annotated[
        bool, Option("--new", help="NAME is not in use yet, so there is nothing to switch.")
    ] = False,
    remove: Annotated[bool, Option("--remove", help="Leave NAME standing for nothing.")] = False,
    no_copy: Annotated[bool, Option("--no-copy", help="Keep the new collection's own documents.")] = False,
    store: flags.Store = None,
    login: Login = None,
    as_json: flags.Json = False,
) -> None:
    """Switch a name to another collection, for all tenants and running servers."""
    if remove == (collection is not None):
        raise InvalidInputError("name a collection, or else give --remove")
    settings = load(store, collection or name, login)  # the model to load is the new collection's
    with _opened(settings) as session:
        # Or else a mistyped name would pass for a switch, and the old collection be dropped next.
        if collection and new != (session.store.collection(name) is None):
            problem = (
                "is in use; leave out --new to switch it" if new else "is not in use; check it, or add --new"
            )
            raise InvalidInputError(f"the name {show(name)} {problem}")
        report = session.rag.alias(name, collection, copy=not no_copy)
    lines = [f"{show(name)} now stands for {show(collection) if collection else 'nothing'}."]
    if not collection:
        lines.append(
            "Searches of it fail, and an `index` would create an empty collection that has no grants."
        )
    elif report.previous not in (None, collection):
        lines.append(
            f"It stood for {show(report.previous)}. Documents carried over: {report.copied:,} copied, "
            f"{report.updated:,} updated, {report.deleted:,} deleted."
        )
    answer(as_json, report, *lines)


def aliases(store: flags.Store = None, login: Login = None, as_json: flags.Json = False) -> None:
    """List the aliases, each with its collection."""
    settings = load(store, None, login)
    with _opened(settings) as session:
        found = session.rag.aliases()
    answer(as_json, found, *(labelled(found) if found else ["There are no aliases."]))


def backup(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A new folder for the copy.")],
    store: flags.Store = None,
    as_json: flags.Json = False,
) -> None:
    """Copy an embedded store, with all tenants, while it is in use."""
    settings = load(store, None, None)
    with _opened(settings) as session:
        report = session.rag.backup(folder)
    size = f"{counted(report.segments, 'segment')}, {counted(report.bytes, 'byte')}"
    answer(as_json, report, f"Backed up the store to {folder}, and verified it: {size}.")


def confirm(yes: bool, subject: str) -> None:
    if not yes:
        raise InvalidInputError(f"this would remove {subject}, for good; add --yes to go ahead")


@contextmanager
def _opened(settings: Settings) -> Iterator["Session"]:
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        yield session


def _table(counts: dict[str, Usage]) -> Sequence[str]:
    def in_words(each: Usage) -> str:
        return ", ".join(map(counted, astuple(each), ("document", "chunk", "byte")))

    return labelled({name: in_words(each) for name, each in counts.items()})
