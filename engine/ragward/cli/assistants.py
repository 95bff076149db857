"""The commands that let a language model search: `ask` and `mcp`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ragward.cli import flags
from ragward.cli.settings import Settings, load_for_search
from ragward.model.access import TENANT, check_caller
from ragward.model.errors import InvalidInputError

if TYPE_CHECKING:
    from ragward.service.rag import Rag

Principals = Annotated[
    list[str] | None,
    Option("--principal", metavar="P", help=f"A principal that the user holds. Default: {TENANT}"),
]
FilterKeys = Annotated[
    list[str] | None, Option("--filter-key", metavar="K", help="Let the model narrow by this metadata.")
]


def ask(
    question: Annotated[str, Argument(metavar="QUESTION")],
    base_url: Annotated[
        str,
        Option(metavar="URL", envvar="RAGWARD_CHAT_URL", help="An OpenAI-protocol endpoint, with its /v1."),
    ],
    model: Annotated[
        str, Option(metavar="NAME", envvar="RAGWARD_CHAT_MODEL", help="A model there that can call tools.")
    ],
    provider_id: Annotated[
        str, Option(metavar="ID", envvar="RAGWARD_CHAT_PROVIDER", help="Selects the tenant's key.")
    ] = "openai",
    no_api_key: Annotated[
        bool, Option("--no-api-key", help="For a loopback endpoint that takes none.")
    ] = False,
    principal: Principals = None,
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    filter_key: FilterKeys = None,
    mode: flags.Mode = "hybrid",
    max_per_document: flags.MaxPerDocument = None,
    neighbours: flags.Neighbours = 0,
    reranker: flags.Reranker = None,
    store: flags.Store = None,
    collection: flags.Collections = None,
    shared: flags.Shared = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Have a language model answer from the documents, and list the passages that it cites."""
    if not question.strip():
        raise InvalidInputError("the question is blank")
    settings, names = load_for_search(store, collection, tenant, shared=shared)
    scope: dict[str, Any] = {"principals": principal or [TENANT], "where": flags.where_of(where, where_json)}
    arguments = _search_arguments(settings, filter_key, mode, max_per_document, neighbours, reranker)
    from ragward.cli.answering import answer_question
    from ragward.cli.resolvers import credentials_of
    from ragward.tools import Assistant, OpenAIChat, read_tool, ref_of, search_tool

    chat = OpenAIChat(
        model,
        base_url=base_url,
        credentials=None if no_api_key else credentials_of(settings),
        provider_id=provider_id,
        require_api_key=not no_api_key,
    )
    with chat, _open_for_search(settings, names) as rag:
        search = search_tool(rag, names, **scope, **arguments, ref_of=ref_of)
        assistant = Assistant(chat, [search, read_tool(rag, names, **scope)])
        answer_question(assistant, question, as_json, names_collections=len(names) > 1)


def mcp(
    principal: Principals = None,
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    filter_key: FilterKeys = None,
    mode: flags.Mode = "hybrid",
    max_per_document: flags.MaxPerDocument = None,
    neighbours: flags.Neighbours = 0,
    reranker: flags.Reranker = None,
    store: flags.Store = None,
    collection: flags.Collections = None,
    shared: flags.Shared = None,
    tenant: flags.Tenant = None,
) -> None:
    """Serve search and reading to an MCP client over stdio, as this tenant and these principals."""
    settings, names = load_for_search(store, collection, tenant, shared=shared)
    arguments = _search_arguments(settings, filter_key, mode, max_per_document, neighbours, reranker)
    arguments["where"] = flags.where_of(where, where_json)
    principals = check_caller(principal or [TENANT], settings.options.max_principals)
    import asyncio

    from ragward.integrations.mcp import Caller, mcp_server, serve_stdio
    from ragward.model.context import current_context

    with _open_for_search(settings, names) as rag:
        caller = Caller(principals=principals, **vars(current_context()))
        asyncio.run(serve_stdio(mcp_server(rag, names, caller, **arguments)))


def _search_arguments(
    settings: Settings,
    filter_keys: list[str] | None,
    mode: str,
    max_per_document: int | None,
    neighbours: int,
    reranker: str | None,
) -> dict[str, Any]:
    return {
        "filter_keys": filter_keys or [],
        "mode": mode,
        "max_per_document": max_per_document,
        "neighbours": neighbours,
        "reranker": settings.reranker(reranker),
    }


@contextmanager
def _open_for_search(settings: Settings, collections: list[str]) -> Iterator["Rag"]:
    """Opens the collections with the local model that they record, whatever model the settings name."""
    from ragward.cli.session import open_session

    device = {key: value for key, value in settings.model.items() if key == "device"}
    with open_session(replace(settings, model=device)) as session:
        for name in collections:
            session.language(name)  # raises if it is not there
        yield session.rag
