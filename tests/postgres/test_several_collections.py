import pytest

import ragward as rw
from ragward.testing import FakeEmbedder
from tests.service.several import GUEST, HELP, check_guests, check_ranks_as_one_collection


@pytest.mark.parametrize("check", [check_ranks_as_one_collection, check_guests])
def test_several_collections_and_shared_ones(open_store, check):
    check(open_store())


def test_a_shared_collection_needs_its_owners_credential_and_no_other(open_store, postgres):
    def rag(tenant):
        store = open_store(credentials=postgres.credentials(tenant))
        return rw.Rag(store, FakeEmbedder(), shared={"help": "vendor"})

    rag("vendor").tenant("vendor").index("help", HELP)
    assert rag("vendor").search("help", "password", principals=GUEST).hits
    with pytest.raises(rw.CredentialError):
        rag("acme").search("help", "password", principals=GUEST)
