"""Ask a source of a stack for its proposals, and for signals about any pairs of a row and a label.

There are four ways of asking. "signals" calls the source's `propose`. The others make signals of
its scores, and differ in how they score the other sources' proposals: "pairs" calls
`predict_pairs`, "list" looks among its best thousand, and "proposals" gives them its lowest score.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, logit

from skxmlc._core.dtypes import VALUE, Array, Csr, offsets_of, within
from skxmlc._core.messages import quietly
from skxmlc._core.select import keep_top, top_k
from skxmlc._core.sparse import look_up, make_csr, row_ids, row_lengths, rows_of
from skxmlc.adapter._contract import Proposals
from skxmlc.adapter._editions import with_inherited_signals
from skxmlc.adapter._source import Source
from skxmlc.labels import count_rows, take_rows

N_PROPOSALS = 50  # Of a source that gives only scores.
_N_LISTED = 1000
_SCALE_ROWS = 256
_ROW_SIGNALS = ("row_total", "row_highest", "row_rare", "row_count")


def pairs_of(proposals: Array, n_labels: int) -> Csr:
    """Return the canonical CSR pattern of each row's distinct proposals."""
    ascending = proposals.copy()
    ascending.sort()
    kept = ascending >= 0
    kept[:, 1:] &= ascending[:, 1:] != ascending[:, :-1]
    columns = ascending[kept]
    return make_csr(np.ones(len(columns), VALUE), columns, offsets_of(kept.sum(axis=1)), n_labels)


def _by_row(reduce: np.ufunc, values: Array, indptr: Array, empty: float = 0) -> Array:
    """Return one number for each row's run of values, or `empty` for a row without any."""
    starts = indptr[:-1]
    if np.count_nonzero(filled := indptr[1:] > starts) == len(starts):
        return reduce.reduceat(values, starts)
    found = np.full(len(starts), empty, values.dtype)
    found[filled] = reduce.reduceat(values, starts[filled])
    return found


def row_maxima(values: Array, pairs: Csr) -> Array:
    """Return the highest value in each pair's row."""
    return _by_row(np.maximum, values, pairs.indptr).repeat(row_lengths(pairs))


def relative_to_best(values: Array, pairs: Csr) -> Array:
    return values / np.maximum(row_maxima(values, pairs), VALUE(1e-6))


def are_probabilities(scores: Array) -> bool:
    return bool(((scores >= 0) & (scores <= 1 + 1e-5)).all())


def as_logits(scores: Array, scale: Any) -> Array:
    """Put scores on one scale. `scale` calls them "probabilities", or has "centre" and "spread"."""
    scores = scores.astype(np.float64)
    if scale["probabilities"]:
        return logit(within(scores, 1e-12, 1 - 1e-7))
    return within((scores - scale["centre"]) / scale["spread"], -30, 30)


def describe_rows(candidates: Csr, counts: Array, scale: Any) -> Array:
    """Return four numbers for each row; `counts` is each candidate's training count.

    The first two say how sure the source is of the row: its total score and its highest. The others
    say how far into the tail the row lies, where a rare label is likelier than its score says.
    """
    logits, indptr = as_logits(candidates.data, scale), candidates.indptr
    chances = expit(logits)
    return np.array([
        np.log(_by_row(np.add, chances, indptr, 1)),
        _by_row(np.maximum, logits, indptr),
        np.log(_by_row(np.add, chances / (1 + counts), indptr, 1)),
        _by_row(np.add, np.log1p(counts), indptr) / np.maximum(row_lengths(candidates), 1),
    ])  # fmt: skip


def _asking_for_scores(source: Source) -> str:
    return "pairs" if source.offers("predict_pairs") else "list"


def way_to_ask(source: Source, X: Any) -> dict[str, Any]:
    """Return how to ask a fitted source, and the scale of its scores for some of these rows."""
    best = "signals" if source.offers("propose") else _asking_for_scores(source)
    with quietly():
        values = source.candidates(take_rows(X, slice(0, _SCALE_ROWS)), N_PROPOSALS).data
    scale: dict = {"probabilities": not source.gives_margins and are_probabilities(values)}
    if not scale["probabilities"]:
        scale |= {"centre": float(values.mean()), "spread": float(values.std()) or 1.0}
    return {"asking": source.asking or best, "scale": scale}


