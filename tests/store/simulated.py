"""A disk that knows what a power cut would leave, and that can fail at any step."""

import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ragward.stores.embedded.disk import Disk

# What a power cut may do to a folder's unsynced entries: the names that are left, given now and synced.
# Unsynced file data is always lost.
CUTS = {
    "all changes lost": lambda now, synced: synced,
    "all entries kept": lambda now, synced: now,
    "new entries lost": lambda now, synced: {name: node for name, node in synced.items() if name in now},
    "removals lost": lambda now, synced: synced | now,
}


@dataclass
class Node:
    """A file's bytes, or a folder's entries."""

    now: bytes | dict
    synced: bytes | dict


class SimulatedDisk(Disk):
    """Makes each change under `root`, and mirrors it in `tree`. `on_step(name, done)` may raise.

    The catalog counts as durable at each commit, but only as far as the folder that names it is.
    """

    def __init__(self, root, tree=None, on_step=lambda name, done: None, skipped_sync=None):
        self.root, self.tree = root, tree or Node({}, {})
        self.on_step, self.sync_sites = on_step, set()
        self._skipped_sync = skipped_sync

    def make_folder(self, path, permissions=None):
        self.on_step("make_folder", False)
        super().make_folder(path, permissions)
        self._node(path.parent).now.setdefault(path.name, Node({}, {}))
        self.on_step("make_folder", True)

    def write(self, path, pieces, permissions=None):
        data = b"".join(pieces)
        for done, written in ((False, data[: len(data) // 2]), (True, data)):
            super().write(path, [written], permissions)
            self._node(path.parent).now.setdefault(path.name, Node(b"", b"")).now = written
            self.on_step("write", done)

    def sync(self, path):
        if not path.is_relative_to(self.root) or path.name.endswith("-wal"):
            return
        caller = sys._getframe(1)
        site = f"{Path(caller.f_code.co_filename).name}:{caller.f_lineno}"
        self.sync_sites.add(site)
        self.on_step("sync", False)
        if site != self._skipped_sync:
            node = self._node(path)
            node.synced = type(node.now)(node.now)
        self.on_step("sync", True)

    def rename(self, source, target):
        self.on_step("rename", False)
        super().rename(source, target)
        self._node(target.parent).now[target.name] = self._node(source.parent).now.pop(source.name)
        self.on_step("rename", True)

    def remove(self, path):
        self.on_step("remove", False)
        super().remove(path)
        self._node(path.parent).now.pop(path.name, None)
        self.on_step("remove", True)

    def remove_folder(self, path):
        self.on_step("remove_folder", False)
        super().remove_folder(path)
        del self._node(path.parent).now[path.name]
        self.on_step("remove_folder", True)

    def commit(self, connection):
        self._transact(connection, partial(super().commit, connection))

    def restore(self, source, connection):
        self._transact(connection, partial(super().restore, source, connection))

    def _transact(self, connection, finish):
        assert connection.execute("PRAGMA synchronous").fetchone() == (2,), "a commit must be FULL"
        self.on_step("commit", False)
        finish()
        node = self._node(Path(connection.execute("PRAGMA database_list").fetchone()[2]))
        node.now = node.synced = connection.serialize()
        self.on_step("commit", True)

    def images(self):
        """What each kind of power cut would leave."""
        return {_image(self.tree, Path(), entries, "synced") for entries in CUTS.values()}

    def image(self):
        """What is there now."""
        return _image(self.tree, Path(), CUTS["all entries kept"], "now")

    def _node(self, path):
        node = self.tree
        for name in path.relative_to(self.root).parts:
            node = node.now[name]
        return node


def _image(node, path, entries, data):
    """Paths, parents first, each with its bytes or with None for a folder."""
    if isinstance(node.now, bytes):
        return ((path, getattr(node, data)),)
    children = sorted(entries(node.now, node.synced).items())
    return (
        (path, None),
        *(each for name, child in children for each in _image(child, path / name, entries, data)),
    )


def restore(image, root):
    for path, data in image:
        if data is None:
            (root / path).mkdir()
        else:
            (root / path).write_bytes(data)
    return root
