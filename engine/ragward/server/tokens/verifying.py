"""Checks a token's signature, issuer, audience and times, and mints tokens for development."""

import time
from collections.abc import Mapping
from math import inf
from typing import Any

import jwt

from ragward.model.checks import check_name
from ragward.model.errors import InvalidInputError
from ragward.server.errors import Refusal
from ragward.server.tokens.claims import ClaimReader, Claims, Names, check_names, check_strings
from ragward.server.tokens.keys import Key, KeySet, pem_key, secret_key

_CLOCK_SKEW_SECONDS = 30  # allowed for `nbf` and `iat`, but not for `exp`


class Tokens:
    """Verifies tokens against exactly one of `secret`, `public_key` (PEM) and `jwks_url`.

    The first two also take a list, for the time of a rotation. The key fixes the algorithm; a token never
    chooses it. A token's `iss` must equal an `issuer`. `jwks_url` requires one, because a provider may sign
    for all of its customers with the same keys. In an outage, its last keys serve until they are
    `jwks_max_age` seconds old. A token without `aud` is accepted only if it has a listed `client_id`.

    A claim is named by its dotted path. `principals_from` maps claims to the prefix that their values get,
    and replaces `principals_claim`. A reader's token must have each of them, except the `optional_claims`,
    and also holds the `implied_principals`. `scope_names` maps `read`, `write` and `admin` to the names
    that grant them in any of the `scope_claims`.
    """

    def __init__(
        self,
        *,
        secret: Names | None = None,
        public_key: Names | None = None,
        jwks_url: str | None = None,
        jwks_max_age: int = 3600,
        audience: str = "ragward",
        client_id: Names | None = None,
        issuer: Names | None = None,
        tenant_claim: str = "tenant",
        subject_claim: str = "sub",
        principals_claim: str = "principals",
        principals_from: Mapping[str, str] | None = None,
        optional_claims: Names | None = None,
        implied_principals: Names | None = None,
        scope_claims: Names | None = None,
        scope_names: Mapping[str, Names] | None = None,
    ) -> None:
        if sum(source is not None for source in (secret, public_key, jwks_url)) != 1:
            raise InvalidInputError("give exactly one of a secret, a public key and a JWKS address")
        self._keys = [
            *map(secret_key, check_strings("secret", secret)),
            *map(pem_key, check_strings("public_key", public_key)),
        ]
        self._key_set = None if jwks_url is None else KeySet(jwks_url, jwks_max_age)
        self._audience = check_name("audience", audience)
        self._client_ids = check_names("client_id", client_id)
        self.issuers = check_names("issuer", issuer)
        if self._key_set and not self.issuers:
            raise InvalidInputError(
                "a JWKS address needs the issuers to accept, since a provider's keys may also sign for its "
                "other customers; give the exact `iss` of your tokens with --jwt-issuer, or as `issuer`"
            )
        self._reader = ClaimReader(
            tenant_claim=tenant_claim,
            subject_claim=subject_claim,
            principals_claim=principals_claim,
            principals_from=principals_from,
            optional_claims=optional_claims,
            implied_principals=implied_principals,
            scope_claims=scope_claims,
            scope_names=scope_names,
        )
        self.scope_names = self._reader.scope_names

    def verify(self, token: str, resource: str | None = None) -> Claims:
        """Returns the token's claims, or raises a `Refusal`. It may block while it fetches keys.

        `resource` is the URL that is being called, which counts as an audience too (RFC 8707).
        """
        try:
            payload = self._payload(token)
        except jwt.PyJWTError as error:
            raise _unauthorised(_reason(error)) from None
        self._check_audience(payload, resource)
        claims = _read(self._reader, payload)
        if claims.expires <= time.time():
            raise _unauthorised("it has expired")
        return claims

    def warm_up(self) -> None:
        """Fetches the published keys, so that they are at hand in an outage. A failure is only logged."""
        if self._key_set:
            self._key_set.refresh()

    def _payload(self, token: str) -> dict[str, Any]:
        for key in self._candidates(jwt.get_unverified_header(token).get("kid")):
            try:
                return jwt.decode(
                    token,
                    key.material,
                    [key.algorithm],
                    {"require": ["exp"], "verify_aud": False},  # `_check_audience` follows
                    issuer=self.issuers or None,
                    leeway=_CLOCK_SKEW_SECONDS,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
        raise _unauthorised("it is not signed with a key and algorithm of this server")

    def _candidates(self, key_id: str | None) -> list[Key]:
        if self._key_set is None or key_id is None:
            return self._keys
        return [key] if (key := self._key_set.find(key_id)) else []

    def _check_audience(self, payload: dict[str, Any], resource: str | None) -> None:
        if (stated := payload.get("aud")) is not None:
            audiences = stated if isinstance(stated, list) else [stated]
            if self._audience not in audiences and not (resource and resource in audiences):
                raise _unauthorised("it is for another audience")
        elif not self._client_ids:
            raise _unauthorised("it lacks the claim 'aud'")
        elif payload.get("client_id") not in self._client_ids:
            raise _unauthorised("it lacks the claim 'aud', and its 'client_id' is not one of this server's")


def unverified(token: str, resource: str | None = None) -> Claims:
    """Returns whatever the token claims, without checking it. This is for development only."""
    try:
        payload = jwt.decode(token, options={"verify_signature": False, "verify_sub": True})
    except jwt.PyJWTError as error:
        raise _unauthorised(_reason(error)) from None
    return _read(ClaimReader(), {"exp": inf} | payload)


def mint(claims: Claims, audience: str, secret: str | None) -> str:
    """Returns a token for the claims. Without a secret it is unsigned, for a development server."""
    payload = {
        "aud": check_name("audience", audience),
        "exp": int(claims.expires),
        "tenant": claims.tenant,
        "principals": claims.principals,
        "scope": " ".join(sorted(claims.scopes)),
    } | ({} if claims.subject is None else {"sub": claims.subject})
    return jwt.encode(payload, "", "none") if secret is None else jwt.encode(payload, *secret_key(secret))


def _read(reader: ClaimReader, payload: dict[str, Any]) -> Claims:
    try:
        return reader.read(payload)
    except InvalidInputError as error:
        raise _unauthorised(str(error)) from None


def _unauthorised(reason: str) -> Refusal:
    return Refusal(401, "invalid_token", f"the token is refused: {reason}")


def _reason(error: jwt.PyJWTError) -> str:
    if isinstance(error, jwt.MissingRequiredClaimError):
        return f"it lacks the claim {error.claim!r}"
    reasons: dict[type[Exception], str] = {
        jwt.ExpiredSignatureError: "it has expired",
        jwt.ImmatureSignatureError: "it is not valid yet",
        jwt.InvalidIssuerError: "it is from another issuer",
    }
    return reasons.get(type(error), "it is not a well-formed JWT")
