"""The flags of `serve` that say which tokens to accept, and how MCP clients get one."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ragward.model.checks import show
from ragward.model.errors import InvalidInputError


def option(name: str, metavar: str, help: str, **more: Any) -> Any:
    """Declares a flag that a variable can also set, such as RAGWARD_JWKS_URL for --jwks-url."""
    variable = f"RAGWARD_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", metavar=metavar, envvar=variable, help=help, **more)


PublicKey = Annotated[
    list[Path] | None,
    option("jwt-public-key", "FILE", "A PEM key that verifies tokens.", exists=True, dir_okay=False),
]
JwksUrl = Annotated[str | None, option("jwks-url", "URL", "Where the keys are published.")]
JwksMaxAge = Annotated[int, option("jwks-max-age", "SECONDS", "How old the keys may grow in an outage.")]
Audience = Annotated[str, option("jwt-audience", "NAME", "The `aud` of a token.")]
ClientId = Annotated[
    list[str] | None, option("jwt-client-id", "ID", "Each `client_id` to accept in a token without `aud`.")
]
Issuer = Annotated[
    list[str] | None, option("jwt-issuer", "NAME", "Each `iss` to accept. Required with --jwks-url.")
]
TenantClaim = Annotated[str, option("tenant-claim", "CLAIM", "The claim with the tenant.")]
SubjectClaim = Annotated[str, option("subject-claim", "CLAIM", "The claim that says who the caller is.")]
PrincipalsClaim = Annotated[str, option("principals-claim", "CLAIM", "The claim with all principals.")]
PrincipalsFrom = Annotated[
    list[str] | None,
    option("principals-from", "CLAIM=PREFIX", "Each claim to make principals of, such as groups=group:"),
]
OptionalClaim = Annotated[
    list[str] | None, option("optional-claim", "CLAIM", "Each of those claims that a reader may lack.")
]
ImpliedPrincipal = Annotated[
    list[str] | None, option("implied-principal", "P", "Each principal that every reader holds.")
]
ScopeClaim = Annotated[
    list[str] | None, option("scope-claim", "CLAIM", "Each claim with scopes. Default: scope, or else scp")
]
ScopeName = Annotated[
    list[str] | None,
    option("scope-name", "read|write|admin=NAME", "Each name that the provider has for a scope."),
]

PublicUrl = Annotated[
    str | None, option("public-url", "URL", "The server's address as MCP clients write it.")
]
McpOrigin = Annotated[
    list[str] | None, option("mcp-origin", "ORIGIN", "Each other `Origin` that may use MCP.")
]
McpAuthorizationServer = Annotated[
    list[str] | None,
    option("mcp-authorization-server", "URL", "Each one to sign in at. Default: the only issuer"),
]
McpScope = Annotated[
    list[str] | None, option("mcp-scope", "NAME", "Each one for clients to ask for. Default: the read scope")
]


def prefixes_of(pairs: list[str] | None) -> dict[str, str] | None:
    prefixes: dict[str, str] = {}
    for claim, prefix in _split("--principals-from", "CLAIM=PREFIX", pairs):
        if prefixes.setdefault(claim, prefix) != prefix:
            raise InvalidInputError(f"--principals-from gives the claim {show(claim)} two prefixes")
    return prefixes or None


def scope_names_of(pairs: list[str] | None) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for permission, name in _split("--scope-name", "read=NAME, write=NAME or admin=NAME", pairs):
        names.setdefault(permission, []).append(name)
    return names


def _split(flag: str, form: str, pairs: list[str] | None) -> list[list[str]]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InvalidInputError(f"{flag} takes {form}, not {show(pair)}")
    return [pair.split("=", 1) for pair in pairs or []]
