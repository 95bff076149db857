"""Builds the int8 ONNX graph of a BERT encoder's layers from its tensors.

The graph takes one text, as a matrix with each token's summed embeddings, so it needs no attention mask.

Stored collections hold this graph's vectors, so a change must keep them as near to the float32 model's.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ragward.embedders.tensors import Tensors, as_float32

_RUNTIME = "com.microsoft"  # the domain of onnxruntime's own operators
_OPSETS = {"": 20, _RUNTIME: 1}
_IR_VERSION = 9
_NO_ZERO_POINT = ""  # ONNX names an omitted input so

# Weights use seven bits. Without VNNI, x86 adds pairs of products in 16 bits, and larger weights overflow.
_MAX_WEIGHT = 63


def build_graph(config: Mapping[str, Any], tensors: Tensors, first_token_only: bool) -> bytes:
    """Returns a serialised graph from the input `embeddings` to the last layer's states.

    With `first_token_only` the output has one row, which saves most of the last layer's work.
    """
    graph = _Graph(config, tensors)
    states = graph.layer_norm("embeddings", "embeddings.LayerNorm")
    layers = config["num_hidden_layers"]
    for layer in range(layers):
        states = graph.layer(f"encoder.layer.{layer}", states, first_token_only and layer == layers - 1)
    return graph.serialise(states)


class _Graph:
    """Collects nodes and constants. Each method that adds some returns the name of their output."""

    def __init__(self, config: Mapping[str, Any], tensors: Tensors) -> None:
        self._config, self._tensors = config, tensors
        self._width, self._heads = config["hidden_size"], config["num_attention_heads"]
        self._head_width = self._width // self._heads
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def layer(self, name: str, states: str, first_token_only: bool) -> str:
        if first_token_only:
            wanted = self.node("Gather", states, self.integers(0))
            attended = self.attention_of_one(f"{name}.attention.self", states, wanted)
        else:
            wanted, attended = states, self.attention(f"{name}.attention.self", states)
        states = self.residual(f"{name}.attention.output", attended, wanted)
        expanded = self.linear(states, *self._weight_and_bias(f"{name}.intermediate.dense"))
        return self.residual(f"{name}.output", self.node("Gelu", expanded), states)

    def attention(self, name: str, states: str) -> str:
        """Adds self-attention. Queries, keys and values come from one product, which quantises once."""
        projected = self.linear(states, *map(np.concatenate, zip(*self._projections(name), strict=True)))
        batch = self.node("Unsqueeze", projected, self.integers(0))
        roles = [f"{batch} {role}" for role in ("queries", "keys", "values")]
        self._nodes.append(helper.make_node("Split", [batch], roles, axis=2, num_outputs=len(roles)))
        # Given no mask and no bias, this operator works in blocks that fit the processor's cache.
        mixed = self.node("MultiHeadAttention", *roles, num_heads=self._heads, scale=1.0, domain=_RUNTIME)
        return self.node("Squeeze", mixed, self.integers(0))

    def attention_of_one(self, name: str, states: str, row: str) -> str:
        """Adds the attention of one `row` to all `states`, whose keys and values are never computed.

        Each head's query goes backwards through the key weights, and so scores the states themselves. Their
        weighted mean then goes through the value weights. The key bias adds the same to all of a head's
        scores, so the softmax ignores it.
        """
        head_masks = self.constant(np.eye(self._heads, dtype=np.float32).repeat(self._head_width, axis=1))
        query, (key_weights, key_bias), value = self._projections(name)
        by_head = self.node("Mul", self.linear(row, *query), head_masks)
        probes = self.linear(by_head, key_weights.T, np.zeros_like(key_bias))
        weights = self.node("Softmax", self.node("Gemm", probes, states, transB=1))
        values = self.linear(self.node("MatMul", weights, states), *value)
        return self.node("ReduceSum", self.node("Mul", values, head_masks), self.integers(0))

    def residual(self, name: str, rows: str, skipped: str) -> str:
        # onnxruntime's `SkipLayerNormalization` measured slower than these two operators.
        summed = self.node("Add", self.linear(rows, *self._weight_and_bias(f"{name}.dense")), skipped)
        return self.layer_norm(summed, f"{name}.LayerNorm")

    def linear(self, rows: str, weights: NDArray[np.float32], bias: NDArray[np.float32]) -> str:
        """Adds a linear layer. Its weights are int8, with a scale for each output column."""
        scales = np.maximum(np.abs(weights).max(axis=1) / _MAX_WEIGHT, np.finfo(np.float32).tiny)
        codes = self.constant(np.rint(weights.T / scales).astype(np.int8))
        operands = codes, self.constant(scales), _NO_ZERO_POINT, self.constant(bias)
        return self.node("DynamicQuantizeMatMul", rows, *operands, domain=_RUNTIME)

    def layer_norm(self, rows: str, name: str) -> str:
        operands = map(self.constant, self._weight_and_bias(name))
        epsilon = float(self._config.get("layer_norm_eps", 1e-12))
        return self.node("LayerNormalization", rows, *operands, epsilon=epsilon)

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = f"node {len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: NDArray[Any]) -> str:
        name = f"constant {len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

    def integers(self, *values: int) -> str:
        return self.constant(np.array(values, np.int64))

    def serialise(self, output: str) -> bytes:
        given, returned = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, self._width])
            for name in ("embeddings", output)
        )
        graph = helper.make_graph(self._nodes, "encoder", [given], [returned], self._constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _projections(self, name: str) -> list[list[NDArray[np.float32]]]:
        """Returns the weight and bias of the query, key and value. The query's include the scores' scale."""
        query, key, value = (self._weight_and_bias(f"{name}.{role}") for role in ("query", "key", "value"))
        return [[self._head_width**-0.5 * each for each in query], key, value]

    def _weight_and_bias(self, name: str) -> list[NDArray[np.float32]]:
        return [as_float32(self._tensors[f"{name}.{part}"]) for part in ("weight", "bias")]
