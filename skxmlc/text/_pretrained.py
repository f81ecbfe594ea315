"""Find, load and run a pretrained model through sentence-transformers.

A CPU runs it in 8-bit integers, through ONNX Runtime.
The libraries' own dynamic quantisation has one scale for a whole batch, so a text's vector would
depend on its companions. Here each token has its own scale, which is also more exact.
"""

import io
import os
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.messages import require, warn

_TOKENS_A_RUN = 256  # Their activations stay in the processor's cache.
_LARGEST_WEIGHT = 63  # Without VNNI, the sum of two products must fit 16 bits.
# A saved model has their vectors, so they never change.
PROBES = [
    "cod",
    "Die Geschichte der Bienenzucht in Österreich",
    "Kalastuskiintiöt, 漁業の割り当て, квоты на вылов",
    "A new duty on salt raised the price of bread, and the bakers of the town refused to pay it.",
]
_LEAST_COSINE_OF_INT8 = 0.98
# Of a probe's vector on another machine, perhaps in half precision. bfloat16 has 3 bits fewer.
_LEAST_COSINE, _LEAST_COSINE_OF_BFLOAT16 = 0.9995, 0.998
_SAMPLE_CHARACTERS = 1000
_E5 = re.compile(r"\be5-(small|base|large)(?!.*instruct)", re.IGNORECASE)


