"""Remember the vectors that an encoder gave, so that folds and searches encode a text once."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from hashlib import blake2b
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._core.parallel import progress
from skxmlc._core.sparse import blocks, stack_rows

Encode = Callable[[list[str]], Any]  # Gives a checked float32 array or CSR matrix.

MOST_BYTES = 1 << 29
_BYTES_OF_AN_ENTRY = 300  # Beside its numbers.
_TEXTS_A_CALL = 1024


def _size(vector: Any) -> int:
    return _BYTES_OF_AN_ENTRY + (8 * vector.nnz if sp.issparse(vector) else vector.nbytes)


def _key(text: str) -> bytes:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


class Memory:
    """The latest vectors of one encoder, up to `MOST_BYTES`. It is never saved."""

    def __init__(self) -> None:
        self.vectors: OrderedDict[bytes, Any] = OrderedDict()
        self.n_bytes, self.longest = 0, ""

    def vectors_of(self, texts: list[str], encode: Encode, verbose: int) -> Any:
        """Return a row for each text. Only new ones are encoded, with those of like length."""
        keys = list(map(_key, texts))
        found = {key: self.vectors[key] for key in keys if key in self.vectors}
        new = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        order = sorted(new, key=lambda key: -len(new[key]))
        with progress("Encoding", len(new), verbose and len(new) > _TEXTS_A_CALL) as advance:
            for rows in blocks(len(order), _TEXTS_A_CALL) if order else ():
                vectors = encode([new[key] for key in order[rows]])
                for row, key in enumerate(order[rows]):
                    found[key] = self._keep(key, new[key], vectors[row : row + 1].copy())
                advance(vectors.shape[0])
        if len(widths := {vector.shape[1] for vector in found.values()}) > 1:
            raise ValueError(f"The encoder gave vectors of different lengths: {sorted(widths)}.")
        return (stack_rows if sp.issparse(found[keys[0]]) else np.concatenate)(
            [found[key] for key in keys]
        )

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
