"""Hide a part of each user's items, which a model must then find from the rest."""

import numpy as np
from scipy.special import logit

from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc._core.logistic import regress
from skxmlc._core.sparse import row_ids
from skxmlc.model_selection import HeldOut, join_held_out

HIDDEN_SHARE = 0.2
_N_COMPARED = 20


def choose_hidden(
    log: Csr, size: float | int, rng: np.random.Generator, times: Array | None = None
) -> Array:
    """Return a mask of each row's last entries by `times`, or else of random ones.

    `size` is their number or their share. A share is rounded up or down by chance, so that it is
    right on average for short rows too. A row always keeps one entry.
    """
    rows, lengths = row_ids(log), np.diff(log.indptr)
    wanted = size if isinstance(size, int) else np.floor(size * lengths + rng.random(len(lengths)))
    n_kept = np.maximum(lengths - wanted, 1)
    chance = rng.random(log.nnz)
    order = np.argsort(rows + chance / 2) if times is None else np.lexsort((chance, times, rows))
    hidden = np.empty(log.nnz, bool)
    hidden[order] = np.arange(log.nnz) >= (offsets_of(lengths)[:-1] + n_kept)[rows]
    return hidden


def shortfall(held_out: list[HeldOut]) -> float:
    """Return what must be added to the logits of each user's best items to promise their hits."""
    best = join_held_out(held_out).best(_N_COMPARED)
    logits = logit(best.scores.data.astype(float).clip(1e-7, 1 - 1e-7))
    design, unchanged = np.array([np.ones(len(logits)), logits]), np.array([0.0, 1.0])
    weights = best.pair_weights / best.weights.mean()
    return float(regress(design, best.hits, weights, unchanged, np.diag([10, 1e12]))[0])
