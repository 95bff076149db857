"""The models that run from safetensors, against the answers of sentence-transformers."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import ragward as rw
from ragward.embedders.encoder import WEIGHTS, Encoder
from ragward.embedders.onnx_files import GRANITE, MINILM
from ragward.embedders.runtime import load_tokenizer, tokenise
from tests.embedders.needs import need

st, torch, transformers = need("sentence_transformers"), need("torch"), need("transformers")

TEXTS = ["A dog runs.", "The Puppy is running\n\nin  the park. ", "Quarterly tax is due in April. " * 3]
FOREIGN = ["Wie viel darf das Hotel kosten?", "出差需要提交发票", "การเสียภาษี"]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 2}
DENSE = "sentence_transformers.models.Dense"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache of graphs. That of the hub stays where it is."""
    from huggingface_hub.constants import HF_HUB_CACHE

    monkeypatch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/ragward/models"


def write(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


def change(path, **settings):
    write(path, json.loads(path.read_text()) | settings)


def small_model(folder, family="bert", kind="AutoModel", dtype=torch.float32, **settings):
    """Saves a model with random weights, biases and norms, and 40 positions."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=30522, max_position_embeddings=40, type_vocab_size=2, **SIZES | settings
    )
    model = getattr(transformers, kind).from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.15 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(folder)
    shutil.copy(hf_hub_download(MINILM, "tokenizer.json"), folder)
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = {"tokenizer_class": "BertTokenizer", "model_max_length": 38, "model_input_names": names}
    write(folder / "tokenizer_config.json", tokenizer)
    return folder


def declare(folder, *later, **pooling):
    """Lists the model's modules: the encoder, its pooling, and then folders with their types."""
    modules = [
        ("", "sentence_transformers.models.Transformer"),
        ("1", "sentence_transformers.models.Pooling"),
    ]
    entries = [
        {"name": str(at), "path": path, "type": kind} for at, (path, kind) in enumerate([*modules, *later])
    ]
    write(folder / "modules.json", entries)
    write(folder / "1/config.json", {"word_embedding_dimension": SIZES["hidden_size"], **pooling})


def add_dense(folder, width, narrower, **settings):
    folder.mkdir()
    st.sentence_transformer.modules.Dense(width, narrower, **settings).save(str(folder))
    return folder.name, DENSE


def cosines(ours, model, texts):
    theirs = st.SentenceTransformer(str(model), model_kwargs={"dtype": torch.float32})
    return [
        (ours.embed(texts, purpose) * encode(texts, normalize_embeddings=True)).sum(axis=1)
        for purpose, encode in (("query", theirs.encode_query), ("document", theirs.encode_document))
    ]


def test_granite_agrees_with_sentence_transformers():
    ours = rw.OnnxEmbedder(GRANITE)
    assert np.min(cosines(ours, GRANITE, TEXTS + FOREIGN)) > 0.985
    assert (ours.dimensions, ours.max_tokens, ours.recipe["pooling"]) == (384, 512, "cls")
    assert {"accented", "cjk", "thai", "cyrillic", "greek", "arabic", "devanagari"} < ours.scripts


@pytest.mark.parametrize(
    ("family", "kind", "dtype", "pooling"),
    [
        ("bert", "AutoModel", torch.float32, {"pooling_mode_mean_tokens": True}),
        ("bert", "AutoModelForMaskedLM", torch.float16, {"pooling_mode": "cls"}),
        ("xlm-roberta", "AutoModel", torch.bfloat16, {"pooling_mode": "mean"}),
        ("roberta", "AutoModelForMaskedLM", torch.float32, {"pooling_mode_cls_token": True}),
    ],
)
def test_each_architecture_and_pooling_agrees(tmp_path, family, kind, dtype, pooling):
    declare(small_model(tmp_path, family, kind, dtype), **pooling)
    assert np.min(cosines(rw.OnnxEmbedder(tmp_path), tmp_path, TEXTS)) > 0.998


@pytest.mark.parametrize("text", ["", "dog", "Quarterly tax is due in April. " * 4])
def test_the_first_token_alone_gets_the_state_that_it_has_among_all(tmp_path, text):
    config = json.loads((small_model(tmp_path) / "config.json").read_text())
    encoding = tokenise(load_tokenizer(tmp_path / "tokenizer.json"), text)
    alone, every = (Encoder(config, tmp_path / WEIGHTS, only, "cpu")(encoding) for only in (True, False))
    assert (len(alone), len(every)) == (1, len(encoding))
    np.testing.assert_allclose(alone[0], every[0], atol=0.05)


def test_prompts_dense_layers_and_lower_case_are_followed(tmp_path):
    small_model(tmp_path)
    change(tmp_path / "tokenizer.json", normalizer=None)
    change(tmp_path / "tokenizer_config.json", do_lower_case=False)
    write(tmp_path / "sentence_bert_config.json", {"max_seq_length": 38, "do_lower_case": True})
    write(
        tmp_path / "config_sentence_transformers.json", {"prompts": {"query": "ask: ", "document": "say: "}}
    )
    last = add_dense(tmp_path / "3", 16, 8, bias=False, activation_function=torch.nn.Identity())
    declare(tmp_path, add_dense(tmp_path / "2", 32, 16), last, pooling_mode="cls")
    ours = rw.OnnxEmbedder(tmp_path)
    assert np.min(cosines(ours, tmp_path, TEXTS)) > 0.998
    assert ours.dimensions == 8
    change(tmp_path / "2/config.json", activation_function="torch.nn.modules.linear.Identity")
    assert rw.OnnxEmbedder(tmp_path).identity != ours.identity


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("config.json", {"model_type": "mpnet"}, "architecture mpnet"),
        ("config.json", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("config.json", {"position_embedding_type": "alibi"}, "alibi"),
        ("config.json", {"hidden_act": "relu"}, "relu"),
        ("1/config.json", {"pooling_mode_lasttoken": True}, "lasttoken pooling"),
        ("1/config.json", {"pooling_mode": ["cls", "mean"]}, "cls and mean pooling"),
        ("1/config.json", {"include_prompt": False}, "leaves out the prompt"),
        ("2/config.json", {"activation_function": "torch.nn.modules.activation.ReLU"}, "ReLU"),
        ("2/config.json", {"use_residual": True}, "not a plain projection"),
    ],
)
def test_what_cannot_be_followed_is_refused(tmp_path, name, settings, cause):
    declare(small_model(tmp_path), add_dense(tmp_path / "2", 32, 16))
    change(tmp_path / name, **settings)
    with pytest.raises(rw.EmbeddingError, match=f"{cause}.* sentence-transformers:"):
        rw.OnnxEmbedder(tmp_path, query_prefix="ask: ").embed(TEXTS, "query")


