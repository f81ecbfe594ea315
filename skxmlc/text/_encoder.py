"""The transformer that turns texts into vectors with any kind of encoder."""

import os
import sys
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY
from functools import partial
from hashlib import blake2b
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import VALUE, Array
from skxmlc._core.parallel import progress
from skxmlc._core.saving import Versioned, shallow_copy
from skxmlc._core.sklearn_private import HasMethods, Interval, StrOptions, fit_context
from skxmlc._core.sparse import as_csr, blocks, stack_rows
from skxmlc.text._pretrained import Passages, Pretrained, commit_of, load, prompt_by_name, prompt_of
from skxmlc.text._tokens import read_texts, text_tags

Encode = Callable[[list[str]], Any]  # Gives a checked float32 array or CSR matrix.

MOST_BYTES = 1 << 29
_BYTES_OF_AN_ENTRY = 300  # Beside its numbers.
_TEXTS_A_CALL = 1024
ENCODER = [str, os.PathLike, HasMethods(["encode"]), HasMethods(["fit", "transform"])]
ONE_AT_A_TIME = threading.RLock()  # Encoders have their own threads, and may not be thread-safe.


def _size(vector: Any) -> int:
    return _BYTES_OF_AN_ENTRY + (8 * vector.nnz if sp.issparse(vector) else vector.nbytes)


class Memory:
    """The latest vectors of one encoder, up to `MOST_BYTES`. It is never saved."""

    def __init__(self) -> None:
        self.vectors: OrderedDict[bytes, Any] = OrderedDict()
        self.n_bytes, self.longest = 0, ""

    def vectors_of(self, texts: list[str], encode: Encode, verbose: int, way: str = "") -> Any:
        """Return a row for each text. Only those new in this `way` are encoded, longest first."""
        encoded = (f"{way}{text}".encode(errors="surrogatepass") for text in texts)
        keys = [blake2b(text, digest_size=16).digest() for text in encoded]
        found = {key: self.vectors[key] for key in keys if key in self.vectors}
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        order = sorted(new, key=lambda key: -len(new[key]))
        with progress("Encoding", len(new), verbose and len(new) > _TEXTS_A_CALL) as advance:
            for block in blocks(len(order), _TEXTS_A_CALL) if order else ():
                vectors = encode([new[key] for key in order[block]])
                for row, key in enumerate(order[block]):
                    found[key] = self._keep(key, new[key], vectors[row : row + 1].copy())
                advance(vectors.shape[0])
        if len(widths := {vector.shape[1] for vector in found.values()}) > 1:
            raise ValueError(f"The encoder gave vectors of different lengths: {sorted(widths)}.")
        rows = [found[key] for key in keys]
        return stack_rows(rows) if sp.issparse(rows[0]) else np.concatenate(rows)

    def _keep(self, key: bytes, text: str, vector: Any) -> Any:
        self.vectors[key], self.n_bytes = vector, self.n_bytes + _size(vector)
        if len(text) >= len(self.longest):
            self.longest, self.witness = text, vector
        while self.n_bytes > MOST_BYTES:
            self.n_bytes -= _size(self.vectors.popitem(last=False)[1])
        return vector

    def forget_if_changed(self, encode: Encode) -> None:
        """Encode the longest text again, since its owner may have tuned the encoder in between."""
        if self.vectors:
            then, now = self.witness, encode([self.longest])
            if now.shape != then.shape or abs(now - then).max() > 1e-3 * abs(then).max():
                self.vectors.clear()
                self.n_bytes, self.longest = 0, ""


_memories: dict[tuple[int, Any], Memory] = {}


def memory_of(encoder: Any, prompt: str | None) -> Memory:
    """Return the memory of this very object, which lasts as long as the object does."""
    if (key := (id(encoder), prompt)) not in _memories:
        with suppress(TypeError):  # Its end cannot be watched, and another may get its id.
            weakref.finalize(encoder, _memories.pop, key, None)
            _memories[key] = Memory()
    return _memories.get(key, Memory())


