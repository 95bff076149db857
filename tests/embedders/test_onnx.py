"""Models that ship an ONNX file. These tests download MiniLM once."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import ragward as rw
from ragward.cli import main
from ragward.embedders.choosing import local_embedder
from ragward.embedders.onnx import OnnxEmbedder
from ragward.embedders.onnx_files import MINILM
from ragward.model.errors import EmbeddingError
from tests.service.support import doc

TEXTS = ["A dog runs.", "The puppy is running in the park.", "Quarterly tax is due in April. " * 5, "发票"]


@pytest.fixture(scope="module")
def embedder():
    embedder = OnnxEmbedder()
    yield embedder
    embedder.close()


@pytest.fixture
def folder(tmp_path):
    for name, copy in [("onnx/model_quantized.onnx", "model.onnx"), ("tokenizer.json", "tokenizer.json")]:
        shutil.copy(hf_hub_download(MINILM, name), tmp_path / copy)
    return tmp_path


def run_python(script, *arguments, cwd=None, **environment):
    command = [sys.executable, "-c", f"from ragward.embedders.onnx import OnnxEmbedder\n{script}", *arguments]
    return subprocess.check_output(command, text=True, cwd=cwd, env=os.environ | environment, timeout=120)


def test_texts_of_like_meaning_are_near(embedder):
    vectors = embedder.embed(TEXTS, "document")
    assert (vectors.dtype, vectors.shape, embedder.dimensions) == (np.float32, (4, 384), 384)
    assert vectors[0] @ vectors[1] > 0.5 > 0.2 > vectors[0] @ vectors[2]
    assert embedder.embed([], "document").shape == (0, 384)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_vectors_match_a_plain_model_call(folder, pooling):
    vector = OnnxEmbedder(folder, pooling=pooling).embed(["hello world"], "query")[0]
    import onnxruntime

    ids = np.array([[101, 7592, 2088, 102]])  # [CLS] hello world [SEP]
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    states = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)[0][0]
    expected = states.mean(axis=0) if pooling == "mean" else states[0]
    np.testing.assert_allclose(vector, expected / np.linalg.norm(expected), atol=1e-5)


def test_a_vector_does_not_depend_on_its_batch(embedder):
    alone = np.concatenate([embedder.embed([text], "document") for text in TEXTS])
    np.testing.assert_array_equal(embedder.embed(TEXTS, "document"), alone)


def test_text_is_read_to_the_limit_and_refused_past_it(embedder):
    fits = ["word " * 253 + "zebra", "word " * 253 + "tax"]
    assert embedder.count_tokens(["word", *fits], "document") == [3, 256, 256]
    assert not np.array_equal(*embedder.embed(fits, "document"))
    with pytest.raises(EmbeddingError, match="257 tokens"):
        embedder.embed(["word", "word " * 255], "document")


def test_prefixes_are_embedded_and_counted(embedder):
    prefixed = OnnxEmbedder(query_prefix="query: ", document_prefix="a passage: ")
    assert (prefixed.count_tokens(["dog"], "query"), prefixed.count_tokens(["dog"], "document")) == ([5], [6])
    np.testing.assert_array_equal(prefixed.embed(["dog"], "query"), embedder.embed(["query: dog"], "query"))


def test_a_copy_in_a_folder_is_the_same_model(embedder, folder):
    copy = OnnxEmbedder(folder, threads=1)
    assert (copy.identity, copy.max_tokens) == (embedder.identity, 256)
    assert "all-MiniLM-L6-v2 int8" in copy.identity


def test_all_that_changes_a_vector_changes_the_identity(folder):
    settings = [{}, {"pooling": "cls"}, {"query_prefix": "x"}, {"document_prefix": "x"}]
    identities = {OnnxEmbedder(folder, **setting).identity for setting in settings}
    for name in ("tokenizer.json", "model.onnx", "model.onnx_data"):
        with (folder / name).open("ab") as stream:
            stream.write(b" ")
        identities.add(OnnxEmbedder(folder, max_tokens=256).identity)
    assert len(identities) == 7


def test_another_model_takes_the_limit_that_its_files_give(folder):
    (folder / "model.onnx").write_bytes(b"other weights")
    with pytest.raises(EmbeddingError, match="pass max_tokens"):
        _ = OnnxEmbedder(folder).max_tokens
    for name, settings, limit in [
        ("config.json", {"max_position_embeddings": 514}, 514),
        ("tokenizer_config.json", {"model_max_length": 10**30}, 514),
        ("tokenizer_config.json", {"model_max_length": 512}, 512),
        ("sentence_bert_config.json", {"max_seq_length": 128}, 128),
    ]:
        (folder / name).write_text(json.dumps(settings))
        assert OnnxEmbedder(folder).max_tokens == limit


def declare(folder, *later):
    """Declares CLS pooling and a prompt, and then these modules."""
    kinds = ["Transformer", "Pooling", *later]
    modules = [{"path": "", "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    modules[1]["path"] = "1_Pooling"
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    (folder / "config_sentence_transformers.json").write_text('{"prompts": {"query": "ask: "}}')


def test_declared_pooling_and_prompts_are_followed_and_dense_layers_refused(folder):
    expected = OnnxEmbedder(folder, pooling="cls").embed(["ask: dog"], "query")
    declare(folder)
    np.testing.assert_array_equal(OnnxEmbedder(folder).embed(["dog"], "query"), expected)
    declare(folder, "Dense")
    with pytest.raises(EmbeddingError, match="dense layers"):
        OnnxEmbedder(folder).embed(["dog"], "query")


def test_a_pooling_is_followed_without_a_list_of_modules(folder):
    expected = OnnxEmbedder(folder, pooling="cls").embed(["dog"], "query")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}')
    np.testing.assert_array_equal(OnnxEmbedder(folder).embed(["dog"], "query"), expected)


class AsReleased:
    """Records what release 0.1.0 recorded for the model in a folder: it ignored all that was declared."""

    identity, dimensions = "all-MiniLM-L6-v2 int8 (ONNX, 302b999bf2ad47ae3c8f54a2), mean pooling", 384

    def __init__(self, folder, embedder):
        self.embed = embedder.embed
        self.recipe = {
            "model": str(folder),
            "file": "model.onnx",
            "pooling": "mean",
            "query_prefix": "",
            "document_prefix": "",
            "max_tokens": "256",
        }


def test_a_released_collection_keeps_the_pooling_that_it_was_built_with(embedder, folder):
    declare(folder, "Dense")
    with rw.context(tenant="acme"):
        with rw.connect(folder / "kb", embedder=AsReleased(folder, embedder)) as rag:
            rag.index("kb", [doc("dog", TEXTS[0])])
        with rw.connect(folder / "kb") as rag:
            assert rag.index("kb", [doc("dog", TEXTS[0]), doc("puppy", TEXTS[1])]).embedded == 1
            for text in TEXTS[:2]:
                (hit,) = rag.search("kb", text, principals=[rw.TENANT], mode="vector", top_k=1).hits
                assert hit.similarity == pytest.approx(1, abs=0.01)


def test_arguments_that_a_program_left_out_come_from_the_collection(embedder, folder):
    declare(folder)
    with rw.context(tenant="acme"):
        with rw.connect(folder / "kb", embedder=AsReleased(folder, embedder)) as rag:
            rag.index("kb", [doc("dog", TEXTS[0])])
        with rw.connect(folder / "kb", embedder=OnnxEmbedder(folder)) as rag:
            (hit,) = rag.search("kb", TEXTS[0], principals=[rw.TENANT]).hits
            assert hit.similarity == pytest.approx(1, abs=0.01)
        with (
            rw.connect(folder / "kb", embedder=OnnxEmbedder(folder, pooling="cls")) as rag,
            pytest.raises(rw.EmbedderMismatchError),
        ):
            rag.search("kb", TEXTS[0], principals=[rw.TENANT])


def test_info_names_what_a_collection_ignores_and_its_command_mends_it(embedder, folder, capsys):
    def advice(collection):
        capsys.readouterr()
        assert main(["info", "--json", "--store", str(folder / "kb")]) == 0
        listed = json.loads(capsys.readouterr().out)["collections"]
        return next(each["reindex"][1:] for each in listed if each["name"] == collection)  # after "English"

    with rw.connect(folder / "kb", embedder=AsReleased(folder, embedder)) as rag, rw.context("default"):
        rag.index("default", [doc("dog", TEXTS[0])])
    assert advice("default") == []
    declare(folder)
    (sentence,) = advice("default")
    assert "without the cls pooling and prompts" in sentence
    assert main([*shlex.split(sentence.split("`")[1])[1:], "--store", str(folder / "kb")]) == 0
    assert advice("TARGET") == []


def test_a_recipe_loads_the_same_embedder_from_anywhere(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    first = OnnxEmbedder(folder.name, pooling="cls", query_prefix="q: ", max_tokens=99)
    monkeypatch.chdir(folder)
    second = local_embedder({}, json.loads(json.dumps(first.recipe)))
    assert (second.identity, second.max_tokens, second.recipe["model"]) == (first.identity, 99, str(folder))


@pytest.mark.parametrize(
    "change",
    [
        {"device": "cuda"},
        {"file": "../a.onnx"},
        {"file": "a.py"},
        {"max_tokens": "x"},
        {"pooling": ""},
        {"revision": "refs/pr/1"},
    ],
)
def test_a_strange_recipe_is_refused(embedder, change):
    with pytest.raises(EmbeddingError):
        local_embedder({}, embedder.recipe | change)


@pytest.mark.parametrize("name", ["model.onnx", "tokenizer.json"])
def test_a_damaged_or_missing_file_is_an_embedding_error(folder, name):
    (folder / name).write_bytes(b"damaged")
    with pytest.raises(EmbeddingError, match="Could not run the model"):
        OnnxEmbedder(folder, max_tokens=256).embed(TEXTS, "document")
    (folder / name).unlink()
    with pytest.raises(EmbeddingError, match=f"There is no .*{name}"):
        OnnxEmbedder(folder).embed(TEXTS, "document")


def test_a_missing_gpu_is_an_error_not_a_fall_back(embedder, monkeypatch):
    embedder.embed(["loads onnxruntime"], "query")
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(EmbeddingError, match="onnxruntime-gpu"):
        OnnxEmbedder(device="cuda").embed(["dog"], "query")


def test_a_query_does_not_wait_for_a_bulk_job(monkeypatch):
    embedder = OnnxEmbedder(threads=1)
    embedder.embed(TEXTS[:1], "query")  # it imports onnxruntime, with its telemetry off
    session = sys.modules["onnxruntime"].InferenceSession
    run, started, release = session.run, threading.Event(), threading.Event()

    def stall_in_the_pool(*arguments):
        if threading.current_thread() is not threading.main_thread():
            started.set()
            assert release.wait(30)
        return run(*arguments)

    monkeypatch.setattr(session, "run", stall_in_the_pool)
    with ThreadPoolExecutor(1) as other:
        bulk = other.submit(embedder.embed, TEXTS, "document")
        assert started.wait(30)
        query = embedder.embed(TEXTS[:1], "query")
        release.set()
        np.testing.assert_array_equal(bulk.result()[:1], query)


def test_it_loads_again_after_close(embedder):
    before = embedder.embed(TEXTS, "document")
    embedder.close()
    np.testing.assert_array_equal(embedder.embed(TEXTS, "document"), before)


def test_constructing_it_imports_nothing_heavy():
    heavy = {"huggingface_hub", "numba", "onnxruntime", "tokenizers"}
    assert run_python(f"import sys; OnnxEmbedder(); print({heavy} & set(sys.modules))") == "set()\n"


def test_a_cached_model_needs_no_network(embedder, monkeypatch):
    identity = embedder.identity
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("went online"))
    assert OnnxEmbedder().identity == local_embedder({}, embedder.recipe).identity == identity


def test_offline_with_an_empty_cache_says_what_to_do(tmp_path):
    script = "try: OnnxEmbedder().identity\nexcept Exception as error: print(repr(error))"
    printed = run_python(script, HF_HUB_OFFLINE="1", HF_HUB_CACHE=str(tmp_path))
    assert printed.startswith("EmbeddingError")
    assert "pass a folder" in printed


@pytest.mark.parametrize("variables", [{}, {"TOKENIZERS_PARALLELISM": "true"}])
def test_threads_embed_on_both_sides_of_a_fork_with_no_home_folder(folder, variables):
    script = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
embedder, texts = OnnxEmbedder(sys.argv[1]), ["a dog", "two cats", "tax"]
expected = embedder.embed(texts, "document")
child = os.fork()
with ThreadPoolExecutor(8) as pool:
    same = all((found == expected).all() for found in pool.map(embedder.embed, [texts] * 8, ["query"] * 8))
if not child:
    os._exit(0 if same else 1)
print(same, os.waitpid(child, 0)[1])
"""
    assert run_python(script, str(folder), cwd=folder, HOME="/dev/null/home", **variables) == "True 0\n"
    assert {path.name for path in folder.iterdir()} == {"model.onnx", "tokenizer.json"}


def test_a_folder_that_is_gone_is_named_as_the_cause(tmp_path):
    with pytest.raises(EmbeddingError, match="does not exist; if it moved"):
        OnnxEmbedder(tmp_path / "gone").embed(["text"], "query")
