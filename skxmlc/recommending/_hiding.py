"""Hide a part of each user's items, which a model must then find from the rest."""

import numpy as np

from skxmlc._core.dtypes import Array, Csr, offsets_of
from skxmlc._core.sparse import row_ids

HIDDEN_SHARE = 0.2
_LAST_CORRECTED = 0.4  # At 0.44 an item would be certain, so a straight line takes over here.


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


def for_whole_users(found: Array, share_shown: float) -> Array:
    """Raise probabilities that were learnt on hidden items to those for users who lack none.

    Take a user's items to be a share `kept` of all that they will have. For the learner's users,
    an item that was not shown may also have been lost with the rest, and the likelier the item, the
    more that matters. So find the chance that the user will ever have it, allow for that user being
    the more active one, and ask again.

    The learner's sources also had only `share_shown` of the log. Hits grow with about its square
    root, which was measured by hiding more and less.
    """
    kept, learnt = 1 - HIDDEN_SHARE, np.linspace(0, _LAST_CORRECTED, 41)
    ever = learnt / (kept * HIDDEN_SHARE + kept**2 * learnt)
    ever = 1 - (1 - ever) ** kept
    learnt *= np.sqrt(share_shown)
    return np.interp(found, [*learnt, 1], [*(HIDDEN_SHARE * ever / (1 - kept * ever)), 1])
