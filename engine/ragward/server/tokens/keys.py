"""The keys that verify tokens: secrets, public keys, and the key set that a provider publishes."""

import time
from importlib.metadata import version
from math import inf
from threading import Event, Lock, Thread
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from ragward.credentials.endpoints import is_loopback
from ragward.model.checks import check_integer, check_name
from ragward.model.errors import InvalidInputError
from ragward.server.errors import Refusal, log_failure

_MIN_SECRET_BYTES, _MIN_RSA_BITS = 32, 2048
_CURVES = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_JWKS_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "EdDSA", *_CURVES.values())

_FRESH_SECONDS, _LONGEST_MAX_AGE = 300, 7 * 86_400
_FETCH_SECONDS = 5
_SECONDS_AFTER_SUCCESS, _SECONDS_AFTER_FAILURE = 30, 10  # the least time from one fetch to the next


class Key(NamedTuple):
    material: Any
    algorithm: str


def secret_key(secret: str) -> Key:
    encoded = secret.encode(errors="surrogateescape")
    if len(encoded) < _MIN_SECRET_BYTES:
        raise InvalidInputError(
            f"a secret needs at least {_MIN_SECRET_BYTES} bytes; make one with `openssl rand -hex 32`"
        )
    try:
        return Key(jwt.get_algorithm_by_name("HS256").prepare_key(encoded), "HS256")
    except jwt.InvalidKeyError:
        raise InvalidInputError("the secret is a public or private key; give it as a public key") from None


def pem_key(pem: str) -> Key:
    try:
        key = load_pem_public_key(pem.encode())
    except (ValueError, UnsupportedAlgorithm):
        raise InvalidInputError("a public key must be PEM that starts with BEGIN PUBLIC KEY") from None
    if isinstance(key, rsa.RSAPublicKey) and key.key_size >= _MIN_RSA_BITS:
        return Key(key, "RS256")
    if isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name in _CURVES:
        return Key(key, _CURVES[key.curve.name])
    if isinstance(key, ed25519.Ed25519PublicKey):
        return Key(key, "EdDSA")
    raise InvalidInputError("a public key must be RSA of 2,048 bits or more, P-256, P-384, P-521 or Ed25519")


class KeySet:
    """The keys at a JWKS address, fetched again when they are 5 minutes old or lack a token's key.

    While fetches fail, the last keys serve until they are `max_age` seconds old. It is thread-safe.
    """

    def __init__(self, url: str, max_age: int) -> None:
        self._client = jwt.PyJWKClient(
            _checked_url(url),
            cache_jwk_set=False,
            headers={"User-Agent": f"ragward/{version('ragward')}"},  # some hosts refuse urllib's
            timeout=_FETCH_SECONDS,
        )
        self._max_age = check_integer("jwks_max_age", max_age, _FRESH_SECONDS, _LONGEST_MAX_AGE)
        self._keys: dict[str | None, Key] = {}
        self._tried = self._fetched = -inf  # the start of the last fetch, and of the last that succeeded
        self._lock, self._done, self._wait_until = Lock(), Event(), -inf

    def find(self, key_id: str) -> Key | None:
        """Returns the key, or None if the provider has no such key. Raises a 503 if that is not known."""
        if key_id not in self._keys or self._age() >= _FRESH_SECONDS:
            self.refresh()
        with self._lock:
            key = self._keys.get(key_id)
            if self._age() >= self._max_age or (key is None and self._is_failing()):
                raise Refusal(503, "keys_unavailable", "the signing keys could not be fetched")
        return key

    def refresh(self) -> None:
        """Starts a fetch unless one began just now. Waits for it, unless old keys are bridging an outage."""
        with self._lock:
            now, failing = time.monotonic(), self._is_failing()
            if now - self._tried >= (_SECONDS_AFTER_FAILURE if failing else _SECONDS_AFTER_SUCCESS):
                self._tried, self._done = now, Event()
                self._wait_until = now if failing and self._age() < self._max_age else now + _FETCH_SECONDS
                Thread(target=self._fetch, args=(now, self._done), name="key set", daemon=True).start()
            done, seconds = self._done, self._wait_until - now
        done.wait(max(seconds, 0))

    def _age(self) -> float:
        return time.monotonic() - self._fetched

    def _is_failing(self) -> bool:
        """Whether the last fetch has failed, or has yet to end."""
        return self._fetched < self._tried

    def _fetch(self, started: float, done: Event) -> None:
        try:
            keys = {
                each.key_id: Key(each.key, each.algorithm_name)
                for each in self._client.get_signing_keys()
                if each.algorithm_name in _JWKS_ALGORITHMS
            }
            with self._lock:
                if started > self._fetched:  # a slow reply must not bring back a withdrawn key
                    self._keys, self._fetched = keys, started
        except Exception as error:
            log_failure("keys_unavailable", error)
        finally:
            done.set()


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(check_name("the JWKS address", url))
    except ValueError:
        raise InvalidInputError("the JWKS address is not a URL") from None
    if not (parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))):
        raise InvalidInputError("the JWKS address must be https://, unless it is on loopback")
    return url
