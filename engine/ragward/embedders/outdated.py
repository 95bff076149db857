"""Finds what a collection would gain if it were embedded again."""

import shlex
from contextlib import suppress

from ragward.embedders import declared
from ragward.embedders.encoder import WEIGHTS
from ragward.embedders.hub import ModelSource, failing_to
from ragward.embedders.onnx_files import MINILM, MINILM_NAME
from ragward.model.errors import RagError


def reasons_to_reindex(identity: str, recipe: dict[str, str] | None) -> list[str]:
    """Returns advice for each gain, given a collection's embedder and recipe.

    It may fetch a model's settings from the hub, but never its weights.
    """
    if not recipe or "model" not in recipe:
        return []
    reasons = []
    if identity.startswith(MINILM_NAME):
        reasons.append(
            "Its model reads only English. `ragward reindex TARGET` moves it to a multilingual one."
        )
    if "(ONNX, " in identity and recipe["model"] != MINILM:
        # There is no advice on a model whose settings cannot be read or followed.
        with suppress(RagError), failing_to("find", recipe["model"], "a model"):
            reasons += _ignored_settings(ModelSource(recipe["model"], recipe.get("revision")), recipe)
    return reasons


def _ignored_settings(source: ModelSource, recipe: dict[str, str]) -> list[str]:
    ignored, flags = [], ["--embedder", source.name]
    pooling = declared.pooling(source, has_prefix=False)
    if declared.module_folders(source, "Pooling") and pooling != recipe["pooling"]:
        ignored.append(f"{pooling} pooling")
    if any(text and not recipe[f"{purpose}_prefix"] for purpose, text in declared.prefixes(source).items()):
        ignored.append("prompts")
    if declared.module_folders(source, "Dense"):
        ignored.append("dense layers")
        flags += ["--embedder-file", WEIGHTS]
    advice = (
        f"It was built without the {' and '.join(ignored)} that its model declares. "
        f"`ragward reindex TARGET {shlex.join(flags)}` follows the model's files."
    )
    return [advice] if ignored else []
