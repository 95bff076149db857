import socket
import traceback

import pytest

import ragward as rw
from ragward.credentials import CredentialKey, VaultCredentials
from ragward.embedders.openai import OpenAIEmbedder
from tests.embedders.openai_server import EmbeddingServer


def key_of(tenant, **parts):
    return CredentialKey(tenant=tenant, **{"provider": "AI:openai", **parts})


def write(vault, path, **fields):
    vault.secrets.kv.v2.create_or_update_secret(path, fields)


@pytest.fixture
def credentials(vault):
    credentials = VaultCredentials(vault.url, token=vault.token)
    yield credentials
    credentials.close()


def test_a_rotated_or_deleted_key_takes_effect_on_the_next_call(vault, credentials):
    path = "ragward/initech/cn/production/AI:openai/default"
    with EmbeddingServer() as server, rw.context("initech", region="cn"):
        embedder = OpenAIEmbedder("model", base_url=server.url, dimensions=16, credentials=credentials)
        for secret in ("first", "second"):
            write(vault, path, api_key=secret)
            embedder.embed(["a"], "query")
        vault.secrets.kv.v2.delete_latest_version_of_secret(path)
        with pytest.raises(
            rw.CredentialError, match=f"is missing; set api_key in Vault's secret secret/{path}"
        ):
            embedder.embed(["a"], "query")
    assert [each.headers["authorization"] for each in server.received] == ["Bearer first", "Bearer second"]


def test_odd_tenants_each_have_their_own_secret(vault, credentials):
    tenants = ["acme", "Acme", "../acme", "x/../acme", "acme/", "/acme", "acme.", "acme ", ".", "..", "a.b"]
    tenants += ["a-b", "a_b", "acme/cn", "%61cme", "acme?x", "acme#", "~2e", "*", "+", "公司", "a\nb"]
    keys = [
        *map(key_of, tenants),
        key_of("acme", region="cn"),
        key_of("acme", provider="AI.VectorStore:openai"),
    ]
    for n, key in enumerate(keys):
        assert credentials.resolve(key) is None
        write(vault, credentials.path(key), api_key=str(n))
    assert [credentials.resolve(key) for key in keys] == [{"api_key": str(n)} for n in range(len(keys))]


def test_a_policy_can_confine_a_token_that_is_asked_for_each_time(vault):
    vault.sys.create_or_update_policy("one", 'path "secret/data/app/one/*" { capabilities = ["read"] }')
    write(vault, "app/one/production/AI:openai/default", user="u", password="p")
    tokens = [vault.auth.token.create(policies=["one"])["auth"]["client_token"]]
    credentials = VaultCredentials(vault.url, token=lambda: tokens[-1], prefix="app")
    assert credentials.resolve(key_of("one")) == {"user": "u", "password": "p"}
    with pytest.raises(rw.CredentialError, match="permission denied") as caught:
        credentials.resolve(key_of("two"))
    assert not caught.value.retryable
    assert tokens[0] not in "".join([*traceback.format_exception(caught.value), repr(vars(credentials))])
    tokens.append(vault.token)
    assert credentials.resolve(key_of("two")) is None


def test_a_wrong_mount_is_not_taken_for_a_missing_key(vault):
    with pytest.raises(rw.CredentialError, match="mount"):
        VaultCredentials(vault.url, token=vault.token, mount="nowhere").resolve(key_of("acme"))


def test_nothing_comes_from_the_process(vault, monkeypatch):
    write(vault, "ragward/own/production/AI:openai/default", api_key="k")
    with EmbeddingServer() as other:  # it would refuse whatever reached it
        for name in ("VAULT_ADDR", "http_proxy"):
            monkeypatch.setenv(name, other.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("VAULT_TOKEN", vault.token)
        assert VaultCredentials(vault.url, token=vault.token).resolve(key_of("own")) == {"api_key": "k"}
        for token in (None, "", "line\n", "wrong", lambda: None):
            with pytest.raises(rw.CredentialError):
                VaultCredentials(vault.url, token=token).resolve(key_of("own"))


def test_an_outage_is_a_retryable_error_and_not_a_missing_key():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        credentials = VaultCredentials(f"http://127.0.0.1:{deaf.getsockname()[1]}", token="t")
        with pytest.raises(rw.CredentialError, match="could not read") as caught:
            credentials.resolve(key_of("acme"))
    assert caught.value.retryable


@pytest.mark.parametrize(
    "options", [{"url": "http://vault.invalid"}, {"url": None}, {"prefix": "a/../b"}, {"mount": "a//b"}]
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(rw.InvalidInputError):
        VaultCredentials(**{"url": "https://vault.invalid", "token": "t", **options})


@pytest.mark.parametrize("setting", [{"timeout": "3"}, {"timeout": 0}, {"ca_file": "absent.pem"}], ids=str)
def test_a_bad_setting_is_refused_at_once(vault, setting):
    with pytest.raises(rw.InvalidInputError, match=next(iter(setting))):
        VaultCredentials(vault.url, token=vault.token, **setting)
