"""The commands that put documents in, find them and take them out."""

from functools import cache
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ragward.cli import flags
from ragward.cli.output import answer, counted, tell
from ragward.cli.settings import Settings, load
from ragward.model.access import TENANT, to_json
from ragward.model.checks import check_name, show
from ragward.model.errors import InvalidInputError
from ragward.model.identity import key_of

if TYPE_CHECKING:
    from ragward.cli.session import Session

Held = Annotated[list[str] | None, Option(metavar="P", help=f"All that the caller holds. Default: {TENANT}")]
Ids = Annotated[list[str], Argument(metavar="ID", help="Ids, or the paths of indexed files.")]


def index(
    paths: Annotated[list[str] | None, Argument(metavar="PATH...", help="Folders and files.")] = None,
    principal: Annotated[
        list[str] | None,
        Option(
            metavar="P",
            help="Who may read them. It is remembered for each PATH, and a more specific grant wins. With no "
            f"grant at all, documents are for {TENANT}.",
        ),
    ] = None,
    grants: Annotated[
        str | None, Option(metavar="FILE", help="A TOML file of paths or patterns, with their principals.")
    ] = None,
    clear_grants: Annotated[
        bool, Option("--clear-grants", help="Drop the more specific grants and updates below each PATH.")
    ] = False,
    meta: Annotated[list[str] | None, Option(metavar="K=V", help="Their metadata, by the same rule.")] = None,
    clear_meta: Annotated[
        bool, Option("--clear-meta", help="Drop all metadata given below each PATH.")
    ] = False,
    base_url: Annotated[
        str | None,
        Option(
            metavar="URL", help="The URL of the folder. Its files' ids and citations become links below it."
        ),
    ] = None,
    all_kinds: Annotated[
        bool,
        Option(
            "--all-kinds", help="Add spreadsheets, slides, mail and books to what an earlier release synced."
        ),
    ] = False,
    ocr: Annotated[bool, Option("--ocr", help="Recognise the text of images and scanned pages.")] = False,
    ocr_languages: Annotated[
        str | None, Option(metavar="eng+deu", help="For --ocr, as Tesseract names them. Default: eng")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Remove what is gone: files, and rows.")] = False,
    forget: Annotated[
        list[str] | None, Option(metavar="PATH", help="It is gone for good: remove its documents.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Show what would change, and write nothing.")] = False,
    include: Annotated[
        list[str] | None, Option(metavar="GLOB", help="Read only these, such as '*.pdf'.")
    ] = None,
    exclude: Annotated[list[str] | None, Option(metavar="GLOB", help="Skip these files or folders.")] = None,
    failures: Annotated[
        str | None, Option(metavar="FILE", help="List what failed here, as JSON Lines.")
    ] = None,
    retry: Annotated[
        str | None, Option(metavar="FILE", help="Index the files of such a list, in place of PATH.")
    ] = None,
    id_column: Annotated[str | None, Option(metavar="NAME", help="Of a table. Default: id")] = None,
    content_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Several are joined. Default: content")
    ] = None,
    title_column: Annotated[str | None, Option(metavar="NAME", help="Default: title")] = None,
    source_column: Annotated[
        str | None, Option(metavar="NAME", help="What citations name. Default: source")
    ] = None,
    principals_column: Annotated[str | None, Option(metavar="NAME", help="Default: principals")] = None,
    require_column: Annotated[str | None, Option(metavar="NAME", help="Default: require")] = None,
    deny_column: Annotated[str | None, Option(metavar="NAME", help="Default: deny")] = None,
    no_require_column: Annotated[
        bool, Option("--no-require-column", help="A table has lost that column on purpose.")
    ] = False,
    no_deny_column: Annotated[bool, Option("--no-deny-column", help="The same, for deny.")] = False,
    principals_separator: Annotated[
        str | None, Option(metavar="TEXT", help="Between the principals of one cell.")
    ] = None,
    meta_column: Annotated[list[str] | None, Option(metavar="NAME", help="Keep it as metadata.")] = None,
    number_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep it as a number, for ranges.")
    ] = None,
    date_column: Annotated[
        list[str] | None, Option(metavar="NAME", help="Keep it as an ISO 8601 date or time.")
    ] = None,
    version_column: Annotated[str | None, Option(metavar="NAME", help="Holds each row's version.")] = None,
    sequence_column: Annotated[str | None, Option(metavar="NAME", help="Orders a row's content.")] = None,
    access_sequence_column: Annotated[
        str | None, Option(metavar="NAME", help="Orders a row's access.")
    ] = None,
    ray: Annotated[
        bool, Option("--ray", help="Use Ray workers: those of RAY_ADDRESS, else local ones.")
    ] = False,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="Of files without a byte-order mark. Default: utf-8")
    ] = None,
    reader_processes: Annotated[
        int | None, Option(metavar="N", help="How many files are parsed at once. Default: one for each core")
    ] = None,
    max_reader_seconds: Annotated[
        int | None, Option(metavar="N", help="A file that takes longer to parse fails. Default: 600")
    ] = None,
    max_reader_bytes: Annotated[
        int | None, Option(metavar="N", help="A file that takes more memory to parse fails. Default: 2 GiB")
    ] = None,
    language: flags.Language = None,
    embedder: flags.Embedder = None,
    embedder_file: flags.EmbedderFile = None,
    pooling: flags.Pooling = None,
    query_prefix: flags.QueryPrefix = None,
    document_prefix: flags.DocumentPrefix = None,
    max_tokens: flags.MaxTokens = None,
    device: flags.Device = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Index files (text, code, HTML, PDF, office files, mail) and tables (JSON, CSV, Parquet)."""
    settings = load(
        store,
        collection,
        tenant,
        encoding=encoding,
        reader_processes=reader_processes,
        max_reader_seconds=max_reader_seconds,
        max_reader_bytes=max_reader_bytes,
        language=language,
        embedder=embedder,
        embedder_file=embedder_file,
        pooling=pooling,
        query_prefix=query_prefix,
        document_prefix=document_prefix,
        max_tokens=max_tokens,
        device=device,
    )
    if ocr_languages is not None and not ocr:
        raise InvalidInputError("--ocr-languages needs --ocr")
    metadata = flags.metadata_of(meta or []) if meta or clear_meta else None
    from ragward.cli import sync
    from ragward.cli.session import open_session
    from ragward.files.columns import Columns

    columns = Columns(
        id=id_column,
        content=content_column or (),
        title=title_column,
        source=source_column,
        principals=principals_column,
        require=require_column,
        deny=deny_column,
        metadata=meta_column or (),
        numbers=number_column or (),
        dates=date_column or (),
        principals_separator=principals_separator,
        version=version_column,
        sequence=sequence_column,
        access_sequence=access_sequence_column,
    )
    run = sync.Run(
        paths=paths or [],
        base_url=base_url,
        all_kinds=all_kinds,
        ocr=("eng" if ocr_languages is None else check_name("--ocr-languages", ocr_languages)) if ocr else "",
        principals=principal or None,
        metadata=metadata,
        clear_meta=clear_meta,
        grants=grants,
        clear_grants=clear_grants,
        forget=forget or [],
        include=include or [],
        exclude=exclude or [],
        columns=columns,
        dropped_rules=("require",) * no_require_column + ("deny",) * no_deny_column,
        prune=prune,
        dry_run=dry_run,
        failures=failures,
        retry=retry,
        ray=ray,
    )
    with open_session(settings) as session:
        sync.index(session, run, as_json)


def facets(
    keys: Annotated[list[str], Argument(metavar="KEY", help="Metadata keys.")],
    limit: Annotated[int, Option(metavar="N", help="The most values to show for each key.")] = 100,
    principal: Held = None,
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Count metadata values in the documents that the caller may read."""
    settings, conditions = load(store, collection, tenant), flags.where_of(where, where_json)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.scope()
        found = session.rag.facets(
            settings.collection, keys, principals=principal or [TENANT], where=conditions, limit=limit
        )
    lines = [f"{count:>9,}  {key}={to_json(value)}" for key in found for value, count in found[key]]
    plain = {key: [each._asdict() for each in values] for key, values in found.items()}
    answer(as_json, {"facets": plain}, *lines or ["No readable document has those keys."])


