"""The commands of the HTTP service."""

import atexit
import logging
import os
import time
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ragward.cli import answer_flags, flags, token_flags
from ragward.cli.output import answer, tell
from ragward.cli.settings import Settings, load
from ragward.cli.token_flags import option
from ragward.model.access import TENANT, check_caller
from ragward.model.checks import check_choice, show
from ragward.model.context import context
from ragward.model.errors import InvalidInputError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from ragward.server import Limits, McpOptions

# Secrets come only from variables, so that no settings file or process list shows them.
SECRET, PREVIOUS_SECRET = "RAGWARD_JWT_SECRET", "RAGWARD_JWT_PREVIOUS_SECRET"


def serve(
    collection: Annotated[
        list[str] | None, Option("--collection", metavar="NAME", help="Each one to serve. Default: default")
    ] = None,
    host: Annotated[str, option("host", "ADDRESS", "Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[int, option("workers", "N", "How many processes serve.", min=1, max=256)] = 1,
    dev: Annotated[bool, Option("--dev", help="Accept any token, or none. On loopback only.")] = False,
    public_key: token_flags.PublicKey = None,
    jwks_url: token_flags.JwksUrl = None,
    jwks_max_age: token_flags.JwksMaxAge = 3600,
    audience: token_flags.Audience = "ragward",
    client_id: token_flags.ClientId = None,
    issuer: token_flags.Issuer = None,
    tenant_claim: token_flags.TenantClaim = "tenant",
    subject_claim: token_flags.SubjectClaim = "sub",
    principals_claim: token_flags.PrincipalsClaim = "principals",
    principals_from: token_flags.PrincipalsFrom = None,
    optional_claim: token_flags.OptionalClaim = None,
    implied_principal: token_flags.ImpliedPrincipal = None,
    scope_claim: token_flags.ScopeClaim = None,
    scope_name: token_flags.ScopeName = None,
    public_url: token_flags.PublicUrl = None,
    mcp_origin: token_flags.McpOrigin = None,
    mcp_authorization_server: token_flags.McpAuthorizationServer = None,
    mcp_scope: token_flags.McpScope = None,
    mcp_filter_key: Annotated[
        list[str] | None, option("mcp-filter-key", "K", "Let an MCP client's model narrow by this metadata.")
    ] = None,
    mcp_setting: answer_flags.McpSetting = None,
    mcp_with: answer_flags.McpWith = None,
    answer_url: answer_flags.Url = None,
    answer_model: answer_flags.Model = None,
    answer_provider: answer_flags.Provider = "openai",
    answer_no_api_key: answer_flags.NoApiKey = False,
    answer_instructions: answer_flags.Instructions = None,
    answer_parameter: answer_flags.Parameter = None,
    answer_setting: answer_flags.Setting = None,
    answer_filter_key: answer_flags.FilterKey = None,
    answer_with: answer_flags.With = None,
    limit: Annotated[list[str] | None, option("limit", "K=V", "Such as max_reads=128.")] = None,
    ocr: Annotated[str, option("ocr", "LANGUAGES", "Recognise these in uploaded scans, as in eng+deu.")] = "",
    audit: Annotated[
        str | None, Option(metavar="FILE", help="Append a JSON line for each search, read and write.")
    ] = None,
    audit_queries: Annotated[
        bool, Option("--audit-queries", help="Put each query into that file too.")
    ] = False,
    access_log: Annotated[
        bool, Option("--access-log", help="Log each request's id, route and status.")
    ] = False,
    reranker: flags.Reranker = None,
    shared: flags.Shared = None,
    store: flags.Store = None,
    tenant: Annotated[
        str | None, Option(metavar="NAME", help="Whose credentials check the store. Tokens name their own.")
    ] = None,
) -> None:
    """Serve search and indexing over HTTP. The variable RAGWARD_JWT_SECRET may hold the tokens' key."""
    settings = load(store, None, tenant, shared=shared, audit=audit, audit_queries=audit_queries or None)
    keys = {
        "secret": [os.environ[name] for name in (SECRET, PREVIOUS_SECRET) if name in os.environ] or None,
        "public_key": [path.read_text("utf-8-sig", "replace") for path in public_key or []] or None,
        "jwks_url": jwks_url,
    }
    if dev == any(key is not None for key in keys.values()):
        raise InvalidInputError(
            f"--dev checks no key; leave it out, or remove {SECRET} and the other keys"
            if dev
            else f"there is no key to verify tokens with; set {SECRET}, or give --jwt-public-key or "
            "--jwks-url. To try the server on this machine without one, give --dev"
        )
    verifying: dict[str, Any] = {
        **keys,
        "jwks_max_age": jwks_max_age,
        "audience": audience,
        "client_id": client_id or None,
        "issuer": issuer or None,
        "tenant_claim": tenant_claim,
        "subject_claim": subject_claim,
        "principals_claim": principals_claim,
        "principals_from": token_flags.prefixes_of(principals_from),
        "optional_claims": optional_claim or None,
        "implied_principals": implied_principal or None,
        "scope_claims": scope_claim or None,
        "scope_names": token_flags.scope_names_of(scope_name),
    }
    from ragward.server import McpOptions, Tokens, running

    if not dev:
        Tokens(**verifying)  # refuses a bad key before any worker starts
    mcp = McpOptions(
        **answer_flags.settings_of(mcp_setting, "--mcp-setting"),
        with_collections=mcp_with or (),
        filter_keys=mcp_filter_key or (),
        public_url=public_url,
        origins=mcp_origin or (),
        authorization_servers=mcp_authorization_server or (),
        scopes=mcp_scope or (),
    )
    chat = answer_flags.chat_of(
        answer_url,
        answer_model,
        answer_provider,
        answer_no_api_key,
        answer_instructions,
        answer_parameter,
        answer_setting,
        answer_filter_key,
        answer_with,
    )
    limits, names = _limits(limit or []), collection or [settings.collection]
    with running.bind(host, port, loopback_only=dev) as listener:
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        tell(f"Warming up to serve {', '.join(names)} at {address} (the inspector: {address}/inspector)")
        if dev:
            tell("In development: anyone on this machine can read and change every tenant's data.")
        make_app = partial(
            _app, settings, names, None if dev else verifying, limits, mcp, chat, reranker, ocr, access_log
        )
        running.run(make_app, listener, workers, limits)


def token(
    principal: Annotated[
        list[str] | None, Option("--principal", metavar="P", help=f"Each one to hold. Default: {TENANT}")
    ] = None,
    scope: Annotated[
        list[str] | None, Option(metavar="read|write|admin", help="Each one to grant. Default: read")
    ] = None,
    subject: Annotated[str | None, Option(metavar="NAME", help="Who holds it, for the audit trail.")] = None,
    expires_in: Annotated[
        int, Option(metavar="SECONDS", min=1, max=2**31, help="How long it is valid.")
    ] = 3600,
    audience: token_flags.Audience = "ragward",
    dev: Annotated[bool, Option("--dev", help="Leave it unsigned, for `ragward serve --dev`.")] = False,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Mint a token for development, signed with RAGWARD_JWT_SECRET."""
    settings = load(None, None, tenant)
    principals = sorted(check_caller(principal or [TENANT], settings.options.max_principals))
    for name in scope or []:
        check_choice("--scope", name, ("read", "write", "admin"))
    if not dev and SECRET not in os.environ:
        raise InvalidInputError(f"set {SECRET} to the server's secret, or give --dev for an unsigned token")
    from ragward.server.tokens import Claims, mint

    scopes = frozenset(f"ragward:{name}" for name in scope or ["read"])
    claims = Claims(settings.tenant, principals, scopes, int(time.time()) + expires_in, subject)
    minted = mint(claims, audience, None if dev else os.environ[SECRET])
    answer(as_json, {"token": minted, "expires": claims.expires}, minted)


def _limits(pairs: list[str]) -> "Limits":
    from ragward.server import Limits

    given: dict[str, Any] = flags.metadata_of(pairs, "--limit")
    names = [field.name for field in fields(Limits)]
    for name in given.keys() - names:
        raise InvalidInputError(f"there is no limit {show(name)}; the limits are {', '.join(names)}")
    return Limits(**given)


def _app(
    settings: Settings,
    names: list[str],
    verifying: dict[str, Any] | None,
    limits: "Limits",
    mcp: "McpOptions",
    chat: answer_flags.Chat | None,
    reranker: str | None,
    ocr: str,
    logs_requests: bool,
) -> "FastAPI":
    """Opens the store and builds the app, in the process that serves it. `verifying` is None with --dev."""
    from ragward.cli.session import rag_over, store_of
    from ragward.server import Tokens, create_app
    from ragward.server.request_ids import access_log

    if logs_requests:
        access_log.setLevel(logging.INFO)
        access_log.addHandler(logging.StreamHandler())
    with context(settings.tenant, settings.region, settings.environment):
        rag = rag_over(store_of(settings), replace(settings, collection=names[0]))
        for name in names if settings.language else []:
            # A request would create it for English.
            creator = settings.shared[name].owner if name in settings.shared else settings.tenant
            with context(creator):
                rag.index(name, [], language=settings.language)
    atexit.register(rag.close)
    return create_app(
        rag,
        names,
        tokens=None if verifying is None else Tokens(**verifying),
        dev=verifying is None,
        limits=limits,
        mcp=mcp,
        answers=chat.answer_options(settings) if chat else None,
        reranker=settings.reranker(reranker),
        tenant=settings.tenant,
        region=settings.region,
        environment=settings.environment,
        ocr=ocr,
    )
