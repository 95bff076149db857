from uuid import uuid4

import ragward as rw
from tests.files.test_access import check_a_revocation_just_before_the_commit_stays


def test_a_revocation_just_before_the_commit_stays(shared_store, monkeypatch):
    with rw.context("acme"):
        check_a_revocation_just_before_the_commit_stays(shared_store, monkeypatch, uuid4().hex)