def update(
    ids: Ids,
    principal: Annotated[list[str] | None, Option(metavar="P", help="A reader needs one of these.")] = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="P_OR_JSON", help='A reader also needs this one, or one of a list such as ["a", "b"].'
        ),
    ] = None,
    deny: Annotated[
        list[str] | None, Option(metavar="P_OR_JSON", help="A reader holds none of these.")
    ] = None,
    clear_require: Annotated[bool, Option("--clear-require", help="Lift what is required.")] = False,
    clear_deny: Annotated[bool, Option("--clear-deny", help="Lift what is denied.")] = False,
    meta: Annotated[list[str] | None, Option(metavar="K=V", help="All of their metadata.")] = None,
    access_sequence: Annotated[int | None, Option(metavar="N", help="Orders this change.")] = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Replace some of the access of documents, and keep the rest."""
    settings = load(store, collection, tenant)
    lists = [flags.names_of("--require", each) for each in require or []]
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        report = session.rag.update(
            settings.collection,
            ids_meant(session, ids),
            principals=principal or None,
            require=lists if lists or clear_require else None,
            deny=flags.all_names_of("--deny", deny) or ([] if clear_deny else None),
            metadata=flags.metadata_of(meta) if meta else None,
            access_sequence=access_sequence,
        )
    skipped = f", and skipped {report.stale:,} as stale" if report.stale else ""
    answer(as_json, report, f"Updated {counted(report.updated, 'document')}{skipped}.")


def delete(
    ids: Ids,
    sequence: Annotated[int | None, Option(metavar="N", help="Keep writes up to this number dead.")] = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Remove documents."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        deleted = session.rag.delete(settings.collection, ids_meant(session, ids), sequence=sequence)
    answer(as_json, {"deleted": deleted}, f"Deleted {counted(deleted, 'document')}.")


def ids_meant(session: "Session", names: list[str], *, warn: bool = True) -> list[str]:
    """Returns the id that each name stands for. With `warn`, it tells the user of any that is not stored."""
    from ragward.files.listing import resolve
    from ragward.files.mounts import Mounts
    from ragward.service.notes import read_notes
    from ragward.stores.protocol import LookupRequest
    from ragward.stores.records import Entry

    scope = session.scope()
    mounts = cache(lambda: Mounts.of(read_notes(session.store, scope)))

    def is_stored(id: str) -> bool:
        keys = [key_of(check_name("an id", id))]
        return isinstance(session.store.lookup(LookupRequest(scope, keys))[0], Entry)

    def meant_by(name: str) -> str:
        if is_stored(name):
            return name
        if is_stored(path := str(resolve(name))) or is_stored(path := mounts().name_of(resolve(name))):
            return path
        if warn:
            tell(f"There is no document {show(name)}.")
        return name

    return list(map(meant_by, names))


def list_(
    where: flags.Where = None,
    where_json: flags.WhereJson = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Show the tenant's collections, and the documents of one."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        collections, documents = session.rag.collections(), []
        if settings.collection != Settings.collection or session.store.collection(settings.collection):
            session.scope()
            documents = session.rag.documents(settings.collection, where=flags.where_of(where, where_json))
    lines = [f"Collections: {', '.join(collections) or 'none'}"]
    lines.append(f"{counted(len(documents), 'document')} in {settings.collection}")
    for info in documents:
        metadata = to_json(info.metadata) if info.metadata else ""
        lists = [
            ("", info.principals),
            *(("and ", names) for names in info.require or []),
            ("not ", info.deny),
        ]
        readers = " ".join(f"{word}[{', '.join(names)}]" for word, names in lists if names)
        lines.append("  ".join(filter(None, [info.id, info.title, readers, metadata])))
    answer(as_json, {"collections": collections, "documents": documents}, *lines)
