"""The command that brings an embedded store to the current format."""

import shutil
from pathlib import Path
from typing import Annotated

from typer import Option

from ragward.cli import flags
from ragward.cli.output import answer
from ragward.cli.settings import load
from ragward.model.checks import check_folder
from ragward.model.errors import InvalidInputError


def upgrade(
    to: Annotated[
        str | None,
        Option("--to", metavar="NEW_FOLDER", help="Upgrade a copy there, and leave the store as it is."),
    ] = None,
    store: flags.Store = None,
    as_json: flags.Json = False,
) -> None:
    """Bring an embedded store, or a copy of it, to the current format."""
    settings = load(store, None, None)
    from ragward.factory import folder_of
    from ragward.stores.embedded.format import CATALOG_FILE, FORMAT_VERSION
    from ragward.stores.embedded.store import EmbeddedStore

    folder = folder_of(settings.store)
    if folder is None or not (folder / CATALOG_FILE).exists():
        raise InvalidInputError("there is no embedded store to upgrade; name its folder with --store")
    if to is not None:
        folder = _copy(folder, check_folder("--to", to))
    EmbeddedStore(folder).close()
    result = {"store": str(folder), "format": FORMAT_VERSION}
    answer(as_json, result, f"The store in {folder} has format {FORMAT_VERSION}.")


def _copy(source: Path, target: Path) -> Path:
    if target.exists():
        raise InvalidInputError(f"{target} exists; --to takes a new folder")
    shutil.copytree(source, target, copy_function=shutil.copyfile)
    for path in (target, *target.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return target
