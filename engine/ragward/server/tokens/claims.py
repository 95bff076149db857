"""Finds the caller in a token's claims, wherever its identity provider puts the parts."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ragward.model.access import check_caller
from ragward.model.checks import check_choice, check_label, check_list, check_name, show
from ragward.model.errors import InvalidInputError

PERMISSIONS = READ, WRITE, ADMIN = "ragward:read", "ragward:write", "ragward:admin"

Names = str | Sequence[str]

_MAX_PRINCIPALS = 2**16  # the search applies the limit of its own options


class Claims(NamedTuple):
    """The caller that a token describes. `expires` is in seconds since the epoch.

    `scopes` are among `PERMISSIONS`, whatever the provider calls them.
    """

    tenant: str
    principals: list[str]
    scopes: frozenset[str]
    expires: float
    subject: str | None = None


class ClaimReader:
    """Turns a token's payload into `Claims`. `Tokens` describes the arguments."""

    def __init__(
        self,
        *,
        tenant_claim: str = "tenant",
        subject_claim: str = "sub",
        principals_claim: str = "principals",
        principals_from: Mapping[str, str] | None = None,
        optional_claims: Names | None = None,
        implied_principals: Names | None = None,
        scope_claims: Names | None = None,
        scope_names: Mapping[str, Names] | None = None,
    ) -> None:
        self._tenant_claim = check_name("tenant_claim", tenant_claim)
        self._subject_claim = check_name("subject_claim", subject_claim)
        self._takes_strings = principals_from is not None  # a lone claim must list all principals
        self._prefixes = _prefixes(check_name("principals_claim", principals_claim), principals_from)
        self._optional = check_names("optional_claims", optional_claims)
        for claim in set(self._optional) - self._prefixes.keys():
            raise InvalidInputError(f"the optional claim {show(claim)} is not one that gives principals")
        self._implied = check_names("implied_principals", implied_principals)
        if self._implied:
            check_caller(self._implied, _MAX_PRINCIPALS)
        self._scope_claims = check_names("scope_claims", scope_claims)
        self.scope_names = _scope_names({} if scope_names is None else scope_names)

    def read(self, payload: dict[str, Any]) -> Claims:
        """Returns the caller, or raises an `InvalidInputError` that names the faulty claim."""
        permissions, tenant = self._permissions(payload), self._tenant(payload)
        principals = self._principals(payload) if READ in permissions else []
        if type(payload["exp"]) not in (int, float):
            raise InvalidInputError("the claim 'exp' must be a number")
        return Claims(tenant, principals, permissions, payload["exp"], self._subject(payload))

    def _permissions(self, payload: dict[str, Any]) -> frozenset[str]:
        stated: list[Any] = []
        for claim in self._scope_claims or ["scope" if "scope" in payload else "scp"]:
            if (value := _find(payload, claim)) is not None:
                stated += value.split() if isinstance(value, str) else check_list(_named(claim), value)
        return frozenset(
            permission
            for permission, names in self.scope_names.items()
            if any(name in stated for name in names)
        )

    def _tenant(self, payload: dict[str, Any]) -> str:
        if (value := _find(payload, self._tenant_claim)) is None:
            raise InvalidInputError(f"it lacks {_named(self._tenant_claim)}")
        if isinstance(value, list) and self._tenant_claim != "tenant":  # as Keycloak lists organizations
            if len(value) != 1:
                raise InvalidInputError(
                    f"{_named(self._tenant_claim)} must name one tenant, not {len(value)}"
                )
            (value,) = value
        return check_name(_named(self._tenant_claim), value)

    def _subject(self, payload: dict[str, Any]) -> str | None:
        value = _find(payload, self._subject_claim)
        if self._subject_claim == "sub" and not value:  # only a claim that the operator names is required
            return None
        return check_name(_named(self._subject_claim), value)

    def _principals(self, payload: dict[str, Any]) -> list[str]:
        """Returns all that the caller holds or raises, since a search with fewer could get past a `deny`."""
        principals = list(self._implied)
        for claim, prefix in self._prefixes.items():
            value, what = _find(payload, claim), _named(claim)
            if _is_withheld(payload, claim, value):
                raise InvalidInputError(
                    f"its provider left out {what}, as it does for a user in too many groups (groups "
                    "overage), and a search without it could get past a deny rule; have the provider send "
                    "only the groups that are assigned to this application"
                )
            if value is None and claim in self._optional:
                continue
            if value is None and self._takes_strings:
                raise InvalidInputError(f"it lacks {what}, which is not among the server's optional claims")
            values = [value] if self._takes_strings and isinstance(value, str) else check_list(what, value)
            item = f"a value of {what}"
            principals += [prefix + check_name(item, each) for each in values]
        check_caller(principals, _MAX_PRINCIPALS)
        return principals


def check_strings(what: str, given: Names | None) -> list[str]:
    """Returns one string or several as a list, which is empty only for None."""
    if given is None:
        return []
    listed = [given] if isinstance(given, str) else check_list(what, given)
    if not listed or not all(isinstance(each, str) for each in listed):
        raise InvalidInputError(f"{what} must be a string, or a list of at least one")
    return listed


def check_names(what: str, given: Names | None) -> list[str]:
    return [check_name(what, each) for each in check_strings(what, given)]


def _named(claim: str) -> str:
    return f"the claim {claim!r}"


def _find(claims: dict[str, Any], path: str) -> Any:
    """Returns the value at a dotted path, or None. A name may hold dots itself, as a URL does."""
    if path in claims:
        return claims[path]
    for name, inner in claims.items():
        if inner is not None and path.startswith(f"{name}."):
            if not isinstance(inner, dict):  # taken as missing, an optional claim would lose its principals
                raise InvalidInputError(f"{_named(name)} must be an object, to hold {path!r}")
            if (found := _find(inner, path.removeprefix(f"{name}."))) is not None:
                return found
    return None


def _is_withheld(payload: dict[str, Any], claim: str, value: object) -> bool:
    """Whether the token says that the claim is to be fetched from elsewhere.

    Entra ID can be set to send groups as `roles`, so its overage counts against any claim that is missing.
    """
    elsewhere = payload.get("_claim_names")  # OpenID Connect's distributed claims
    names = elsewhere.keys() if isinstance(elsewhere, dict) else ()
    if any(f"{claim}.".startswith(f"{name}.") for name in names):
        return True
    return value is None and ("groups" in names or bool(payload.get("hasgroups")))


def _prefixes(principals_claim: str, principals_from: Mapping[str, str] | None) -> dict[str, str]:
    if principals_from is None:
        return {principals_claim: ""}
    if principals_claim != "principals":
        raise InvalidInputError("give principals_claim or principals_from, but not both")
    if not isinstance(principals_from, Mapping) or not principals_from:
        raise InvalidInputError('principals_from must map claims to prefixes, such as {"groups": "group:"}')
    return {
        check_name("a claim in principals_from", claim): check_label("a prefix in principals_from", prefix)
        for claim, prefix in principals_from.items()
    }


def _scope_names(given: Mapping[str, Names]) -> dict[str, list[str]]:
    """Returns the names of each permission. One that is given none keeps its own."""
    if not isinstance(given, Mapping):
        raise InvalidInputError('scope_names must map permissions to names, such as {"read": "search/read"}')
    permissions = {each.removeprefix("ragward:"): each for each in PERMISSIONS}
    for key in given:
        check_choice("the permission of a scope name", key, tuple(permissions))
    return {
        permission: check_names("a scope name", given.get(key)) or [permission]
        for key, permission in permissions.items()
    }
