"""Credentials held by the process."""

from collections.abc import Mapping

from ragward.credentials.protocol import CredentialKey
from ragward.model.checks import check_name
from ragward.model.errors import InvalidInputError


class MemoryCredentials:
    """A resolver that returns what `set` was given. It is meant for development and tests."""

    def __init__(self) -> None:
        self._fields: dict[CredentialKey, dict[str, str]] = {}

    def set(
        self,
        *,
        tenant: str,
        provider: str,
        name: str = "default",
        region: str | None = None,
        environment: str = "production",
        **fields: str,
    ) -> None:
        """Adds or rotates a credential."""
        if not fields:
            raise InvalidInputError("a credential needs its fields, such as api_key=...")
        key = CredentialKey(
            tenant=tenant, region=region, environment=environment, provider=provider, name=name
        )
        self._fields[key] = {field: check_name(field, value) for field, value in fields.items()}

    def resolve(self, key: CredentialKey) -> Mapping[str, str] | None:
        fields = self._fields.get(key)
        return None if fields is None else fields.copy()
