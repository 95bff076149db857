"""Which tokens are accepted, and what a development server does without any."""

import asyncio
import hmac
import json
import time
from functools import cache

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from jwt.utils import base64url_encode

import ragward as rw
from ragward.server import Tokens, create_app
from tests.server.providers import KeyServer
from tests.server.support import ADMIN, READ, SECRET, WRITE, bearer, claims, refused, row, token

ISSUERS = ["https://login.example.com/acme/", "https://login.example.com/borealis/"]
OTHER_SECRET = "another secret, and just as long!"


@cache
def private(algorithm, _other=False):
    if algorithm == "RS256":
        return rsa.generate_private_key(65537, 2048)
    curves = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1, "ES512": ec.SECP521R1}
    return (
        ec.generate_private_key(curves[algorithm]())
        if algorithm in curves
        else ed25519.Ed25519PrivateKey.generate()
    )


def pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def signed_with_text(key, **header):
    """PyJWT will not use a public key as a secret."""
    parts = [
        base64url_encode(json.dumps(each).encode())
        for each in ({"alg": "HS256", **header}, claims(iss=ISSUERS[0]))
    ]
    signature = hmac.digest(key.encode(), b".".join(parts), "sha256")
    return b".".join([*parts, base64url_encode(signature)]).decode()


def reason(api, held):
    return refused(api.post("search", held, query="claim"), 401, "invalid_token")["message"]


def later(monkeypatch, seconds):
    """Moves the system's clocks forward."""
    for name in "time", "monotonic":
        clock = getattr(time, name)
        monkeypatch.setattr(time, name, lambda clock=clock: clock() + seconds)


def test_each_faulty_claim_is_named(api):
    now = time.time()
    for changed, named in [
        ({"exp": now - 1}, "expired"),
        ({"exp": now - 3600}, "expired"),
        ({"exp": None}, "lacks the claim 'exp'"),
        ({"exp": "9999999999"}, "refused"),
        ({"exp": float("nan")}, "refused"),
        ({"exp": float("inf")}, "refused"),
        ({"exp": [1]}, "refused"),
        ({"nbf": now + 3600}, "not valid yet"),
        ({"aud": "billing"}, "another audience"),
        ({"aud": None}, "lacks the claim 'aud'"),
        ({"tenant": None}, "lacks the claim 'tenant'"),
        ({"tenant": ""}, "'tenant' must not be blank"),
        ({"tenant": ["acme"]}, "'tenant' must be a string"),
        ({"principals": None}, "'principals' must be a list"),
        ({"principals": "role:manager"}, "'principals' must be a list"),
        ({"principals": []}, "empty"),
        ({"principals": [rw.NOBODY]}, "NOBODY"),
        ({"scope": {READ: True}}, "'scope' must be a list"),
    ]:
        assert named in reason(api, token(**changed)), changed


@pytest.mark.filterwarnings("ignore:The HMAC key")
def test_only_the_secret_and_its_algorithm_sign(api):
    header, _, signature = token("borealis").split(".")
    for held in [
        jwt.encode(claims(), OTHER_SECRET),
        jwt.encode(claims(), SECRET, "HS512"),
        jwt.encode(claims(), "", "none"),
        jwt.encode(claims(), private("ES256"), "ES256"),
        ".".join([header, token().split(".")[1], signature]),
    ]:
        assert "not signed with a key" in reason(api, held)


def test_what_is_no_token_is_refused(api):
    nested = base64url_encode(b"[" * 30_000).decode()
    for held in "x", "a.b.c", f"{nested}.e30.e30", signed_with_text(SECRET, kid=7):
        assert "well-formed" in reason(api, held)
    for header, code in (b"Basic YTpi", "missing_token"), (b"Bearer \xff", "invalid_token"):
        refused(api.http.get("/v1/collections", headers={"authorization": header}), 401, code)


def test_the_forms_that_identity_providers_use(serve):
    names = {"tenant_claim": "https://example.com/org", "principals_claim": "groups"}
    api = serve(tokens=Tokens(secret=SECRET, audience="search", issuer="us", **names))
    stated = {"https://example.com/org": "acme", "groups": ["role:manager"], "aud": ["other", "search"]}
    for scopes in {"scope": f"openid {READ}"}, {"scope": [READ]}, {"scope": None, "scp": [READ]}:
        assert api.found("x", token("borealis", iss="us", **stated, **scopes)) == ["pay"]
    assert "another issuer" in reason(api, token(iss="them", **stated))
    assert "lacks the claim 'iss'" in reason(api, token(**stated))


