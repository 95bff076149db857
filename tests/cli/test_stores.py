"""The command line and `connect` reach each store by its address and its settings."""

from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import pytest

import ragward as rw
from ragward.credentials import EnvironmentCredentials, MemoryCredentials
from ragward.embedders.openai import OpenAIEmbedder
from ragward.stores.tantivy import Tantivy
from ragward.testing import FakeEmbedder
from tests.cli.conftest import write, write_rows
from tests.credentials.conftest import vault  # noqa: F401
from tests.embedders.openai_server import EmbeddingServer
from tests.postgres.conftest import postgres  # noqa: F401
from tests.qdrant.conftest import front  # noqa: F401
from tests.qdrant.front import KEY

SECRET = "not-the-secret-91c7"


class Remote(NamedTuple):
    url: str
    provider: str
    fields: dict
    secret_field: str

    def variable(self, field, scope="ACME__PRODUCTION"):
        return f"RAGWARD__{scope}__STORE__{self.provider}__DEFAULT__{field}".upper()

    def grant(self, monkeypatch, scope="ACME__PRODUCTION"):
        for field, value in self.fields.items():
            monkeypatch.setenv(self.variable(field, scope), value)

    def flags(self, tenant="acme"):
        return f"--store {self.url} --tenant {tenant}"


@pytest.fixture(params=["qdrant", "postgres"])
def remote(request):
    """An empty store, for which nobody has a credential yet."""
    name = f"s{uuid4().hex}"
    if request.param == "qdrant":
        url = f"{request.getfixturevalue('front').url}?prefix={name}"
        return Remote(url, "qdrant", {"api_key": KEY}, "api_key")
    server = request.getfixturevalue("postgres")
    fields = {"user": server.user, "password": server.password}
    return Remote(f"{server.url}?schema={name}", "postgres", fields, "password")


@pytest.fixture(autouse=True)
def _no_secret_shows(capsys, monkeypatch, caplog, request, folder):
    """In any command's output, in a log, or in a file that it left."""
    shown, read = [], capsys.readouterr
    monkeypatch.setattr(capsys, "readouterr", lambda: shown.append(read()) or shown[-1])
    secrets = [SECRET]
    if "remote" in request.fixturenames:
        remote = request.getfixturevalue("remote")
        secrets.append(remote.fields[remote.secret_field])
    caplog.set_level("DEBUG", "ragward")
    yield
    shown += [record.getMessage() for record in caplog.get_records("call")]
    shown += [path.read_bytes() for path in folder.rglob("*") if path.is_file()]
    assert [secret for secret in secrets if secret in str(shown)] == []


@pytest.mark.parametrize("lexical", [False, True], ids=["alone", "tantivy"])
def test_everyday_commands_reach_a_remote_store(ragward, remote, monkeypatch, lexical):
    if lexical:
        write("ragward.toml", 'lexical = "tantivy"\ntantivy_folder = "terms"')
    remote.grant(monkeypatch)
    remote.grant(monkeypatch, "BOREALIS__PRODUCTION")
    acme, staff = remote.flags(), f"{remote.flags()} --principal staff"

    assert ragward.json(f"index docs {staff}")["indexed"] == 2
    assert ragward.json(f"index docs {acme}")["unchanged"] == 2
    assert ragward.found("receipt", staff) == ["travel.md"]
    assert ragward.found("发票", staff) == ["leave.txt"]
    assert "needs receipts" in ragward(f"search receipts {staff}").out
    assert ragward.found("receipt", acme) == []
    assert ragward.found("receipt", f"{remote.flags('borealis')} --principal staff") == []

    info = ragward.json(f"info {acme}")
    assert (info["store"], [each["name"] for each in info["collections"]]) == (remote.url, ["default"])

    write("docs/new.md", "It takes the principals that were last given for its folder.")
    Path("docs/hr/leave.txt").unlink()
    assert ragward.json(f"index docs --prune {acme}")["pruned"] == 1
    assert ragward.json(f"delete docs/travel.md {acme}") == {"deleted": 1}
    assert ragward.stored("principals", acme) == {"new.md": ["staff"]}
    assert ragward.found("receipt 发票", staff) == []

    assert ragward(f"compact {acme}").status == ragward(f"erase --yes {acme}").status == 0
    assert ragward.json(f"list {acme}") == {"collections": [], "documents": []}
    assert (Path("terms").exists(), Path(".ragward").exists()) == (lexical, False)


