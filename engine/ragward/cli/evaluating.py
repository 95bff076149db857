"""The command that measures retrieval."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ragward.cli import flags
from ragward.cli.output import answer, progress_bar, tell
from ragward.cli.settings import load
from ragward.model.checks import check_choice, check_integer
from ragward.model.errors import InvalidInputError


def eval_(
    folder: Annotated[
        str, Argument(metavar="FOLDER", help="corpus.jsonl, queries.jsonl and qrels, plain or .gz.")
    ],
    mode: Annotated[
        list[str] | None, Option(metavar="hybrid|vector|lexical", help="May be repeated. Default: all three")
    ] = None,
    run: Annotated[str | None, Option(metavar="FILE", help="Write the first mode's TREC run.")] = None,
    worst: Annotated[int, Option(metavar="N", help="List the first mode's N worst queries.")] = 0,
    fail_below: Annotated[
        float | None, Option(metavar="NDCG", help="Exit with 1 if the first mode's nDCG@10 is lower.")
    ] = None,
    split: Annotated[str, Option(metavar="NAME", help="Which file in qrels/.")] = "test",
    max_queries: Annotated[int | None, Option(metavar="N", help="Use only the first N.")] = None,
    top_k: Annotated[int, Option(metavar="N", help="How many documents to rank.")] = 10,
    fusion: Annotated[str, Option(metavar="auto|rrf", help="How the legs are fused.")] = "auto",
    keep: Annotated[
        bool, Option("--keep", help="Index the corpus into the store, and leave it there for the next run.")
    ] = False,
    reranker: flags.Reranker = None,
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
    """Measure retrieval on a labelled set in the BEIR layout."""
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
    check_integer("--worst", worst, 0, 2**31)
    check_integer("--top-k", top_k, 1, settings.options.max_top_k)
    check_choice("--fusion", fusion, ("auto", "rrf"))
    if fail_below is not None and not 0 <= fail_below <= 1:
        raise InvalidInputError(f"--fail-below must be from 0 to 1, not {fail_below}")
    if run is not None:
        _check_run_file(Path(run))
    from ragward.cli.session import open_session
    from ragward.cli.trials import open_trial
    from ragward.evaluation import evaluate

    arguments: dict[str, Any] = {"split": split, "max_queries": max_queries, "top_k": top_k, "fusion": fusion}
    if mode:
        arguments["modes"] = mode
    arguments["reranker"] = settings.reranker(reranker)
    with (
        (open_session if keep else open_trial)(settings) as session,
        progress_bar("Evaluating", None) as advance,
    ):
        results = evaluate(
            session.rag,
            settings.collection,
            folder,
            language=session.settings.language,
            keep=True,  # a trial's store is removed whole
            progress=lambda event: advance(event.documents, event.report.embedded),
            **arguments,
        )

    name, first = next(iter(results.items()))
    if run is not None:
        first.write_run(run)
    summary: dict[str, dict[str, Any]] = {each: dict(result.metrics) for each, result in results.items()}
    lines = ["mode     nDCG@10  recall@10    MRR  median ms  p95 ms"]
    lines += [
        "{:8} {:7.3f} {:10.3f} {:6.3f} {:10.2f} {:7.2f}".format(each, *row.values())
        for each, row in summary.items()
    ]
    if ids := first.worst(worst):
        summary[name]["worst"] = [
            {"id": id, "text": first.queries[id], "ndcg@10": first.ndcg[id]} for id in ids
        ]
        lines += ["", f"Worst queries in {name} mode:"]
        lines += [f"{first.ndcg[id]:.3f}  {id}  {first.queries[id]}" for id in ids]
    answer(as_json, summary, *lines)
    if fail_below is not None and (score := first.metrics["ndcg@10"]) < fail_below:
        tell(f"failed: nDCG@10 in {name} mode is {score:.4f}, below {fail_below}")
        raise Exit(1)


def _check_run_file(path: Path) -> None:
    """Raises unless writing a run to the path would replace nothing but an earlier run."""
    if path.is_dir() or not path.parent.is_dir():
        raise InvalidInputError(f"--run must name a file in a folder that exists, not {path}")
    if path.is_file():
        with path.open("rb") as stream:
            fields = stream.readline(2**16).split()
        if path.stat().st_size and not (len(fields) == 6 and fields[1] == b"Q0"):
            raise InvalidInputError(f"--run would overwrite {path}, which is no TREC run; name another file")
