"""Spans and metrics say what happened, and nothing of what was asked or stored."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tests.server.support import row, token


def scraped(api):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return Counter({" ".join([each.name, *each.labels.values()]): each.value for each in samples})


def test_prometheus_gets_the_same_figures_and_the_statuses(api):
    before = scraped(api)
    api.found("claim")
    api.found("claim", token("borealis"))
    api.post("search", query=" ")
    api.post("search", None, query="claim")
    api.call("index", documents=[row("a", "new"), row("b", "Pay rises in May.")])
    expected = {
        "ragward_http_request_duration_seconds_count search 200": 2,
        "ragward_http_request_duration_seconds_count search 401": 1,
        "ragward_http_request_duration_seconds_count search 422": 1,
        "ragward_search_stage_duration_seconds_count embed": 2,
        "ragward_search_hits_total": 1,
        "ragward_search_empty_total": 1,
        "ragward_index_chunks_total embedded": 1,
        "ragward_index_chunks_total reused": 1,
        "ragward_errors_total InvalidInputError search": 1,
    }
    added = scraped(api) - before
    assert {name: added[name] for name in expected} == expected


def test_opentelemetry_in_a_process_of_its_own():
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "tests/server/with_providers.py",
    ]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_library_does_not_import_opentelemetry():
    program = "import sys, ragward.service.rag; sys.exit('opentelemetry' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
