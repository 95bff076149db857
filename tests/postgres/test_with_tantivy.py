import pytest

import ragward as rw
from ragward.stores.tantivy import TantivyStore
from tests.tantivy.stores import found, plain, rag_on


def test_a_local_index_holds_no_secret_and_serves_no_one_without_a_credential(postgres, open_store, tmp_path):
    store = TantivyStore(open_store(), tmp_path, phrases=True)
    rag_on(open_store()).index("kb", [plain("a", "net thirty"), plain("b", "thirty net")])
    assert found(rag_on(store), '"net thirty"') == ["a"]
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"thirty" in stored
    assert postgres.password.encode() not in stored + repr(store).encode()

    with rw.context(environment="staging"):
        for query in ("net", "nothing"):
            with pytest.raises(rw.CredentialError):
                found(rag_on(store), query)