def test_an_indexer_needs_no_principals_and_a_reader_may_hold_thousands(api):
    api.call("index", token(principals=None, scope=WRITE), documents=[row("a", principals=["group:4000"])])
    assert api.found("x", token(principals=[f"group:{number}" for number in range(4096)])) == ["a"]


def test_the_admin_scope_and_the_subject_are_read_and_imply_nothing(api):
    held = token(principals=None, scope=ADMIN, sub="ada")
    caller = Tokens(secret=SECRET).verify(held)
    assert (caller.scopes, caller.subject) == ({ADMIN}, "ada")
    refused(api.post("search", held, query="claim"), 403, "forbidden")
    refused(api.post("delete", held, ids=["pay"]), 403, "forbidden")


def test_a_remembered_token_still_expires(api, monkeypatch):
    held = token(exp=time.time() + 50)
    assert api.found("claim", held)
    later(monkeypatch, 51)
    assert "expired" in reason(api, held)


@pytest.mark.parametrize("algorithm", ["RS256", "ES256", "ES384", "ES512", "EdDSA"])
def test_a_public_key_fixes_its_algorithm(serve, algorithm):
    key = private(algorithm)
    api = serve(tokens=Tokens(public_key=pem(key)))
    assert api.found("claim", jwt.encode(claims(), key, algorithm))
    assert "not signed" in reason(api, jwt.encode(claims(), private(algorithm, True), algorithm))
    assert "not signed" in reason(api, signed_with_text(pem(key)))
    assert "not signed" in reason(api, jwt.encode(claims(), private("RS256"), "PS256"))


def test_a_subject_must_be_fit_to_show(api):
    assert "'sub'" in reason(api, token(sub="\ud800"))
    assert api.found("claim", token(sub="")) == ["travel"]


def test_both_keys_work_during_a_rotation(serve):
    api = serve(tokens=Tokens(secret=[OTHER_SECRET, SECRET]))
    assert api.found("claim") == api.found("claim", jwt.encode(claims(), OTHER_SECRET)) == ["travel"]
    api = serve(tokens=Tokens(public_key=[pem(private("ES256")), pem(private("EdDSA"))]))
    for algorithm in "ES256", "EdDSA":
        assert api.found("claim", jwt.encode(claims(), private(algorithm), algorithm))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({}, "exactly one"),
        ({"secret": SECRET, "jwks_url": "https://example.com"}, "exactly one"),
        ({"secret": ""}, "32 bytes"),
        ({"secret": []}, "at least one"),
        ({"secret": pem(private("ES256"))}, "give it as a public key"),
        ({"public_key": SECRET}, "PEM"),
        (
            {
                "public_key": private("ES256")
                .private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
                .decode()
            },
            "PEM",
        ),
        ({"public_key": pem(rsa.generate_private_key(65537, 1024))}, "2,048 bits"),
        ({"jwks_url": "http://example.com/keys"}, "https"),
        ({"jwks_url": "file:///keys.json"}, "https"),
        ({"secret": SECRET, "audience": ""}, "blank"),
        ({"jwks_url": "https://example.com/keys"}, "needs the issuers"),
        ({"jwks_url": "https://example.com/keys", "issuer": []}, "at least one"),
        ({"jwks_url": "https://example.com/keys", "issuer": ["us", " "]}, "blank"),
    ],
)
def test_unsafe_keys_are_refused(arguments, named):
    with pytest.raises(rw.InvalidInputError, match=named):
        Tokens(**arguments)


class Provider(KeyServer):
    def __init__(self):
        super().__init__()
        self.tokens = Tokens(jwks_url=self.url, issuer=ISSUERS)
        self.publish("RS256")

    def publish(self, *algorithms):
        """Each key's id is its algorithm. A secret is among them, as it never should be."""
        keys = [{"kty": "oct", "kid": "HS256", "k": base64url_encode(SECRET.encode()).decode()}]
        for name in algorithms:
            key = jwt.get_algorithm_by_name(name).to_jwk(private(name).public_key(), as_dict=True)
            keys.append(key | {"kid": name})
        super().publish(*keys)


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def issued(algorithm, kid=None, key=None, iss=ISSUERS[0]):
    return jwt.encode(claims(iss=iss), key or private(algorithm), algorithm, {"kid": kid or algorithm})


