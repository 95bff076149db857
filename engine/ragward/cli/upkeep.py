"""The commands that look after a store and an installation."""

import platform
from typing import Annotated

from typer import Argument, Exit, Option

from ragward.cli import flags
from ragward.cli.administering import Yes, confirm
from ragward.cli.output import answer, answer_report, counted, labelled, progress_bar
from ragward.cli.settings import load
from ragward.model.checks import show

_PACKAGES = ("ragward", "numpy", "numba", "pyarrow", "tokenizers")


def info(
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Show versions, the SIMD path, the store and its models, and when to reindex."""
    settings = load(store, collection, tenant)
    from importlib.metadata import packages_distributions, version

    from ragward.cli.session import open_session
    from ragward.embedders.outdated import reasons_to_reindex
    from ragward.kernels.scan import chosen_scan
    from ragward.service.keeping import has_older_chunks

    with open_session(settings) as session:
        names = sorted({*session.rag.collections(), settings.collection})
        collections = [found for name in names if (found := session.store.collection(name))]
        advice = {each.name: reasons_to_reindex(each.embedder, each.recipe) for each in collections}
        for name, reasons in advice.items():
            if not session.is_guest(name) and has_older_chunks(session.store, session.scope(name)):
                reasons.append("Its chunks know no sections or tables; `ragward reindex` makes ones that do.")
        folder, exists = str(session.folder or settings.store), session.has_store
    runtimes = packages_distributions().get("onnxruntime", [])  # onnxruntime-gpu may stand in for it
    versions = {name: version(name) for name in (*_PACKAGES, *runtimes)} | {
        "python": platform.python_version()
    }
    result = {
        "versions": versions,
        "simd": chosen_scan().name,
        "store": folder,
        "store_exists": exists,
        "tenant": settings.tenant,
        "collections": [each.settings() | {"reindex": advice[each.name]} for each in collections],
    }
    rows = {
        "Versions": ", ".join(map(" ".join, versions.items())),
        "SIMD path": chosen_scan().name,
        "Store": folder if exists else f"{folder} (none yet; `ragward index PATH` creates it)",
        "Tenant": settings.tenant,
    }
    for each in collections:
        model = f"{each.recipe.get('model')}: " if each.recipe else ""
        rows[f"Collection {each.name}"] = f"{model}{each.embedder}, {each.dimensions} wide, {each.language}"
        if advice[each.name]:
            rows[f"Reindex {each.name}"] = " ".join(advice[each.name])
    answer(as_json, result, *labelled(rows))


def verify(
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Check every byte of the store, for all tenants."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.require_store()
        report = session.rag.verify()
    checked = f"Checked {counted(report.segments, 'segment')} and {counted(report.records, 'record')}"
    answer(as_json, report, *report.damage, f"{checked}: {'damaged' if report.damage else 'sound'}.")
    if report.damage:
        raise Exit(1)


def export(
    path: Annotated[str, Argument(metavar="FILE", help="The Parquet file to write.")],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Even if FILE is not this tenant's export.")
    ] = False,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Write the tenant's collection, with its vectors, to a file."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_collection

    with open_collection(settings) as rag:
        documents = rag.export_parquet(settings.collection, path, overwrite=overwrite)
    answer(as_json, {"documents": documents}, f"Exported {counted(documents, 'document')} to {path}.")


def import_(
    path: Annotated[str, Argument(metavar="FILE", help="What `ragward export` wrote.")],
    from_tenant: Annotated[
        str | None, Option(metavar="NAME", help="Whose export it is, if another's.")
    ] = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Read an export into the tenant's collection. It needs no model."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_session
    from ragward.files.applying import enforce_grants

    with open_session(settings) as session:
        report = session.rag.import_parquet(settings.collection, path, from_tenant=from_tenant)
        enforce_grants(session.store, session.scope())  # a restored file may lie under a newer grant
    answer_report(as_json, report)


def reindex(
    target: Annotated[str, Argument(metavar="TARGET", help="The collection to fill.")],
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
    """Fill another collection from the text stored in this one."""
    settings = load(
        store,
        collection,
        tenant,
        language=language,
        embedder=embedder,
        embedder_file=embedder_file,
        pooling=pooling,
        query_prefix=query_prefix,
        document_prefix=document_prefix,
        max_tokens=max_tokens,
        device=device,
    )
    from ragward.cli.session import open_session

    with open_session(settings) as session:
        session.scope()
        with progress_bar("Reindexing", len(session.rag.documents(settings.collection))) as advance:
            report = session.rag.reindex(
                settings.collection,
                target,
                language=settings.language,
                on_error="collect",
                progress=lambda event: advance(event.documents, event.report.embedded),
            )
    answer_report(as_json, report)


def compact(
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Merge the tenant's data, and wipe what was deleted."""
    settings = load(store, collection, tenant)
    from ragward.cli.session import open_collection

    with open_collection(settings) as rag:
        remaining = rag.compact(settings.collection).remaining
    result = {"compacted": settings.collection, "remaining": remaining}
    answer(as_json, result, f"Compacted {show(settings.collection)}.", *remaining)


def erase(
    yes: Yes = False,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Remove all that the tenant has in the collection."""
    settings = load(store, collection, tenant)
    subject = f"all that tenant {show(settings.tenant)} has in collection {show(settings.collection)}"
    confirm(yes, subject)
    from ragward.cli.session import open_collection

    with open_collection(settings) as rag:
        remaining = rag.erase(settings.collection).remaining
    answer(as_json, {"erased": settings.collection, "remaining": remaining}, f"Erased {subject}.", *remaining)


def warmup(
    embedder: flags.Embedder = None,
    store: flags.Store = None,
    collection: flags.Collection = None,
    tenant: flags.Tenant = None,
    as_json: flags.Json = False,
) -> None:
    """Compile the kernels and fetch the model, as for a container."""
    settings = load(store, collection, tenant, embedder=embedder)
    from ragward.cli.session import hosted_model, open_session
    from ragward.embedders.choosing import local_embedder
    from ragward.kernels.warming import compile_ahead, prepare_all

    with open_session(settings) as session:
        stored = session.store.collection(settings.collection)
        hosted = hosted_model(session.store, settings)
    compile_ahead()  # while the model is fetched
    model = hosted or local_embedder(settings.model, stored.recipe if stored else None)
    if not hosted:
        model.embed(["ready"], "query")
    kernels = prepare_all()
    result = {"kernels": kernels, "embedder": model.identity}
    answer(as_json, result, f"Ready: {counted(kernels, 'kernel')}, and {model.identity}.")