def ask(source: Source, X: Any, n_proposals: int | None, counts: Array) -> Proposals:
    """Return a source's answer for a block of rows. The signal "logit" is always its verdict."""
    if source.offers("predict_candidates") or source.asking == "signals":
        source, X = source.bare, source.inputs(X)  # It is asked twice, so transform the rows once.
    return (_own_signals if source.asking == "signals" else _signals_of_scores)(
        source, X, n_proposals, counts
    )


def _signals_of_scores(source: Source, X: Any, n_proposals: int | None, counts: Array) -> Proposals:
    n_proposed, scale = max(n_proposals or 0, N_PROPOSALS), source.scale
    known = source.candidates(X, max(n_proposed, _N_LISTED * (source.asking == "list")))
    top = keep_top(known, N_PROPOSALS)
    listed = top if source.asking == "proposals" else known

    def describe(pairs: Csr) -> dict[str, Array]:
        rows = row_ids(pairs)
        if source.asking == "pairs":
            values = source.pair_scores(X, rows, pairs.indices)
            logits = as_logits(values, scale).clip(-20)
        else:  # A label that a row does not list lies below all that it does.
            values = look_up(rows_of(listed), pairs.indptr, pairs.indices)
            lowest = _by_row(np.minimum, as_logits(listed.data, scale), listed.indptr, -8)
            logits = np.where(values, as_logits(values, scale), np.minimum(lowest, -4)[rows])
        logits, summaries = logits.astype(VALUE), describe_rows(top, counts[top.indices], scale)
        return {
            "logit": logits,
            "root": 1 / np.sqrt(1 + np.exp(-logits)),
            "listed": (values != 0).astype(VALUE),
            **dict(zip(_ROW_SIGNALS, summaries.astype(VALUE).take(rows, axis=1), strict=True)),
        }

    return top_k(known, min(n_proposed, known.shape[1]))[0], describe


def _own_signals(source: Source, X: Any, n_proposals: int | None, counts: Array) -> Proposals:
    proposed, describe_in_use = proposals_of(source, X, n_proposals)

    def describe(pairs: Csr) -> dict[str, Array]:
        signals = describe_in_use(pairs)
        if "logit" in signals:
            return signals
        scoring = replace(source, asking=_asking_for_scores(source))
        return _signals_of_scores(scoring, X, None, counts)[1](pairs) | signals

    return proposed, describe


def proposals_of(source: Source, X: Any, n_proposals: int | None) -> Proposals:
    """Return what a source's `propose` gives for its checked rows, on its owner's labels."""
    proposed, describe_own = source.estimator.propose(X, n_proposals)
    proposed, n_own = np.asarray(proposed), len(source.own or source.labels or ())
    sound = proposed.ndim == 2 and len(proposed) == count_rows(X) and proposed.dtype.kind in "iu"
    if not sound or proposed.min(initial=0) < -1 or proposed.max(initial=0) >= n_own:
        raise ValueError(
            f"The source {source.name!r} must propose an array with a row of columns for each row "
            f"of X: integers from 0 to {n_own - 1}, or -1 for padding."
        )

    def describe_known(pairs: Csr) -> dict[str, Array]:
        signals = {name: np.asarray(values, VALUE) for name, values in describe_own(pairs).items()}
        shape = pairs.indices.shape
        if wrong := [name for name, values in signals.items() if values.shape != shape]:
            raise ValueError(
                f"The source {source.name!r} must give one number for each of {pairs.nnz} pairs, "
                f"but its signal {wrong[0]!r} has shape {signals[wrong[0]].shape}."
            )
        return signals

    def describe_any(pairs: Csr) -> dict[str, Array]:
        """Give a label that the source lacks its row's lowest value of each signal."""
        own, rows = source.own_columns(pairs.indices), row_ids(pairs)
        order = np.flatnonzero(own >= 0)
        order = order[np.lexsort((own[order], rows[order]))]
        indptr = np.searchsorted(rows[order], np.arange(len(pairs.indptr)))
        signals = describe_known(make_csr(pairs.data[order], own[order], indptr, n_own))
        for name, values in signals.items():
            signals[name] = _by_row(np.minimum, values, indptr, -12 * (name == "logit"))[rows]
            signals[name][order] = values
        return signals

    if source.columns is not None:
        proposed = np.where(proposed >= 0, source.columns[proposed], -1)
    answer = proposed, describe_known if source.columns is None else describe_any
    return with_inherited_signals(answer, source.succession)
