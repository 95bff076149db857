"""Exposes the library's metrics to Prometheus.

OpenTelemetry's own exporter cannot add up several workers, and would claim the global provider of a program
that mounts us. So the same measurements also go to Prometheus's client.
"""

import os
from collections.abc import Callable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from ragward.service import telemetry
from ragward.service.telemetry import Metric

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # the client reads it when it is imported
MEDIA_TYPE = "text/plain; version=0.0.4"

_registry = CollectorRegistry()


@cache
def start_recording() -> None:
    """Sends the library's metrics to Prometheus's client from now on. A second call does nothing."""
    # All are made now: on first use, two threads could both register one.
    for metric in (each for each in vars(telemetry).values() if isinstance(each, Metric)):
        _family(metric)
    telemetry.recorders.append(lambda metric, value, labels: _series(metric, labels)(value))


def exposition() -> bytes:
    """Returns the metrics in Prometheus's text format, added up over the server's processes."""
    if SHARED_FOLDER not in os.environ:
        return generate_latest(_registry)
    all_workers = CollectorRegistry()
    MultiProcessCollector(all_workers)  # type: ignore[no-untyped-call]
    return generate_latest(all_workers)


@cache
def _family(metric: Metric) -> Counter | Histogram:
    name, *labels = (each.replace(".", "_") for each in (metric.name, *metric.labels))
    if metric.kind == "counter":
        return Counter(name, metric.description, labels, registry=_registry)
    return Histogram(
        name, metric.description, labels, unit="seconds", registry=_registry, buckets=telemetry.SECONDS
    )


@cache
def _series(metric: Metric, labels: tuple[str, ...]) -> Callable[[float], None]:
    series = _family(metric).labels(*labels) if labels else _family(metric)
    return series.inc if isinstance(series, Counter) else series.observe
