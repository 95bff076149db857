"""Runs a real chat model behind llama.cpp. Its makers publish safetensors, so it is converted here."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import numpy as np
import pytest

from tests.embedders.needs import need

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

# The model's own template has no tools. llama.cpp derives the grammar of a call from this one.
TEMPLATE = """\
{%- if tools %}<|im_start|>system
Tools:
{% for tool in tools %}{{ tool.function | tojson }}
{% endfor %}<|im_end|>
{% endif %}
{%- for message in messages %}<|im_start|>{{ 'user' if message.role == 'tool' else message.role }}
{{ message.content or '' }}
{%- for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>
{%- endfor %}<|im_end|>
{% endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def convert(target):
    gguf, hub = need("gguf"), need("huggingface_hub")
    config, tokenizer, weights = (
        Path(hub.hf_hub_download(MODEL, name))
        for name in ("config.json", "tokenizer.json", "model.safetensors")
    )
    config, tokenizer = json.loads(config.read_bytes()), json.loads(tokenizer.read_bytes())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    vocabulary, special = tokenizer["model"]["vocab"], {each["content"] for each in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(TEMPLATE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in _tensors(weights):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbouring rows, not halves
            values = values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if values.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _tensors(path):
    """NumPy has no bfloat16, which is the upper half of a float32."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    data = np.memmap(path, np.uint8, "r", 8 + size)
    for name in sorted(header.keys() - {"__metadata__"}):
        halves = data[slice(*header[name]["data_offsets"])].view("<u2")
        yield name, (np.asarray(halves, np.uint32) << 16).view(np.float32).reshape(header[name]["shape"])


@contextmanager
def llama_server(folder):
    """Gives the URL of its OpenAI endpoint, on loopback."""
    if (binary := shutil.which("llama-server")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the program `llama-server` is not on PATH")
    convert(model := folder / "model.gguf")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # One thread, since llama.cpp's threads spin while they wait for a core.
    flags = f"--host 127.0.0.1 --port {port} --jinja --ctx-size 4096 --parallel 1 --threads 1 --no-warmup"
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen([binary, "--model", model, *flags.split()], stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not _is_ready(f"http://127.0.0.1:{port}/health"):
                assert server.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
            model.unlink()


def _is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(url, trust_env=False, verify=False).is_success
    return False
