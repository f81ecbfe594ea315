"""Run a transformer on the CPU in 8-bit integers, through ONNX Runtime.

The libraries' own dynamic quantisation has one scale for a whole batch, so a text's vector would
depend on its companions. Here each token has its own scale, which is also more exact.
"""

import io
import warnings
from typing import Any

import numpy as np

from skxmlc._core.extras import require

_TOKENS_A_RUN = 256  # Their activations stay in the processor's cache.
_LARGEST_WEIGHT = 63  # Without VNNI, the sum of two products must fit 16 bits.


def int8_forward(transformer: Any) -> Any:
    """Return a function to take the place of a Hugging Face model's `forward`."""
    torch, runtime = require("torch", "encoder"), require("onnxruntime", "encoder")
    outputs = require("transformers.modeling_outputs", "encoder")
    embed, options = transformer.get_input_embeddings(), runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    graph = _quantised(_traced(transformer)).SerializeToString()
    session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    n_tokens = _TOKENS_A_RUN * options.intra_op_num_threads

    def forward(input_ids: Any, attention_mask: Any, **others: Any) -> Any:
        """Run the texts of each length together, so that no work goes into padding."""
        ids, real = input_ids.numpy(), attention_mask.numpy() > 0
        hidden = np.zeros((*ids.shape, transformer.config.hidden_size), np.float32)
        lengths = real.sum(axis=1)
        for length in np.unique(lengths[lengths > 0]):
            alike = np.flatnonzero(lengths == length)
            for rows in np.array_split(alike, min(len(alike), -(-len(alike) * length // n_tokens))):
                places = rows[:, None], real[rows].nonzero()[1].reshape(len(rows), length)
                tokens = embed(torch.from_numpy(ids[places])).detach().numpy()
                hidden[places] = session.run(None, {"tokens": tokens})[0]
        return outputs.BaseModelOutput(torch.from_numpy(hidden))

    return forward


def _traced(transformer: Any) -> Any:
    """Export all but the table of tokens, which is most of a multilingual model's size."""
    torch, onnx = require("torch", "encoder"), require("onnx", "encoder")

    class Layers(torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.transformer = transformer

        def forward(self, tokens: Any) -> Any:
            return self.transformer(inputs_embeds=tokens, return_dict=True).last_hidden_state

    example = transformer.get_input_embeddings()(torch.arange(10).reshape(2, 5)).detach()
    file, axes = io.BytesIO(), {"tokens": {0: "texts", 1: "length"}}
    with warnings.catch_warnings(action="ignore"):  # The caller checks the trace by its results.
        torch.onnx.export(
            Layers().eval(), (example,), file, input_names=[*axes], dynamic_axes=axes,
            opset_version=20, dynamo=False,
        )  # fmt: skip
    return onnx.load_from_string(file.getvalue())


def _quantised(model: Any) -> Any:
    """Replace each product with a matrix of weights by one in integers."""
    onnx, graph = require("onnx", "encoder"), model.graph
    node, nodes = onnx.helper.make_node, []
    stored = {tensor.name: tensor for tensor in graph.initializer}
    added: dict[str, Any] = {"zero": np.uint8(128), "last": np.array([-1])}
    added |= {"step": np.float32(1 / 127), "tiny": np.float32(1e-12)}
    for old in graph.node:
        if old.op_type != "MatMul" or old.input[1] not in stored:
            nodes.append(old)
            continue
        (x, w), (y,) = old.input, old.output
        weights = onnx.numpy_helper.to_array(stored[w])
        steps = np.abs(weights).max(axis=0).clip(1e-12) / _LARGEST_WEIGHT
        added |= {f"{w}.int": np.rint(weights / steps).astype(np.int8), f"{w}.step": steps}
        product = [f"{y}.int", f"{w}.int", "step", f"{w}.step", "zero"]
        nodes += [
            node("Abs", [x], [f"{y}.abs"]),
            node("ReduceMax", [f"{y}.abs", "last"], [f"{y}.most"]),
            node("Max", [f"{y}.most", "tiny"], [f"{y}.scale"]),
            node("Reciprocal", [f"{y}.scale"], [f"{y}.inverse"]),
            node("Mul", [x, f"{y}.inverse"], [f"{y}.unit"]),
            node("QuantizeLinear", [f"{y}.unit", "step", "zero"], [f"{y}.int"]),
            node("MatMulIntegerToFloat", product, [f"{y}.product"], domain="com.microsoft"),
            node("Mul", [f"{y}.product", f"{y}.scale"], [y]),
        ]
    stored |= {name: onnx.numpy_helper.from_array(np.asarray(a), name) for name, a in added.items()}
    used = dict.fromkeys(name for one in nodes for name in one.input if name in stored)
    graph = onnx.helper.make_graph(nodes, "int8", graph.input, graph.output, map(stored.get, used))
    opsets = [*model.opset_import, onnx.helper.make_opsetid("com.microsoft", 1)]
    return onnx.helper.make_model(graph, ir_version=model.ir_version, opset_imports=opsets)
