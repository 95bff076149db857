from contextlib import closing

import pytest

from ragward.stores.qdrant import QdrantStore
from tests.qdrant.front import Everyone
from tests.service.several import check_guests, check_ranks_as_one_collection


@pytest.mark.parametrize("check", [check_ranks_as_one_collection, check_guests])
@pytest.mark.parametrize("protocol", ["rest", "grpc"])
def test_several_collections_and_shared_ones(front, grpc_url, protocol, check):
    url = f"{grpc_url}&" if protocol == "grpc" else f"{front.url}?"
    with closing(QdrantStore.from_url(f"{url}prefix={protocol}", Everyone())) as store:
        check(store)
