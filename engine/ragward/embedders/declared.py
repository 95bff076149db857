"""Reads what a model's files declare about its use, in the layout of sentence-transformers."""

import re
from pathlib import PurePosixPath
from typing import Any, Literal, NoReturn

from ragward.embedders.hub import ModelSource
from ragward.model.checks import show
from ragward.model.errors import EmbeddingError

Pooling = Literal["mean", "cls"]

_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2)?")  # their files omit their prefixes
_PROMPT_NAMES = {"query": ("query",), "document": ("document", "passage", "corpus")}
_POOLING: dict[str, Pooling] = {"mean": "mean", "mean_tokens": "mean", "cls": "cls", "cls_token": "cls"}
_SUPPORTED_MODULES = re.compile(r"(Transformer (Pooling (Dense )*(Normalize )?)?)?")


def prefixes(source: ModelSource) -> dict[str, str]:
    """Returns the model's prompt for each purpose, or an empty one."""
    config = source.read_json("config_sentence_transformers.json")
    prompts = {"query": "query: ", "passage": "passage: "} if _E5.fullmatch(source.name) else {}
    prompts |= {name: text for name, text in (config.get("prompts") or {}).items() if text}
    default = prompts.get(config.get("default_prompt_name"), "")
    return {
        purpose: next((prompts[name] for name in names if name in prompts), default)
        for purpose, names in _PROMPT_NAMES.items()
    }


def pooling(source: ModelSource, has_prefix: bool) -> Pooling:
    """Returns the model's pooling, or the mean if it declares none. Refuses any other than the two."""
    folders = module_folders(source, "Pooling") or ["1_Pooling"]  # an export may leave out modules.json
    config = source.read_json(f"{folders[0]}/config.json")
    flags = [key.removeprefix("pooling_mode_") for key in config if key.startswith("pooling_mode_")]
    modes = config.get("pooling_mode") or [flag for flag in flags if config[f"pooling_mode_{flag}"]] or "mean"
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    if mode not in _POOLING:
        refuse(source, f"{mode} pooling")
    if has_prefix and not config.get("include_prompt", True):
        refuse(source, "pooling that leaves out the prompt")
    return _POOLING[mode]


def module_folders(source: ModelSource, kind: str) -> list[str]:
    """Returns the folders of the model's modules of one kind. Refuses a model with a module unknown here."""
    modules = source.read_json("modules.json")
    kinds = list(map(_kind_of, modules))
    if not _SUPPORTED_MODULES.fullmatch("".join(f"{each} " for each in kinds)):
        refuse(source, f"the modules {', '.join(kinds)}")
    folders = [module["path"] for module, each in zip(modules, kinds, strict=True) if each == kind]
    for folder in map(PurePosixPath, folders):
        if folder.is_absolute() or ".." in folder.parts:
            refuse(source, "a module outside its folder")
    return folders


def token_limit(source: ModelSource) -> int:
    for name, key in (
        ("sentence_bert_config.json", "max_seq_length"),
        ("tokenizer_config.json", "model_max_length"),
        ("config.json", "max_position_embeddings"),
    ):
        limit = source.read_json(name).get(key)
        if isinstance(limit, int) and 0 < limit < 2**31:  # 10**30 stands for "not set"
            return limit
    raise EmbeddingError(f"The files of {show(source.name)} give no token limit; pass max_tokens")


def refuse(source: ModelSource, feature: str) -> NoReturn:
    raise EmbeddingError(
        f"The model {show(source.name)} has {feature}, which OnnxEmbedder cannot run; "
        "put sentence-transformers: before its name, or use SentenceTransformerEmbedder"
    )


def _kind_of(module: dict[str, Any]) -> str:
    name: str = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else show(name)
