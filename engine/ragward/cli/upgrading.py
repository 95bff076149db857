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
    group: Annotated[
        str | None, Option("--group", metavar="NAME", help="Share the store with this group of the system.")
    ] = None,
    store: flags.Store = None,
    as_json: flags.Json = False,
) -> None:
    """Bring an embedded store, or a copy of it, to the current format."""
    settings = load(store, None, None, group=group)
    from ragward.factory import folder_of
    from ragward.stores.embedded.format import CATALOG_FILE, FORMAT_VERSION
    from ragward.stores.embedded.permissions import check_group
    from ragward.stores.embedded.store import EmbeddedStore

    folder, group_id = folder_of(settings.store), check_group(settings.group)
    if folder is None or not (folder / CATALOG_FILE).exists():
        raise InvalidInputError("there is no embedded store to upgrade; name its folder with --store")
    if to is not None:
        source, folder = folder, check_folder("--to", to)
        if folder.exists() or folder.resolve().is_relative_to(source.resolve()):
            raise InvalidInputError(f"--to takes a new folder outside the store, not {folder}")
        folder.parent.mkdir(parents=True, exist_ok=True)
        _copy_privately(source, folder)
    EmbeddedStore(folder, group=group_id).close()
    result = {"store": str(folder), "format": FORMAT_VERSION}
    answer(as_json, result, f"The store in {folder} has format {FORMAT_VERSION}.")


def _copy_privately(source: Path, target: Path) -> None:
    """Copies a tree for its owner alone. `shutil.copytree` would copy the modes of a read-only one."""
    if source.is_dir():
        target.mkdir(0o700)
        for path in source.iterdir():
            _copy_privately(path, target / path.name)
    else:
        shutil.copyfile(source, target)
        target.chmod(0o600)
