import time

import pytest

import ragward as rw
from ragward.stores.postgres import PostgresStore
from ragward.testing import FakeEmbedder
from tests.postgres.server import standby_of


def test_a_standby_that_lags_behind_a_revocation_never_serves(postgres, open_store, schema):
    writer = rw.Rag(open_store(), FakeEmbedder(16))
    writer.index("kb", [rw.Document("a", "The merger is on.", principals=["role:employee"])])

    def found(*servers, options=""):
        hosts = ",".join(f"127.0.0.1:{server.port}" for server in servers)
        url = f"postgresql://{hosts}/kb?schema={schema}{options}"
        with rw.Rag(PostgresStore.from_url(url, postgres.credentials("acme")), FakeEmbedder(16)) as rag:
            return len(rag.search("kb", "merger", principals=["role:employee"]).hits)

    with standby_of(postgres) as standby:
        while standby.administer(
            "SELECT pg_wal_replay_pause()", "SELECT pg_get_wal_replay_pause_state()"
        ) != [("paused",)]:
            time.sleep(0.01)
        writer.update("kb", ["a"], principals=["role:board"])
        assert found(standby, postgres, options="&target_session_attrs=any") == 1
        assert found(standby, postgres) == 0
        with pytest.raises(rw.StoreError, match="a standby may serve revoked text") as raised:
            found(standby)
        assert raised.value.retryable