def test_a_hosted_model_searches_a_remote_store(ragward, remote, monkeypatch):
    remote.grant(monkeypatch)
    monkeypatch.setenv("RAGWARD__ACME__PRODUCTION__AI__OPENAI__DEFAULT__API_KEY", SECRET)
    with EmbeddingServer() as server:
        write(
            "ragward.toml", f'embedder = "openai:m"\nembedder_url = "{server.url}"\nembedder_dimensions = 16'
        )
        assert ragward.json(f"index docs {remote.flags()}")["indexed"] == 2
        assert len(ragward.json(f"search receipts --mode vector {remote.flags()}")["hits"]) == 2


def test_an_export_gives_the_same_exact_hits_in_a_remote_store_and_back(ragward, remote, monkeypatch):
    remote.grant(monkeypatch)
    write_rows("docs/rows.jsonl", *({"id": str(n), "content": f"claim {n} of {n % 7}"} for n in range(20)))
    ragward.json("index docs")
    assert ragward.json("export out.parquet") == {"documents": 22}
    assert ragward.json(f"import out.parquet --from-tenant default {remote.flags()}")["indexed"] == 22
    assert ragward.json(f"export back.parquet {remote.flags()}") == {"documents": 22}
    ragward.json("import back.parquet --store back --from-tenant acme")

    def hits(flags):
        found = ragward.json(f"search --mode vector --exact --top-k 10 {flags}", "claim of 3")["hits"]
        return [(hit["citation"], hit["text"], pytest.approx(hit["similarity"], abs=1e-6)) for hit in found]

    assert len(hits("")) == 10
    assert hits("") == hits(remote.flags()) == hits("--store back")


@pytest.mark.parametrize("command", ["index docs", "search claim", "list", "info", "delete a", "export f"])
def test_a_missing_credential_names_its_variable(ragward, remote, monkeypatch, command):
    remote.grant(monkeypatch, "BOREALIS__PRODUCTION")
    status, out, err = ragward(f"{command} {remote.flags()}")
    assert (status, out) == (1, "")
    assert all(remote.variable(field) in err for field in remote.fields)


def test_a_wrong_credential_is_a_failure(ragward, remote, monkeypatch):
    remote.grant(monkeypatch)
    monkeypatch.setenv(remote.variable(remote.secret_field), SECRET)
    status, out, err = ragward(f"list {remote.flags()}")
    assert (status, out) == (1, "")
    assert "refused" in err


def test_the_region_and_the_environment_select_the_credential(ragward, remote, monkeypatch):
    remote.grant(monkeypatch, "ACME__CN__STAGING")
    write("ragward.toml", f'store = "{remote.url}"\ntenant = "acme"\nregion = "cn"')
    assert remote.variable(remote.secret_field, "ACME__CN__PRODUCTION") in ragward("list").err
    monkeypatch.setenv("RAGWARD_ENVIRONMENT", "staging")
    assert ragward.json("list")["collections"] == []


def test_vault_takes_the_place_of_the_environment(ragward, remote, monkeypatch, vault):  # noqa: F811
    remote.grant(monkeypatch)
    prefix = uuid4().hex
    write("ragward.toml", f'vault_url = "{vault.url}"\nvault_prefix = "{prefix}"')
    path = f"{prefix}/acme/production/AI.VectorStore:{remote.provider}/default"

    def listed(token):
        monkeypatch.setenv("RAGWARD_VAULT_TOKEN", token)
        return ragward(f"list {remote.flags()}")

    assert "RAGWARD_VAULT_TOKEN" in listed("").err
    assert path in listed(vault.token).err
    vault.secrets.kv.v2.create_or_update_secret(path, remote.fields)
    assert (listed(vault.token).status, listed(SECRET).status) == (0, 1)


def test_a_remote_store_has_no_default_tenant(ragward, remote, monkeypatch):
    remote.grant(monkeypatch, "DEFAULT__PRODUCTION")
    status, _, err = ragward(f"list --store {remote.url}")
    assert (status, "--tenant" in err) == (2, True)


