from contextlib import closing

import pytest

from ragward.stores.qdrant import QdrantStore
from tests.qdrant.front import Everyone
from tests.service.several import check_guests, check_ranks_as_one_collection


@pytest.mark.parametrize("check", [check_ranks_as_one_collection, check_guests])
def test_several_collections_and_shared_ones(front, check):
    with closing(QdrantStore(front.url, credentials=Everyone(), prefix="several_")) as store:
        check(store)
