"""Identity providers on loopback. Each publishes keys, and issues tokens of the shape that it documents.

    with Entra("acme", "borealis") as entra:
        app = create_app(rag, ["kb"], tokens=entra.tokens())  # or `ragward serve`, with `entra.flags()`
        reader = entra.user("acme", "ada", ["hr"])  # holds ragward:tenant, user:ada and group:hr
        indexer = entra.app("acme", "write", "admin")

A claim that is given as None is left out.
"""

import json
import re
import shlex
import time
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

import ragward as rw
from ragward.server import Tokens
from tests.server.support import PATIENCE

MANUAL = Path(__file__).parents[2] / "docs/tokens.md"


@cache
def private_key(_name):
    return rsa.generate_private_key(65537, 2048)


def public_jwk(name, **fields):
    key = jwt.get_algorithm_by_name("RS256").to_jwk(private_key(name).public_key(), as_dict=True)
    return {"kty": "RSA", "kid": name, "use": "sig", "n": key["n"], "e": key["e"], **fields}


class KeyServer(ThreadingHTTPServer):
    """Answers with `status` and `body` while `awake` is set, and notes the user agent of each fetch."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, awake = self.server.status, self.server.body, self.server.awake
            self.server.agents.append(self.headers["user-agent"])
            awake.wait(PATIENCE)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/keys"
        self.status, self.body, self.agents, self.awake = 200, b"", [], Event()
        self.awake.set()

    def __enter__(self):
        Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self.shutdown()
        self.server_close()

    def publish(self, *keys):
        self.body = json.dumps({"keys": keys}).encode()


class Provider(KeyServer):
    """`heading` is that of its recipe in the manual, and `settings` say the same for `Tokens`."""

    def __init__(self, *tenants):
        super().__init__()
        self.issuers = sorted({self.issuer(tenant) for tenant in tenants or ["acme"]})
        self.publish(*self.keys())

    def keys(self):
        return [public_jwk("first", alg="RS256")]

    def tokens(self, **changed):
        settings = self.settings() | {"implied_principals": [rw.TENANT]} | changed
        return Tokens(jwks_url=self.url, issuer=self.issuers, **settings)

    def flags(self):
        """The manual's flags for `ragward serve`, with the address of these keys and with these issuers."""
        recipe = re.search(rf"## {self.heading}\n.*?\$ ragward serve(.*?)```", MANUAL.read_text(), re.DOTALL)
        rest = re.sub(r"--(jwks-url|jwt-issuer) \S+|\\\n", "", recipe[1])
        return [
            f"--jwks-url={self.url}",
            *(f"--jwt-issuer={each}" for each in self.issuers),
            *shlex.split(rest),
        ]

    def sign(self, tenant, stated, key="first", **changed):
        issued = datetime.now(UTC)  # the clock that PyJWT reads, which no test moves
        payload = {"iss": self.issuer(tenant), "iat": issued, "exp": time.time() + 3600} | stated | changed
        kept = {name: value for name, value in payload.items() if value is not None}
        return jwt.encode(kept, private_key(key), "RS256", {"kid": key})


class Entra(Provider):
    """Version 2 access tokens. A tenant is a directory, and its keys name no algorithm."""

    heading = "Entra ID"

    def settings(self):
        return {
            "audience": "API_CLIENT_ID",
            "tenant_claim": "tid",
            "subject_claim": "oid",
            "scope_claims": ["scp", "roles"],
            "scope_names": {"read": "Search", "write": "Index", "admin": "Administer"},
            "principals_from": {"oid": "user:", "groups": "group:"},
            "optional_claims": ["groups"],
        }

    def issuer(self, tenant):
        return f"https://login.microsoftonline.com/{tenant}/v2.0"

    def keys(self):
        return [public_jwk("first", x5t="first", issuer=self.issuer("{tenantid}"))]

    def user(self, tenant, name, groups=(), **changed):
        stated = self._common(tenant, name) | {"scp": "Search", "sub": f"{name}-in-this-app"}
        if len(groups) > 200:
            source = {"endpoint": f"https://graph.example.com/users/{name}/getMemberObjects"}
            stated |= {"_claim_names": {"groups": "src1"}, "_claim_sources": {"src1": source}}
        else:
            stated["groups"] = list(groups) or None
        return self.sign(tenant, stated, **changed)

    def app(self, tenant, *permissions, name="indexer", **changed):
        roles = [self.settings()["scope_names"][each] for each in permissions]
        return self.sign(tenant, self._common(tenant, name) | {"roles": roles, "sub": name}, **changed)

    def _common(self, tenant, name):
        return {"aud": "API_CLIENT_ID", "azp": "CALLER_CLIENT_ID", "tid": tenant, "oid": name, "ver": "2.0"}


class Cognito(Provider):
    """Access tokens of one user pool, to which a trigger has added `tenant`."""

    heading = "Cognito"

    def settings(self):
        return {
            "client_id": ["WEB_CLIENT_ID", "INDEXER_CLIENT_ID"],
            "scope_names": {each: f"ragward/{each}" for each in ("read", "write", "admin")},
            "principals_from": {"sub": "user:", "cognito:groups": "group:"},
            "optional_claims": ["cognito:groups"],
        }

    def issuer(self, _tenant):
        return "https://cognito-idp.REGION.amazonaws.com/POOL_ID"

    def user(self, tenant, name, groups=(), **changed):
        stated = self._common(tenant, name, "WEB_CLIENT_ID", "openid ragward/read")
        return self.sign(
            tenant, stated | {"username": name, "cognito:groups": list(groups) or None}, **changed
        )

    def app(self, tenant, *permissions, name="indexer", **changed):
        scope = " ".join(f"ragward/{each}" for each in permissions)
        return self.sign(tenant, self._common(tenant, name, "INDEXER_CLIENT_ID", scope), **changed)

    def _common(self, tenant, name, client, scope):
        stated = {"sub": name, "client_id": client, "token_use": "access", "scope": scope, "version": 2}
        return stated | {"tenant": tenant}


class Keycloak(Provider):
    """Access tokens of one realm with organizations. A user's groups are realm roles, such as `role:hr`."""

    heading = "Keycloak"

    def settings(self):
        return {
            "tenant_claim": "organization",
            "scope_claims": ["resource_access.ragward.roles"],
            "scope_names": {each: each for each in ("read", "write", "admin")},
            "principals_from": {"sub": "user:", "realm_access.roles": "role:"},
            "optional_claims": ["realm_access.roles"],
        }

    def issuer(self, _tenant):
        return "https://HOST/realms/REALM"

    def keys(self):
        return [public_jwk("encrypting", use="enc", alg="RSA-OAEP"), *super().keys()]

    def user(self, tenant, name, groups=(), **changed):
        stated = self._common(name, ["read"]) | {"realm_access": {"roles": list(groups)} if groups else None}
        return self.sign(tenant, stated | {"organization": [tenant]}, **changed)

    def app(self, tenant, *permissions, name="indexer", **changed):
        return self.sign(tenant, self._common(name, permissions) | {"organization": tenant}, **changed)

    def _common(self, name, roles):
        return {
            "aud": ["ragward", "account"],
            "azp": "portal",
            "typ": "Bearer",
            "sub": name,
            "scope": "openid profile organization",
            "resource_access": {"ragward": {"roles": list(roles)}, "account": {"roles": ["view-profile"]}},
        }
