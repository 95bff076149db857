"""The commands that search, and that explain a search. They take the same flags."""

import sys
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ragward.cli import flags
from ragward.cli.everyday import Held, ids_meant
from ragward.cli.output import answer, labelled, safe_text, tell, write
from ragward.cli.settings import Settings, load_for_search
from ragward.model.access import TENANT
from ragward.model.checks import show
from ragward.model.packing import NOTHING_RELEVANT

if TYPE_CHECKING:
    from ragward.cli.session import Session

Query = Annotated[str, Argument(metavar="QUERY", help="Plain text. Put -- before one that starts with -.")]
OnlyIds = Annotated[
    list[str] | None,
    Option("--id", metavar="ID", help="Only this document, by id or path. It may be repeated."),
]
MustContain = Annotated[
    list[str] | None, Option(metavar="PHRASE", help="Only chunks with this text. It may be repeated.")
]
TopK = Annotated[int | None, Option(metavar="N", help="How many hits. Default: 5")]
Fusion = Annotated[str, Option(metavar="auto|rrf", help="How they are joined.")]
MinSimilarity = Annotated[float | None, Option(metavar="COSINE", help="Drop hits below this.")]
Exact = Annotated[bool, Option("--exact", help="Score every readable vector.")]
Distinct = Annotated[bool, Option("--distinct/--no-distinct", help="Give copies of one text one place.")]
HostedModel = Annotated[str | None, Option(metavar="PROVIDER:MODEL", help="The collection's hosted model.")]

# `Rag.search` takes these as they are.
_PLAIN_FLAGS = (
    "must_contain",
    "top_k",
    "mode",
    "fusion",
    "min_similarity",
    "exact",
    "distinct",
    "max_per_document",
    "neighbours",
)


def search(
    query: Query,
    principal: Held = None,
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    ids: OnlyIds = None,
    must_contain: MustContain = None,
    top_k: TopK = None,
    mode: flags.Mode = "hybrid",
    fusion: Fusion = "auto",
    min_similarity: MinSimilarity = None,
    exact: Exact = False,
    distinct: Distinct = True,
    max_per_document: flags.MaxPerDocument = None,
    neighbours: flags.Neighbours = 0,
    reranker: flags.Reranker = None,
    embedder: HostedModel = None,
    context: Annotated[bool, Option("--context", help="Print the context for a language model.")] = False,
    store: flags.Store = None,
    collection: flags.Collections = None,
    shared: flags.Shared = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Find the best passages that the caller may read."""
    settings, names, how = _prepare(locals())
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        languages = {name: session.language(name) for name in names}
        result = session.rag.search(names, query, ids=_meant(session, names, ids) if ids else None, **how)
    if as_json:
        answer(as_json, result)
    elif context:
        write(sys.stdout, safe_text(result.context))
    elif result.hits:
        from ragward.cli.hits import show_hits

        if result.relevant is False:
            tell(NOTHING_RELEVANT)
        show_hits(result.hits, query, languages)
    else:
        hits = "hits with those phrases" if must_contain else "hits"
        tell(f"No {hits} in tenant {show(settings.tenant)} for --principal {', '.join(how['principals'])}.")


def explain(
    query: Query,
    document: Annotated[
        str, Argument(metavar="ID", help="An id, an indexed file's path, or a cited source.")
    ],
    principal: Held = None,
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    ids: OnlyIds = None,
    must_contain: MustContain = None,
    top_k: TopK = None,
    mode: flags.Mode = "hybrid",
    fusion: Fusion = "auto",
    min_similarity: MinSimilarity = None,
    exact: Exact = False,
    distinct: Distinct = True,
    max_per_document: flags.MaxPerDocument = None,
    neighbours: flags.Neighbours = 0,
    reranker: flags.Reranker = None,
    embedder: HostedModel = None,
    store: flags.Store = None,
    collection: flags.Collections = None,
    shared: flags.Shared = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Tell why a search does or does not return a document."""
    settings, names, how = _prepare(locals())
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        for name in names:
            session.language(name)  # refuses a missing collection, with advice
        how["ids"] = _meant(session, names, ids) if ids else None
        explained = partial(session.rag.explain, names, query, **how)
        readings = [explained(id=id) for id in _meant(session, names, [document], warn=False)]
        found = next((each for each in readings if each.reason != "missing"), readings[0])
        is_guest = all(map(session.is_guest, names))
        if found.reason == "missing" and not (is_guest or session.rag.collections()):
            tell(f"Tenant {show(settings.tenant)} has no documents in any collection. Check its name.")
    facts = {
        name.replace("_", " "): f"{value:.3f}" if isinstance(value, float) else value
        for name, value in vars(found).items()
        if value is not None and name != "detail"
    }
    answer(as_json, found, found.detail, *labelled(facts))


def _prepare(given: dict[str, Any]) -> tuple[Settings, list[str], dict[str, Any]]:
    """Turns the flags into settings, the collections, and the keywords of `Rag.search` other than `ids`."""
    settings, names = load_for_search(
        given["store"],
        given["collection"],
        given["tenant"],
        embedder=given["embedder"],
        shared=given["shared"],
    )
    device = {key: value for key, value in settings.model.items() if key == "device"}
    if given["embedder"] is None:  # a configured model is for new collections: this one has its own
        settings = replace(settings, model=device)
    how = {name: given[name] for name in _PLAIN_FLAGS}
    how["principals"] = given["principal"] or [TENANT]
    how["where"] = flags.where_of(given["where"], given["where_json"])
    how["reranker"] = settings.reranker(given["reranker"])
    return settings, names, how


def _meant(session: "Session", collections: list[str], names: list[str], warn: bool = True) -> list[str]:
    """Returns the ids that these ids or paths may stand for."""
    from ragward.files.listing import resolve

    if len(collections) > 1 or session.is_guest(collections[0]):  # a guest can't look up which is meant
        return [*names, *(str(resolve(name)) for name in names)]
    return ids_meant(session, names, warn=warn)
