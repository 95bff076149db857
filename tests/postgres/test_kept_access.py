from tests.files.test_access import check_a_revocation_just_before_the_commit_stays


def test_a_revocation_just_before_the_commit_stays(open_store, monkeypatch):
    check_a_revocation_just_before_the_commit_stays(open_store(), monkeypatch)