def _after_fork() -> None:
    """Keep a forked process from waiting for threads that only its parent has."""
    ONE_AT_A_TIME._at_fork_reinit()  # type: ignore[attr-defined]
    if _memories and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class SharesEncoder:
    """Let an estimator's clones share a pretrained model, which `clone` would copy whole."""

    _encoder_parameter: ClassVar[str] = "encoder"

    def __sklearn_clone__(self) -> Any:
        name, without = self._encoder_parameter, shallow_copy(self)
        if not hasattr(model := getattr(self, name), "encode"):
            return super().__sklearn_clone__()  # type: ignore[misc]
        setattr(without, name, None)
        setattr(copy := clone(without), name, model)
        return copy

    def __getstate__(self) -> dict[str, Any]:
        """Save a path as a string, which any system can load."""
        state: Any = super().__getstate__()
        return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in state.items()}


@with_parameters
class TextEncoder(SharesEncoder, Versioned, TransformerMixin, BaseEstimator):
    """Turn texts into vectors with a pretrained model, fast and once for each text.

    Give one to :class:`TextTagger` in place of a model's name, to change these settings. All
    encoders in a process share a loaded model and its latest 512 MB of vectors. A saved encoder
    holds the model's name and revision, and checks on its first use that the model is the same.

    Parameters
    ----------
    model : str, path, object with ``encode``, or transformer
        A model's name on the Hugging Face Hub, or its folder; these need the extra ``encoder``.
        An object, such as a ``SentenceTransformer``, is used as it is, and of the other parameters
        takes only ``prompt``. A scikit-learn transformer is cloned and fitted, unless it is frozen.
    revision : str, default=None
        A branch, tag or commit on the hub. None is the main branch as it is at ``fit``.
    max_tokens : int, None or "auto", default="auto"
        How much of a text is read, not counting the prompt. The time grows with it. "auto" reads
        two to four passages from the opening to the end, by the length of the texts in ``fit``, and
        skips front matter. A number reads that many first tokens, and
        None as many as the model takes.
    prompt : str, default=None
        What is put before each text. None is the model's default prompt, or else the one for
        queries, such as ``"query: "`` for e5.
    quantize : bool, default=True
        Whether a CPU computes in 8-bit integers.
    device : str, default=None
        A PyTorch device. None is a GPU where there is one.
    verbose : int, default=0
        Show progress on standard error.

    Attributes
    ----------
    model_ : str or object
        The model's name, its absolute folder, or the fitted object. Set it if the folder moves.
    revision_ : str or None
        The commit on the hub.
    passages_ : object
        What a named model reads: up to ``n_passages`` of ``n_tokens`` each, after a ``notice``.

    Examples
    --------
    >>> from skxmlc import TextEncoder, TextTagger
    >>> encoder = TextEncoder("sentence-transformers/all-MiniLM-L6-v2", max_tokens=128)
    >>> TextTagger(encoder=encoder).get_params()["encoder__max_tokens"]
    128
    """

    _encoder_parameter: ClassVar[str] = "model"
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "model": ENCODER,
        "revision": [str, None],
        "max_tokens": [Interval(Integral, 4, None, closed="left"), StrOptions({"auto"}), None],
        "prompt": [str, None],
        "quantize": ["boolean"],
        "device": [str, None],
        "verbose": ["verbose"],
    }

    model: Any
    _: KW_ONLY
    revision: str | None = None
    max_tokens: Any = "auto"
    prompt: str | None = None
    quantize: bool = True
    device: str | None = None
    verbose: int = 0

    @fit_context(prefer_skip_nested_validation=False)
    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Load the model, note which it is, and choose from the texts X how much to read."""
        model, commit, probes = self.model, None, None
        usual_prompt, passages = "", Passages()
        with ONE_AT_A_TIME:
            if isinstance(model, str | os.PathLike):
                if isinstance(model, os.PathLike) or os.path.isdir(model):
                    model = os.path.abspath(model)
                else:
                    commit = commit_of(model, self.revision)
                usual_prompt = prompt_by_name(model)
                loaded = self._load(model, commit, usual_prompt)
                probes = loaded.probes
                if self.max_tokens == "auto":
                    texts = [] if X is None else read_texts(X)
                    passages.fit(texts, loaded, partial(_remembered, loaded, 0))
                else:
                    passages = Passages(self.max_tokens)
            elif _is_pretrained(model):
                memory_of(model, self.prompt).forget_if_changed(partial(self._run, model))
            else:
                model = clone(model).fit(read_texts(X), y)
        self.model_, self.revision_, self._probes = model, commit, probes
        self._usual_prompt, self.passages_ = usual_prompt, passages
        return self

    def _load(self, name: str, commit: str | None, usual_prompt: str) -> Pretrained:
        loaded = load(name, commit, self.prompt, usual_prompt, self.quantize, self.device)
        memory_of(loaded, None)  # This also tells a forked process that a model has run.
        return loaded

    def _same_model(self) -> Pretrained:
        name = os.fspath(self.model_)
        commit = None if os.path.isdir(name) else self.revision_
        loaded = self._load(name, commit, self._usual_prompt)
        if not loaded.has_probes(np.asarray(self._probes)):
            raise ValueError(
                f"The encoder {name!r} has changed: it gives other vectors than it did in "
                "training. Restore the encoder, or train again."
            )
        return loaded

    def _run(self, model: Any, texts: list[str]) -> Any:
        if not hasattr(model, "encode"):
            return checked_vectors(model.transform(texts), len(texts))
        prompt = self.prompt
        if prompt is None and hasattr(model, "prompts"):
            name = getattr(getattr(model, "tokenizer", None), "name_or_path", "")
            prompt = prompt_of(model, prompt_by_name(name))
        options = {} if not prompt and self.prompt is None else {"prompt": prompt}
        return checked_vectors(model.encode(texts, **options), len(texts))

    def transform(self, X: Any) -> Any:
        """Return a row of float32 for each text: an array, or a CSR matrix from a sparse model."""
        return self.vectors_of(read_texts(X))

    def vectors_of(self, texts: list[str], verbose: int = 0) -> Any:
        """Do as ``transform`` does for a list of strings, and show progress if asked to."""
        check_is_fitted(self)
        verbose = verbose or self.verbose
        with ONE_AT_A_TIME:
            if self._probes is not None:
                loaded = self._same_model()
                encode = partial(_remembered, loaded, verbose)
                return self.passages_.vectors_of(texts, loaded, encode)
            run = partial(self._run, self.model_)
            if _is_pretrained(self.model_):
                return memory_of(self.model_, self.prompt).vectors_of(texts, run, verbose)
            return run(texts)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return a name for each column of the vectors: "textencoder0" and so on."""
        width = self.vectors_of(["text"]).shape[1]
        return np.array([f"textencoder{column}" for column in range(width)], object)

    def __sklearn_tags__(self) -> Any:
        return text_tags(super().__sklearn_tags__())