@pytest.mark.parametrize(
    ("module", "cause"), [(("2", "own.Dense"), "own.Dense"), (("../2", DENSE), "outside")]
)
def test_a_strange_module_is_refused(tmp_path, module, cause):
    declare(small_model(tmp_path), module)
    with pytest.raises(rw.EmbeddingError, match=cause):
        rw.OnnxEmbedder(tmp_path).embed(TEXTS, "query")


def test_the_token_limit_is_within_the_positions(tmp_path):
    (small_model(tmp_path, "xlm-roberta") / "tokenizer_config.json").unlink()
    ours = rw.OnnxEmbedder(tmp_path)
    assert ours.max_tokens == 38
    assert np.isfinite(ours.embed(["word " * 36], "document")).all()
    with pytest.raises(rw.EmbeddingError, match="at most 38"):
        rw.OnnxEmbedder(tmp_path, max_tokens=39).embed(TEXTS, "query")


@pytest.mark.parametrize("kept", [0, 5, 100, -100])
def test_weights_that_are_cut_short_are_an_embedding_error(tmp_path, kept):
    weights = small_model(tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(rw.EmbeddingError, match="Could not run the model"):
        rw.OnnxEmbedder(tmp_path).embed(TEXTS, "query")


def start_embedding(folder):
    """Starts a process that prints a vector, and which of the large libraries it needed."""
    script = """
import json, sys, ragward
vector = ragward.OnnxEmbedder(sys.argv[1]).embed(["a dog"], "query")[0]
print(json.dumps([vector.tolist(), sorted({"onnx", "torch"} & set(sys.modules))]))
"""
    return subprocess.Popen([sys.executable, "-c", script, folder], stdout=subprocess.PIPE, env=os.environ)


def test_two_processes_build_the_graph_at_once_and_the_next_loads_it(tmp_path, cache):
    racing = [start_embedding(small_model(tmp_path)), start_embedding(tmp_path)]
    first, second = (json.loads(process.communicate()[0]) for process in racing)
    assert first[0] == second[0]
    assert {*first[1], *second[1]} == {"onnx"}
    assert [path.suffix for path in cache.iterdir()] == [".graph"]
    assert json.loads(start_embedding(tmp_path).communicate()[0]) == [first[0], []]


def test_a_damaged_or_unwritable_cache_changes_no_vector(tmp_path, cache):
    expected = rw.OnnxEmbedder(small_model(tmp_path)).embed(TEXTS, "query")
    (graph,) = cache.iterdir()
    whole = graph.read_bytes()
    graph.write_bytes(whole[:-1000] + bytes(1000))
    np.testing.assert_array_equal(rw.OnnxEmbedder(tmp_path).embed(TEXTS, "query"), expected)
    assert graph.read_bytes() == whole
    shutil.rmtree(cache)
    cache.touch()  # unlike a folder's permissions, this also stops root
    np.testing.assert_array_equal(rw.OnnxEmbedder(tmp_path).embed(TEXTS, "query"), expected)


def test_new_weights_in_the_same_folder_get_their_own_graph_and_identity(tmp_path):
    identities = set()
    for epsilon, width in ((1e-12, 64), (1.0, 64), (1.0, 48)):
        ours = rw.OnnxEmbedder(small_model(tmp_path, layer_norm_eps=epsilon, intermediate_size=width))
        assert np.min(cosines(ours, tmp_path, TEXTS)) > 0.998
        identities.add(ours.identity)
    assert len(identities) == 3


def test_the_default_cross_encoder_agrees_and_needs_no_torch(monkeypatch):
    query, texts = "When is tax due?", [*TEXTS, "word " * 600]
    theirs = st.CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").predict([(query, text) for text in texts])
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    reranker = rw.CrossEncoderReranker()
    np.testing.assert_allclose(reranker.score(query, texts), theirs, atol=0.3)  # they span about 20
    reranker.close()
    assert reranker.score(query, []) == []


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "electra"])  # only torch runs the last
def test_other_cross_encoders_agree(tmp_path, family):
    small_model(tmp_path, family, "AutoModelForSequenceClassification", num_labels=1)
    theirs = st.CrossEncoder(str(tmp_path)).predict([("a dog", text) for text in TEXTS])
    np.testing.assert_allclose(rw.CrossEncoderReranker(tmp_path).score("a dog", TEXTS), theirs, atol=0.01)


def test_a_classifier_with_several_labels_is_refused_as_a_reranker(tmp_path):
    small_model(tmp_path, kind="AutoModelForSequenceClassification", num_labels=3)
    with pytest.raises(rw.EmbeddingError, match="several scores"):
        rw.CrossEncoderReranker(tmp_path).score("a dog", TEXTS)
