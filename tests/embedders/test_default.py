"""The model that a new collection gets, and the move of an older collection to it."""

import json
from pathlib import Path

import pytest

import ragward as rw
from ragward.cli import main
from ragward.embedders.choosing import local_embedder
from ragward.embedders.onnx_files import GRANITE, MINILM
from ragward.evaluation import evaluate
from tests.service.support import doc, found

PAGES = {
    "laptop": "Report a lost laptop to the help desk at once.",
    "leave": "Everyone has 26 days of paid leave.",
    "salary": "Salaries are reviewed each February.",
}
QUESTIONS = {
    "Mein Rechner wurde gestohlen": "laptop",
    "每年有多少天假期": "leave",
    "Когда повысят зарплату?": "salary",
}


@pytest.fixture(autouse=True)
def tenant(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with rw.context(tenant="default"):
        yield


def collections(capsys):
    capsys.readouterr()
    assert main(["info", "--json"]) == 0
    return {each["name"]: each for each in json.loads(capsys.readouterr().out)["collections"]}


def test_a_collection_keeps_minilm_until_it_is_reindexed_and_then_reads_other_languages(capsys):
    documents = [doc(*page) for page in PAGES.items()]
    with rw.connect(".ragward", embedder=rw.OnnxEmbedder()) as rag:
        rag.index("old", documents)
    with rw.connect(".ragward") as rag:
        assert rag.index("old", documents).embedded == 0
        assert rag.reindex("old", "kb").embedded == 3
        assert {question: found(rag, question)[0] for question in QUESTIONS} == QUESTIONS

    new, old = collections(capsys).values()
    assert (old["recipe"]["model"], new["recipe"]["model"], new["reindex"]) == (MINILM, GRANITE, [])
    assert new["embedder"] == (
        "granite-embedding-107m-multilingual int8 (safetensors, 2dd8ee807867ea9fd7bbd866), cls pooling"
    )
    assert main(["info"]) == 0
    assert "only English" in capsys.readouterr().out


def test_an_onnx_file_named_alone_is_minilms():
    assert local_embedder({"file": "onnx/model_quantized.onnx"}, None).identity == rw.OnnxEmbedder().identity


def test_minilm_holds_its_scores_on_the_sample():
    with rw.connect(":memory:", embedder=rw.OnnxEmbedder()) as rag:
        results = evaluate(rag, "trial", Path(__file__).parents[2] / "datasets/sample/evaluation")
    vector, hybrid = (results[mode].metrics["ndcg@10"] for mode in ("vector", "hybrid"))
    assert vector > 0.92
    assert hybrid > max(0.92, vector - 0.015)
