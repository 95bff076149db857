"""Builds the int8 ONNX graph of a BERT encoder's layers from its tensors.

The graph takes one text, as a matrix with each token's summed embeddings, so it needs no attention mask.
It uses plain operators, which measured faster than onnxruntime's fused attention.

A change to the arithmetic here changes the vectors of stored collections.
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
        wanted = states
        if first_token_only and layer == layers - 1:
            wanted = graph.node("Gather", states, graph.constant(np.array([0])))
        states = graph.layer(f"encoder.layer.{layer}", states, wanted)
    return graph.serialise(states)


class _Graph:
    """Collects nodes and constants. Each method that adds some returns the name of their output."""

    def __init__(self, config: Mapping[str, Any], tensors: Tensors) -> None:
        self._config, self._tensors = config, tensors
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def layer(self, name: str, states: str, wanted: str) -> str:
        """Adds a layer in which the rows `wanted` attend to all `states`."""
        attended = self.attention(f"{name}.attention.self", states, wanted)
        states = self.residual(f"{name}.attention.output", attended, wanted)
        expanded = self.node("Gelu", self.linear(states, f"{name}.intermediate.dense"))
        return self.residual(f"{name}.output", expanded, states)

    def attention(self, name: str, states: str, wanted: str) -> str:
        width, heads = self._config["hidden_size"], self._config["num_attention_heads"]
        by_head = self.constant(np.array([-1, heads, width // heads]))

        def project(rows: str, role: str, axes: list[int], factor: float = 1) -> str:
            split = self.node("Reshape", self.linear(rows, f"{name}.{role}", factor), by_head)
            return self.node("Transpose", split, perm=axes)

        queries = project(wanted, "query", [1, 0, 2], (width // heads) ** -0.5)
        keys, values = project(states, "key", [1, 2, 0]), project(states, "value", [1, 0, 2])
        weights = self.node("Softmax", self.node("MatMul", queries, keys))
        mixed = self.node("Transpose", self.node("MatMul", weights, values), perm=[1, 0, 2])
        return self.node("Reshape", mixed, self.constant(np.array([-1, width])))

    def residual(self, name: str, rows: str, skipped: str) -> str:
        summed = self.node("Add", self.linear(rows, f"{name}.dense"), skipped)
        return self.layer_norm(summed, f"{name}.LayerNorm")

    def linear(self, rows: str, name: str, factor: float = 1) -> str:
        """Adds a linear layer, times `factor`. Its weights are int8, with a scale for each output column."""
        weights, bias = (factor * each for each in self._weight_and_bias(name))
        scales = np.maximum(np.abs(weights).max(axis=1) / _MAX_WEIGHT, np.finfo(np.float32).tiny)
        codes = np.rint(weights.T / scales).astype(np.int8)
        operands = map(self.constant, (codes, scales, np.zeros(len(scales), np.int8), bias))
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

    def serialise(self, output: str) -> bytes:
        given, returned = (
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, self._config["hidden_size"]])
            for name in ("embeddings", output)
        )
        graph = helper.make_graph(self._nodes, "encoder", [given], [returned], self._constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return bytes(model.SerializeToString())

    def _weight_and_bias(self, name: str) -> list[NDArray[np.float32]]:
        return [as_float32(self._tensors[f"{name}.{part}"]) for part in ("weight", "bias")]
