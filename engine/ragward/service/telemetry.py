"""Reports the library's calls as spans and metrics.

They hold fixed names, counts and times, and never a caller's text. An error's message may quote that text,
so only its type is recorded.
"""

import sys
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, ParamSpec, TypeVar

from ragward.model.results import IndexReport, SearchResult

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import Span, Tracer

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

SECONDS = (1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class Metric(NamedTuple):
    """Describes a metric. Each label has a small, fixed set of values, so none is a tenant or collection."""

    name: str
    kind: Literal["counter", "seconds"]
    description: str
    labels: tuple[str, ...] = ()


Recorder = Callable[[Metric, float, tuple[str, ...]], None]

DURATION = Metric("ragward.operation.duration", "seconds", "Calls, failed or not.", ("operation",))
ERRORS = Metric("ragward.errors", "counter", "Calls that raised.", ("operation", "error.type"))
STAGES = Metric("ragward.search.stage.duration", "seconds", "The stages of a search.", ("stage",))
HITS = Metric("ragward.search.hits", "counter", "Hits returned.")
EMPTY = Metric("ragward.search.empty", "counter", "Searches with no hit.")
TRUNCATED = Metric("ragward.search.truncated", "counter", "Searches whose context was cut.")
DOCUMENTS = Metric("ragward.index.documents", "counter", "Documents given to be indexed.", ("outcome",))
CHUNKS = Metric("ragward.index.chunks", "counter", "Chunks written.", ("vector",))

# These get every measurement, in addition to OpenTelemetry's global provider.
recorders: list[Recorder] = []


def observed(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Wraps a method of `Rag`, so that each call makes a span and records its metrics, if anyone listens."""
    operation = method.__name__

    @wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if not recorders and "opentelemetry" not in sys.modules:
            return method(*args, **kwargs)
        listeners, tracer = active_recorders(), _active_tracer()
        if not (listeners or tracer):
            return method(*args, **kwargs)
        with _span(tracer, operation) as span:
            started = perf_counter()
            try:
                result = method(*args, **kwargs)
            except BaseException as error:
                _describe(span, listeners, operation, perf_counter() - started, error)
                raise
            _describe(span, listeners, operation, perf_counter() - started, result)
            return result

    return call


# A program that has not imported OpenTelemetry has set no provider, so we never import it first.


def active_recorders() -> list[Recorder]:
    """Returns `recorders`, and one for OpenTelemetry's global provider if the program has set it."""
    api: Any = sys.modules.get("opentelemetry.metrics")
    get_provider = getattr(api, "get_meter_provider", None)  # absent while another thread imports it
    recorder = get_provider and _recorder_of(get_provider())
    return [*recorders, recorder] if recorder else recorders


def _active_tracer() -> "Tracer | None":
    api: Any = sys.modules.get("opentelemetry.trace")
    get_provider = getattr(api, "get_tracer_provider", None)
    return _tracer_of(get_provider()) if get_provider else None


def _span(tracer: "Tracer | None", operation: str) -> "AbstractContextManager[Span | None]":
    if tracer is None:
        return nullcontext()
    return tracer.start_as_current_span(
        f"ragward.{operation}", record_exception=False, set_status_on_exception=False
    )


def _is_placeholder(provider: object) -> bool:
    """Tells whether this is one of the API's own providers, which record nothing until a program sets one."""
    return type(provider).__module__.startswith(("opentelemetry.trace", "opentelemetry.metrics"))


@cache
def _tracer_of(provider: Any) -> "Tracer | None":
    return None if _is_placeholder(provider) else provider.get_tracer("ragward")


@cache
def _recorder_of(provider: "MeterProvider") -> Recorder | None:
    if _is_placeholder(provider):
        return None
    meter = provider.get_meter("ragward")

    @cache
    def instrument(metric: Metric) -> Callable[[float, dict[str, str]], None]:
        if metric.kind == "counter":
            return meter.create_counter(metric.name, description=metric.description).add
        return meter.create_histogram(
            metric.name, "s", metric.description, explicit_bucket_boundaries_advisory=SECONDS
        ).record

    return lambda metric, value, labels: instrument(metric)(
        value, dict(zip(metric.labels, labels, strict=True))
    )


def _describe(
    span: "Span | None", listeners: list[Recorder], operation: str, seconds: float, outcome: object
) -> None:
    """Records a finished call, whose `outcome` is its result or its error."""
    for record in listeners:
        record(DURATION, seconds, (operation,))
    if isinstance(outcome, BaseException):
        _describe_error(operation, type(outcome).__name__, span, listeners)
        outcome = getattr(outcome, "report", None)
    if isinstance(outcome, SearchResult):
        _describe_searches([outcome], span, listeners)
    elif operation == "search_many" and isinstance(outcome, list):
        _describe_searches(outcome, span, listeners)
        if span:
            span.set_attribute("ragward.queries", len(outcome))
    elif isinstance(outcome, IndexReport):
        _describe_index(outcome, span, listeners)


def _describe_error(operation: str, kind: str, span: "Span | None", listeners: list[Recorder]) -> None:
    for record in listeners:
        record(ERRORS, 1, (operation, kind))
    if span:
        from opentelemetry.trace import StatusCode

        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR)


def _describe_searches(results: list[SearchResult], span: "Span | None", listeners: list[Recorder]) -> None:
    """Records the metrics of each search, and gives the span their sums."""
    totals = defaultdict[str, float](float)
    for result in results:
        stages = [(stage, seconds) for stage, seconds in result.timings.items() if stage != "total"]
        for stage, seconds in stages:
            totals[f"ragward.seconds.{stage}"] += seconds
        for record in listeners:
            for stage, seconds in stages:
                record(STAGES, seconds, (stage,))
            record(HITS if result.hits else EMPTY, len(result.hits) or 1, ())
            if result.truncated:
                record(TRUNCATED, 1, ())
    if span:
        hits, truncated = sum(len(each.hits) for each in results), any(each.truncated for each in results)
        span.set_attributes({"ragward.hits": hits, "ragward.truncated": truncated, **totals})


def _describe_index(report: IndexReport, span: "Span | None", listeners: list[Recorder]) -> None:
    documents = {"indexed": report.indexed, "unchanged": report.unchanged, "stale": report.stale}
    documents["failed"] = len(report.failures)
    chunks = {"embedded": report.embedded, "reused": report.reused}
    for record in listeners:
        for metric, counts in (DOCUMENTS, documents), (CHUNKS, chunks):
            for label, count in counts.items():
                record(metric, count, (label,))
    if span:
        span.set_attributes({f"ragward.{name}": count for name, count in (documents | chunks).items()})