def _remembered(loaded: Pretrained, verbose: int, texts: list[str], window: int) -> Array:
    encode = partial(loaded.encode, window=window)
    return memory_of(loaded, None).vectors_of(texts, encode, verbose, f"{window} ")


def _is_pretrained(model: Any) -> bool:
    return hasattr(model, "encode") or isinstance(model, FrozenEstimator)


def fit_encoder(encoder: Any, texts: list[str], names: Iterable[str] = ()) -> TextEncoder:
    """Return a fitted `TextEncoder` for any value of a parameter `encoder`.

    A transformer learns the words of the `names` too, but only the texts tell how much to read.
    """
    encoder = clone(encoder if isinstance(encoder, TextEncoder) else TextEncoder(encoder))
    return encoder.fit([*names, *texts] if hasattr(encoder.model, "fit") else texts)


def checked_vectors(vectors: Any, n_texts: int) -> Any:
    """Return an encoder's output as a float32 array or CSR matrix, or say what is wrong with it."""
    name = "The output of the encoder"
    if hasattr(vectors, "detach"):  # A tensor, perhaps sparse, on a GPU or in half precision.
        vectors = vectors.detach().cpu().float()
        if str(vectors.layout) != "torch.strided":
            entries = vectors.to_sparse_coo().coalesce()
            places = tuple(entries.indices().numpy())
            vectors = sp.coo_array((entries.values().numpy(), places), tuple(entries.shape))
    if not sp.issparse(vectors) and (vectors := np.asarray(vectors)).ndim != 2:
        raise ValueError(f"{name} must have a row for each text, but has shape {vectors.shape}.")
    if vectors.shape[0] != n_texts:
        raise ValueError(f"The encoder gave {vectors.shape[0]} vectors for {n_texts} texts.")
    vectors = check_array(vectors, accept_sparse=["csr"], dtype=VALUE, input_name=name)
    return as_csr(vectors, name) if sp.issparse(vectors) else vectors
