"""Spans and metrics. They hold names that we chose, counts and times: never a caller's text.

That rules out error messages too, which may quote it. Only an error's type is recorded.
"""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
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
    """Every label has a small, fixed set of values. So a tenant or a collection is never one."""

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

# Those that want the metrics besides OpenTelemetry's global provider.
recorders: list[Recorder] = []

# While a list is set, a call makes no span, and leaves in it the recording of its metrics, to be run later.
postponed: ContextVar[list[Callable[[], None]] | None] = ContextVar("ragward.postponed", default=None)


def observed(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    operation = method.__name__

    def timed(report: Callable[[str, float, object], None], args: Any, kwargs: Any) -> Result:
        started = perf_counter()
        try:
            result = method(*args, **kwargs)
        except BaseException as error:
            report(operation, perf_counter() - started, error)
            raise
        report(operation, perf_counter() - started, result)
        return result

    @wraps(method)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if (later := postponed.get()) is not None:
            return timed(partial(_postpone, later), args, kwargs)
        listeners = listening()
        if tracing := tracer():
            with tracing.start_as_current_span(
                f"ragward.{operation}", record_exception=False, set_status_on_exception=False
            ) as span:
                return timed(partial(_describe, span, listeners), args, kwargs)
        if listeners:
            return timed(partial(_describe, None, listeners), args, kwargs)
        return method(*args, **kwargs)

    return call


# A program that has not imported OpenTelemetry has set no provider, so we never import it first.


def listening() -> list[Recorder]:
    api: Any = sys.modules.get("opentelemetry.metrics")
    get_provider = getattr(api, "get_meter_provider", None)  # absent while another thread imports it
    recorder = get_provider and _recorder_of(get_provider())
    return [*recorders, recorder] if recorder else recorders


def tracer() -> "Tracer | None":
    api: Any = sys.modules.get("opentelemetry.trace")
    get_provider = getattr(api, "get_tracer_provider", None)
    return _tracer_of(get_provider()) if get_provider else None


def _is_placeholder(provider: object) -> bool:
    """The API's own providers record nothing. They stand in until a program sets one."""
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


def _postpone(later: list[Callable[[], None]], operation: str, seconds: float, outcome: object) -> None:
    later.append(lambda: _describe(None, listening(), operation, seconds, outcome))


def _describe(
    span: "Span | None", listeners: list[Recorder], operation: str, seconds: float, outcome: object
) -> None:
    for record in listeners:
        record(DURATION, seconds, (operation,))
    if isinstance(outcome, BaseException):
        _describe_error(operation, type(outcome).__name__, span, listeners)
        outcome = getattr(outcome, "report", None)
    if isinstance(outcome, SearchResult):
        _describe_search(outcome, span, listeners)
    elif isinstance(outcome, IndexReport):
        _describe_index(outcome, span, listeners)


def _describe_error(operation: str, kind: str, span: "Span | None", listeners: list[Recorder]) -> None:
    for record in listeners:
        record(ERRORS, 1, (operation, kind))
    if span:
        from opentelemetry.trace import StatusCode

        span.set_attribute("error.type", kind)
        span.set_status(StatusCode.ERROR)


def _describe_search(result: SearchResult, span: "Span | None", listeners: list[Recorder]) -> None:
    stages = [(stage, seconds) for stage, seconds in result.timings.items() if stage != "total"]
    for record in listeners:
        for stage, seconds in stages:
            record(STAGES, seconds, (stage,))
        record(HITS if result.hits else EMPTY, len(result.hits) or 1, ())
        if result.truncated:
            record(TRUNCATED, 1, ())
    if span:
        span.set_attributes({"ragward.hits": len(result.hits), "ragward.truncated": result.truncated})
        span.set_attributes({f"ragward.seconds.{stage}": seconds for stage, seconds in stages})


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
