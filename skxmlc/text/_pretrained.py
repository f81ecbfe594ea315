"""Find, load and run a pretrained model, and choose which passages of a text it reads.

It runs through sentence-transformers, and on a CPU in 8-bit integers, through ONNX Runtime.
The libraries' own dynamic quantisation has one scale for a whole batch, so a text's vector would
depend on its companions. Here each token has its own scale, which is also more exact.
"""

import io
import os
import re
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np

from skxmlc._core.dtypes import Array, offsets_of
from skxmlc._core.messages import require, warn
from skxmlc._core.saving import Versioned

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
Encode = Callable[[list[str], int], Array]  # Does as `Pretrained.encode`, through a memory.

_TITLE_TOKENS, _PASSAGE_TOKENS, _MOST_PASSAGES = 32, 64, 4
_TITLE_BYTES = 200  # A text of this size is never cut up.
_CHARACTERS_A_TOKEN = 16  # Thrice the usual. Cutting a long text first spares the tokeniser.
_SAMPLE_TEXTS = 200
_FEWEST_FOR_A_NOTICE, _FEWEST_FOR_AN_OPENING = 10, 50  # Of different training texts.
_SHORTEST_NOTICE = 64  # In characters.
_MOST_SEARCHED = 64  # Passages, in a text whose opening is unusual.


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


def shared_notice(texts: list[str]) -> str:
    """Return the notice, in whole words, that most of the different texts open with, or ""."""
    texts = sorted({text.strip() for text in texts})  # Those that start alike are now in a run.
    if len(texts) < _FEWEST_FOR_A_NOTICE:
        return ""
    pairs = zip(texts, texts[len(texts) // 2 :], strict=False)
    notice = max((os.path.commonprefix(pair) for pair in pairs), key=len)  # noqa: RUF071
    notice = re.sub(r"(?<=\s)\S{1,30}\Z", "", notice)  # Some scripts have no spaces.
    return notice if len(notice) >= _SHORTEST_NOTICE else ""


class Passages(Versioned):
    """Read up to `n_passages` of each text, each of `n_tokens` at most, after any front matter.

    Front matter is the `notice` that most training texts open with, or else passages that are less
    like the training texts' `usual_opening` than nearly all of their own openings were.
    """

    def __init__(self, n_tokens: int | None = None, counts_prompt: bool = False) -> None:
        self.n_tokens, self.counts_prompt = n_tokens, counts_prompt
        self.n_passages, self.notice = 1, ""
        self.usual_opening: Array | None = None
        self.unusual_below = self.usual_from = 0.0

    def fit(self, texts: list[str], model: Pretrained, encode: Encode) -> Self:
        """Choose two to four passages, for about half of the median text; short ones for titles."""
        self.notice = shared_notice(texts)
        if not model.most_tokens:  # It reads a whole text at little cost.
            return self
        self.n_tokens, self.n_passages = _PASSAGE_TOKENS, _MOST_PASSAGES
        if not (different := list(dict.fromkeys(texts))):
            return self
        sample = self._without_notice(different[:: len(different) // _SAMPLE_TEXTS + 1])
        median = int(np.median([model.count_tokens(text) for text in sample]))
        self.n_passages = min(max(median // (2 * _PASSAGE_TOKENS) + 1, 2), _MOST_PASSAGES)
        if median < _TITLE_TOKENS:
            self.n_tokens = _TITLE_TOKENS
        elif len(sample) >= _FEWEST_FOR_AN_OPENING:
            openings = [self._cut(text, model, self.n_passages)[0] for text in sample]
            vectors = encode(openings, self._window(model))
            self.usual_opening = vectors.mean(axis=0)
            # A text's own part in the mean is taken out, as a new text has none.
            likeness = (len(sample) * vectors @ self.usual_opening - 1) / (len(sample) - 1)
            self.unusual_below, self.usual_from = np.quantile(likeness, [0.01, 0.25]).tolist()
        return self

    def vectors_of(self, texts: list[str], model: Pretrained, encode: Encode) -> Array:
        """Return the mean of each text's passages, of which the first counts for about half."""
        texts, window = self._without_notice(texts), self._window(model)
        passages = [self._cut(text, model, self.n_passages) for text in texts]
        if self.usual_opening is not None:
            likeness = encode([own[0] for own in passages], window) @ self.usual_opening
            for row in np.flatnonzero(likeness < self.unusual_below):
                body = self._from_a_usual_opening(texts[row], model, encode)
                passages[row] = self._cut(body, model, self.n_passages)
        vectors = encode([passage for own in passages for passage in own], window)
        if len(vectors) == len(texts):
            return vectors
        counts = np.array([len(own) for own in passages])
        firsts = offsets_of(counts)[:-1]
        vectors[firsts] *= (counts[:, None] + 1) / 2
        return unit_length(np.add.reduceat(vectors, firsts))

    def _without_notice(self, texts: list[str]) -> list[str]:
        return [text.strip().removeprefix(self.notice) or text.strip() for text in texts]

    def _from_a_usual_opening(self, text: str, model: Pretrained, encode: Encode) -> str:
        """Return the text from its first passage that is like an opening, or whole if none is."""
        passages = self._cut(text, model, _MOST_SEARCHED)
        usual = encode(passages, self._window(model)) @ self.usual_opening >= self.usual_from
        return text[text.index(passages[usual.argmax()]) :]

    def _window(self, model: Pretrained) -> int:
        """Return how many tokens the model is given at once, or 0 if it takes any number."""
        prompt = 0 if self.counts_prompt else model.prompt_tokens
        return min((self.n_tokens or model.most_tokens) + prompt, model.most_tokens)

    def _cut(self, text: str, model: Pretrained, most: int) -> list[str]:
        """Return up to `most` evenly spaced passages, from the text's opening to its end."""
        window = self._window(model)
        room = max(window - model.prompt_tokens - 2, 1)  # Two tokens mark a passage's ends.
        is_title = len(text[: _TITLE_BYTES + 1].encode(errors="replace")) <= _TITLE_BYTES
        if most == 1 or is_title or (n_tokens := model.count_tokens(text)) <= room:
            return [text[: _CHARACTERS_A_TOKEN * window or None]]
        count, size = min(most, -(-n_tokens // room)), max(len(text) * room // n_tokens, 1)
        places = np.linspace(0, len(text) - min(size, len(text) // count), count).astype(int)
        # A passage begins with a whole word, and takes in nothing of the next passage.
        starts = {at and (text.find(" ", at - 1, at + 30) + 1 or at) for at in places}
        return [text[at:end][: 2 * size] for at, end in pairwise(sorted({*starts, len(text)}))]
