"""The key of a credential, and the protocol of a resolver."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError


@dataclass(frozen=True, kw_only=True)
class CredentialKey:
    """Names one credential, and holds no secret. Every part is compared exactly."""

    tenant: str
    region: str | None = None
    environment: str = "production"
    provider: str
    """`AI:<provider id>` for a model, `AI.VectorStore:<provider id>` for a store."""
    name: str = "default"

    def __post_init__(self) -> None:
        check_name("tenant", self.tenant)
        if self.region is not None:
            check_name("region", self.region)
        check_name("environment", self.environment)
        check_name("credential_name", self.name)
        kind, _, provider_id = check_name("provider", self.provider).partition(":")
        if kind not in ("AI", "AI.VectorStore") or not provider_id.strip():
            raise InvalidInputError(
                "provider must be 'AI:<provider id>' for a model or 'AI.VectorStore:<provider id>' "
                f"for a store, not {show(self.provider)}"
            )

    def __str__(self) -> str:
        region = "no region" if self.region is None else f"region {show(self.region)}"
        return (
            f"credential {show(self.name)} of tenant {show(self.tenant)} for {show(self.provider)} "
            f"({region}, environment {show(self.environment)})"
        )


class CredentialResolver(Protocol):
    """Looks up credentials. It is asked on every call, from any thread.

    A resolver may also have `locate(key, fields) -> str`, which tells an error where missing fields belong.
    """

    def resolve(self, key: CredentialKey) -> Mapping[str, str] | None:
        """Returns the fields, such as `api_key`, or None if this exact key has none. An outage must raise."""


def check_resolver(credentials: object) -> None:
    """Raises unless given a resolver or None. The error quotes nothing, as the value may be a key."""
    if credentials is not None and (isinstance(credentials, type) or not hasattr(credentials, "resolve")):
        found = "a class" if isinstance(credentials, type) else type(credentials).__name__
        raise InvalidInputError(
            f"credentials must be a resolver such as EnvironmentCredentials(), not {found}"
        )
