"""A large file is synced while it grows."""

import errno
import os

import pytest

from ragward.stores.embedded.disk import Disk


def test_a_sync_that_fails_during_a_write_fails_the_write(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.EIO, "lost")

    monkeypatch.setattr(os, "fsync", fail)
    Disk().write(tmp_path / "small", [memoryview(bytes(2**16))])
    with pytest.raises(OSError, match="lost"):
        Disk().write(tmp_path / "large", [memoryview(bytes(2**22))] * 2)