@pytest.mark.parametrize(
    "form",
    [
        "{scheme}://app:{secret}@{place}",
        "{scheme}://app:{secret}/@{place}",
        "{scheme}://app:{secret}?@{place}",
        "{scheme}://app:{secret}#@{place}",
        "{scheme}://app:%{secret}@{place}",
        "{scheme}://app:[{secret}@{place}",
        "{scheme}://app:a@{secret}@{place}",
        "{scheme}://{place}&password={secret}",
        "{scheme}://{place}&api_key={secret}",
        "{scheme}+other://app:{secret}@{place}",
        " {scheme}://app:{secret}@{place}",
    ],
)
def test_a_password_in_the_address_is_refused(ragward, remote, monkeypatch, form):
    remote.grant(monkeypatch)
    scheme, _, place = remote.url.partition("://")
    url = form.format(scheme=scheme, place=place, secret=SECRET)
    assert ragward("info --tenant acme --store", url)[:2] == (2, "")


def test_tantivy_in_front_of_a_remote_store_needs_a_folder(ragward, remote, monkeypatch):
    monkeypatch.setenv("RAGWARD_LEXICAL", "tantivy")
    status, _, err = ragward(f"index docs {remote.flags()}")
    assert (status, "tantivy_folder" in err) == (2, True)


def test_tantivy_catches_up_with_a_folder_and_finds_phrases(ragward, monkeypatch):
    write("docs/other.md", "Receipts: who needs them?")
    ragward.json("index docs")
    monkeypatch.setenv("RAGWARD_LEXICAL", "tantivy")
    assert ragward.found('"needs receipts"') == ["other.md", "travel.md"]
    monkeypatch.setenv("RAGWARD_LEXICAL", "tantivy+phrases")
    assert ragward.found('"needs receipts"') == ["travel.md"]
    assert Path(".ragward/tantivy").is_dir()
    assert ragward("verify").status == 0


def test_the_tantivy_folder_may_start_at_home(ragward, monkeypatch, folder):
    monkeypatch.setenv("HOME", str(folder / "home"))
    write("ragward.toml", 'lexical = "tantivy"\ntantivy_folder = "~/terms"')
    ragward.json("index docs")
    assert (Path("home/terms").exists(), Path("~").exists()) == (True, False)


def test_connect_takes_credentials_and_tantivy(remote, monkeypatch):
    remote.grant(monkeypatch)
    lexical, credentials = Tantivy(folder="terms", phrases=True), EnvironmentCredentials()
    texts = {"a": "Payable net thirty days.", "b": "Thirty euros, net of tax."}
    with rw.connect(remote.url, embedder=FakeEmbedder(), credentials=credentials, lexical=lexical) as rag:
        with rw.context("acme"):
            rag.index("terms", [rw.Document(id, text, principals=["staff"]) for id, text in texts.items()])
            hits = rag.search("terms", '"net thirty"', principals=["staff"], mode="lexical").hits
        assert [hit.document_id for hit in hits] == ["a"]
        with rw.context("borealis"), pytest.raises(rw.CredentialError):
            rag.search("terms", "net", principals=["staff"], mode="lexical")


@pytest.mark.parametrize("has_its_own", [False, True])
def test_the_resolver_of_connect_serves_a_hosted_embedder_that_has_none(has_its_own):
    def resolver(api_key):
        credentials = MemoryCredentials()
        credentials.set(tenant="acme", provider="AI:openai", api_key=api_key)
        return credentials

    own = resolver("own") if has_its_own else None
    with (
        EmbeddingServer() as server,
        closing(OpenAIEmbedder("model", base_url=server.url, dimensions=16, credentials=own)) as embedder,
        rw.connect(":memory:", embedder=embedder, credentials=resolver("shared")) as rag,
    ):
        document = rw.Document("a", "text", principals=["staff"])
        with rw.context("acme"):
            rag.index("terms", [document])
        with rw.context("borealis"), pytest.raises(rw.CredentialError):
            rag.index("terms", [document])
    keys = [request.headers["authorization"] for request in server.received]
    assert keys == ["Bearer own" if has_its_own else "Bearer shared"]