def int8_forward(transformer: Any) -> Any:
    """Return a function to take the place of a Hugging Face model's `forward`."""
    # ONNX Runtime would report its use to its maker, on a thread for which a fork waits at exit.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    torch, runtime = require("torch", "encoder"), require("onnxruntime", "encoder")
    outputs = require("transformers.modeling_outputs", "encoder")
    embed, options = transformer.get_input_embeddings(), runtime.SessionOptions()
    options.intra_op_num_threads = 1  # A forked process would wait for the session's own threads.
    graph = _quantised(_traced(transformer)).SerializeToString()
    session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def forward(input_ids: Any, attention_mask: Any, **others: Any) -> Any:
        """Run the texts of each length together, so that no work goes into padding."""
        real, tokens = attention_mask.numpy() > 0, embed(input_ids).detach().numpy()
        hidden = np.zeros((*real.shape, transformer.config.hidden_size), np.float32)
        lengths, runs = real.sum(axis=1), []
        for length in np.unique(lengths[lengths > 0]):
            alike = np.flatnonzero(lengths == length)
            runs += np.array_split(alike, min(len(alike), -(-len(alike) * length // _TOKENS_A_RUN)))

        def run(rows: Array) -> None:
            places = rows[:, None], real[rows].nonzero()[1].reshape(len(rows), -1)
            hidden[places] = session.run(None, {"tokens": tokens[places]})[0]

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list((pool.map if len(runs) > 1 else map)(run, runs))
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


def prompt_by_name(name: Any) -> str:
    """Return the prompt that a model asks for only in its documentation, as the e5 models do."""
    return "query: " if _E5.search(str(name)) else ""


def prompt_of(model: Any, otherwise: str) -> str:
    """Return what a model wants before a text whose vector serves as features."""
    return model.prompts.get(getattr(model, "default_prompt_name", None) or "query") or otherwise


@cache
def commit_of(name: str, revision: str | None) -> str:
    """Return the commit at which a model's branch or tag stands on the hub."""
    hub, errors = (require(f"huggingface_hub{part}", "encoder") for part in ("", ".errors"))
    where = {"revision": revision, "cache_dir": os.environ.get("SENTENCE_TRANSFORMERS_HOME")}
    try:
        with suppress(errors.EntryNotFoundError):
            return Path(hub.hf_hub_download(name, "modules.json", **where)).parent.name
        return Path(hub.hf_hub_download(name, "config.json", **where)).parent.name
    except Exception as error:  # Those of the hub's HTTP client have no common base.
        raise ValueError(
            f"The encoder {name!r} is no folder, and the Hugging Face Hub did not give a model of "
            "that name. A full name is like 'sentence-transformers/all-MiniLM-L6-v2'. The hub "
            f"said: {' '.join(str(error).split())}"
        ) from error


class Pretrained:
    """A loaded model, with its `probes`: the vectors of `PROBES` before any quantisation."""

    def __init__(
        self, name: str, commit: str | None, prompt: str | None, usual_prompt: str,
        quantize: bool, device: str | None,
    ) -> None:  # fmt: skip
        library = require("sentence_transformers", "encoder")
        logging = require("transformers.utils.logging", "encoder")
        shows_bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            self.model = library.SentenceTransformer(
                name, revision=commit, device=device, trust_remote_code=False
            )
        except Exception as error:  # Each kind of file has a reader with errors of its own.
            reason = " ".join(str(error).split())
            if "trust_remote_code" in reason:
                reason = "it needs code of its own, which skxmlc never runs. If you trust that "
                reason += "code, load the model yourself and pass the object."
            raise ValueError(f"Cannot load the encoder {name!r}: {reason}") from error
        finally:
            if shows_bars:
                logging.enable_progress_bar()
        is_coarse = str(self.model.dtype) == "torch.bfloat16"
        self.least_cosine = _LEAST_COSINE_OF_BFLOAT16 if is_coarse else _LEAST_COSINE
        on_cpu = self.model.device.type == "cpu"
        if on_cpu:
            self.model.float()  # Few processors are fast in half precision.
        self.prompt = prompt_of(self.model, usual_prompt) if prompt is None else prompt
        transformer = getattr(self.model[0], "auto_model", None)
        self.is_int8 = False
        self.most_tokens = self.prompt_tokens = 0
        if transformer is not None:  # Else it only looks tokens up, and takes any number of them.
            self.most_tokens = self.model.max_seq_length
            self.prompt_tokens = self.count_tokens(self.prompt)
        self.probes = self.encode(PROBES)
        if transformer is not None and quantize and on_cpu:
            self._quantize(transformer, name)

    def has_probes(self, probes: Array) -> bool:
        """Tell whether these are this model's. A model of words may give zeros for a probe."""
        if probes.shape != self.probes.shape:
            return False
        squared_distances = np.square(unit_length(probes) - self.probes).sum(axis=1)
        return squared_distances.max() <= 2 * (1 - self.least_cosine)

    def _quantize(self, transformer: Any, name: str) -> None:
        """Run in integers, unless the architecture cannot be traced or loses too much by them."""
        texts = [*PROBES, " ".join(PROBES * 6)]  # A trace may hold only for short texts.
        exact = self.encode(texts)
        try:
            transformer.forward = int8_forward(transformer)
            cosine = (self.encode(texts) * exact).sum(axis=1).min()
            if not cosine >= _LEAST_COSINE_OF_INT8:
                raise ValueError(f"a vector has a cosine of {cosine:.3f} with the exact one")
            self.is_int8 = True
        except ImportError:
            raise
        except Exception as error:
            vars(transformer).pop("forward", None)
            warn(
                f"The encoder {name!r} fails in int8, so it runs slower, in floats: {error!s:.200}"
            )

    def count_tokens(self, text: str) -> int:
        """Estimate the number from the text's opening, so that a long text costs no more."""
        head = _without_surrogates(text[:_SAMPLE_CHARACTERS])
        ids = self.model.tokenizer(head, add_special_tokens=False, verbose=False)["input_ids"]
        return len(ids) * len(text) // max(len(head), 1)

    def encode(self, texts: list[str], window: int = 0) -> Array:
        """Return vectors of length 1, from a `window` of first tokens that includes the prompt.

        The library sorts the texts into batches by their length.
        """
        if window := window or self.most_tokens:
            self.model.max_seq_length = window
        batch_size = max(64, 16_384 // window) if self.is_int8 else 64  # int8 cuts a batch up.
        vectors = self.model.encode(
            list(map(_without_surrogates, texts)),
            prompt=self.prompt, batch_size=batch_size, show_progress_bar=False,
        )  # fmt: skip
        return unit_length(vectors)


def _without_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def unit_length(vectors: Array) -> Array:
    """Scale rows to length 1 in float32, since half precision would miss it by up to 1%."""
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


@lru_cache(maxsize=2)
def _load(changed: Any, *settings: Any) -> Pretrained:
    return Pretrained(*settings)


def load(name: str, commit: str | None, *settings: Any) -> Pretrained:
    """Return a model that the whole process shares. A folder is read again if it has changed."""
    if commit is None and not os.path.isdir(name):
        raise ValueError(
            f"The encoder's folder {name} is missing. Put it back, or set the tagger's "
            "encoder_.model_ to the folder where it now is."
        )
    files = [] if commit else sorted(Path(name).rglob("*"))
    return _load(tuple(file.stat().st_mtime_ns for file in files), name, commit, *settings)