def test_with_published_keys_the_issuer_is_exactly_one_of_those_listed(serve, provider):
    api, first = serve(tokens=provider.tokens), ISSUERS[0]
    for each in ISSUERS:
        assert api.found("claim", issued("RS256", iss=each)) == ["travel"]
    for other in "https://login.example.com/stranger/", first[:-1], f"{first}x", first.upper(), "":
        assert "another issuer" in reason(api, issued("RS256", iss=other))
    assert "lacks the claim 'iss'" in reason(api, issued("RS256", iss=None))


def test_published_keys_verify_and_unknown_ones_cause_no_fetch(serve, provider):
    api = serve(tokens=provider.tokens)
    assert api.found("claim", issued("RS256"))
    for held in [
        issued("RS256", key=private("RS256", True)),
        issued("RS256", "unknown"),
        issued("ES256", "RS256"),
        jwt.encode(claims(), private("RS256"), "RS256"),
        signed_with_text(SECRET, kid="HS256"),
        signed_with_text(pem(private("RS256")), kid="RS256"),
    ]:
        assert "not signed" in reason(api, held)
    assert len(provider.agents) == 1


def test_a_new_key_is_fetched_and_a_withdrawn_one_stops_working(serve, provider, monkeypatch):
    api, old = serve(tokens=provider.tokens), issued("RS256")
    assert api.found("claim", old)
    provider.publish("ES256")
    later(monkeypatch, 31)
    assert api.found("claim", issued("ES256"))
    later(monkeypatch, 30)
    assert "not signed" in reason(api, old)


@pytest.mark.parametrize(("status", "body"), [(500, b""), (200, b"<html>"), (200, b'{"keys": []}')])
def test_a_provider_that_is_down_is_a_503_and_is_logged(serve, provider, caplog, monkeypatch, status, body):
    provider.status, provider.body = status, body
    api = serve(tokens=provider.tokens)
    refused(api.post("search", issued("RS256"), query="claim"), 503, "keys_unavailable")
    assert "keys_unavailable" in caplog.text
    provider.status = 200
    provider.publish("RS256")
    later(monkeypatch, 10)  # the pause between fetches
    assert api.found("claim", issued("RS256"))


def test_in_development_any_claims_count_and_none_are_needed(serve):
    api = serve(dev=True, tenant="acme")
    assert api.found("claim", None) == ["travel"]
    assert api.found("claim", jwt.encode(claims(principals=["role:manager"]), "", "none")) == ["pay"]
    assert api.found("claim", token("borealis")) == []
    refused(api.post("delete", token(scope=READ), ids=["pay"]), 403, "forbidden")


def test_in_development_a_page_from_elsewhere_or_a_proxy_is_refused(serve):
    api = serve(dev=True)
    for host in f"localhost:{api.port}", "127.0.0.1", "[::1]:80":
        assert api.http.get("/v1/collections", headers={"host": host, "origin": f"http://{host}"}).is_success
    hosts = [
        "example.com",
        "localhost.example.com",
        "127.0.0.1.example.com",
        "example.com@localhost",
        "[",
        "",
    ]
    origins = ["http://example.com", "null", "http://localhost:1"]
    proxied = [{"x-forwarded-for": "192.0.2.1"}, {"forwarded": "for=192.0.2.1"}, {"via": "1.1 proxy"}]
    for headers in [*({"host": each} for each in hosts), *({"origin": each} for each in origins), *proxied]:
        for path in "/v1/collections", "/inspector", "/metrics":
            refused(api.http.get(path, headers=headers), 403, "forbidden_host")
        refused(api.send("delete", '{"ids": ["pay"]}', headers=headers), 403, "forbidden_host")


def test_in_development_a_peer_on_another_machine_is_refused(rag):
    async def status_for(peer):
        in_process = httpx2.ASGITransport(create_app(rag, ["kb"], dev=True), client=(peer, 1))
        async with httpx2.AsyncClient(transport=in_process, trust_env=False) as client:
            return (await client.get("http://localhost/healthz")).status_code

    assert [asyncio.run(status_for(peer)) for peer in ("127.0.0.1", "192.0.2.1")] == [200, 403]


def test_with_keys_any_host_name_is_served(api):
    assert api.http.get("/v1/collections", headers={"host": "example.com", **bearer()}).is_success
