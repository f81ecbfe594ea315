"""Ask a user's estimator for a stack's proposals and signals, and make signals of mere scores.

There are four ways of asking. "signals" calls the source's `propose`. The others make signals of
its scores, and differ in how they score the other sources' proposals: "pairs" calls
`predict_pairs`, "list" looks among its best thousand, and "proposals" gives them its lowest score.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.jit import kernel, routine
from skxmlc._core.messages import quietly
from skxmlc._core.pairs import Pairs, known_pairs, pairs_in, pairs_of
from skxmlc._core.select import keep_top, top_k
from skxmlc._core.sparse import Rows, rows_of
from skxmlc.adapter._source import Source
from skxmlc.labels import Succession, count_rows, take_rows

N_PROPOSALS = 50  # Of a source that gives only scores.
SCORE_SIGNALS = ("logit", "root", "listed", "row_total", "row_highest", "row_rare", "row_count")
_N_LISTED = 1000
_SCALE_ROWS = 256
_LEAST_CHANCE, _MOST_CHANCE = 1e-12, 1 - 1e-7

# What `propose` returns: each row's columns, and a function that gives named signals of any pairs.
Proposals = tuple[Array, Callable[[Csr], dict[str, Array]]]


@runtime_checkable
class CandidateSource(Protocol):
    """An estimator that can list each row's likeliest labels without scoring all of them.

    Any estimator with ``predict_proba`` or ``decision_function`` is a source for a stack or a
    rule. One with this method is asked through it instead, and ``LabelSets(y)`` in its ``fit``
    gives the labels with their vocabulary. There is nothing to inherit from. The manual's page
    :doc:`/own-source` lists the other methods that a source may offer: ``predict_pairs``,
    ``propose``, ``explain_pairs``, ``partial_fit``, ``add_labels``, ``set_vocabulary``,
    ``excluded_labels``, ``hide_labels`` and ``share_seen``.
    """

    def predict_candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Return each row's highest probabilities as a sparse matrix, with a column per label.

        ``n_candidates`` is how many labels per row are wanted; None leaves that to the estimator.
        """


class Bound(NamedTuple):
    """A fitted source as a stack calls it."""

    signals: tuple[str, ...]  # The first is "logit", the source's verdict.
    # Takes a block of rows and a number or None. Gives each row's proposed columns, and a state.
    propose: Callable[[Any, int | None], tuple[Array, Any]]
    # Takes that state and any pairs of those rows, and fills a row of an array for each signal.
    describe: Callable[[Any, Pairs, Array], object]


# Signals of scores.


def are_probabilities(scores: Array) -> bool:
    return bool(((scores >= 0) & (scores <= 1 + 1e-5)).all())


def as_logits(scores: Array, scale: Any) -> Array:
    """Put scores on one scale. `scale` calls them "probabilities", or has "centre" and "spread"."""
    scores = scores.astype(np.float64)
    if scale["probabilities"]:
        return logit(scores.clip(_LEAST_CHANCE, _MOST_CHANCE))
    return ((scores - scale["centre"]) / scale["spread"]).clip(-30, 30)


@routine
def describe_rows(candidates: Rows, logits: Array, counts: Array) -> Array:
    """Return four numbers for each row, from its candidates' logits and training counts.

    The first two say how sure the source is of the row: its total score and its highest. The others
    say how far into the tail the row lies, where a rare label is likelier than its score says.
    """
    out = np.zeros((4, len(candidates.indptr) - 1), np.float64)
    for row in range(out.shape[1]):
        start, stop = candidates.indptr[row], candidates.indptr[row + 1]
        total, highest, rare, log_count = 0.0, -np.inf, 0.0, 0.0
        for at in range(start, stop):
            chance = 1 / (1 + np.exp(-logits[at]))
            total, highest = total + chance, max(highest, logits[at])
            rare, log_count = rare + chance / (1 + counts[at]), log_count + np.log(1 + counts[at])
        if stop > start:
            out[0, row], out[1, row] = np.log(total), highest
            out[2, row], out[3, row] = np.log(rare), log_count / (stop - start)
    return out


@kernel
def _look_up_logits(listed: Rows, logits: Array, pairs: Pairs, out: Array) -> None:
    """Write each pair's logit and whether it is listed. An unlisted label lies below all others."""
    for row in range(len(pairs.indptr) - 1):
        at, stop = listed.indptr[row], listed.indptr[row + 1]
        lowest = -4.0 if stop > at else -8.0
        for entry in range(at, stop):
            lowest = min(lowest, logits[entry])
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            while at < stop and listed.indices[at] < pairs.labels[pair]:
                at += 1
            is_listed = at < stop and listed.indices[at] == pairs.labels[pair]
            out[0, pair], out[2, pair] = logits[at] if is_listed else lowest, is_listed


@routine
def describe_scores(top: Rows, logits: Array, counts: Array, pairs: Pairs, out: Array) -> None:
    """Finish the SCORE_SIGNALS, given the logits of each row's `top` and each label's count."""
    of_top = np.empty(len(logits), np.float64)
    for at, label in enumerate(top.indices):
        of_top[at] = counts[label]
    of_rows = describe_rows(top, logits, of_top)
    for pair, row in enumerate(pairs.rows):
        out[1, pair] = 1 / np.sqrt(1 + np.exp(-out[0, pair]))
        for signal in range(len(of_rows)):
            out[3 + signal, pair] = of_rows[signal, row]


@routine
def describe_probabilities(top: Rows, counts: Array, pairs: Pairs, out: Array) -> None:
    """Write the SCORE_SIGNALS of a source that lists only its `top` probabilities."""
    logits = np.empty(len(top.data), np.float64)
    for at, value in enumerate(top.data):
        chance = min(max(np.float64(value), _LEAST_CHANCE), _MOST_CHANCE)
        logits[at] = np.log(chance / (1 - chance))
    _look_up_logits(top, logits, pairs, out)
    describe_scores(top, logits, counts, pairs, out)


# Asking a user's estimator.


def _asking_for_scores(source: Source) -> str:
    return "pairs" if source.offers("predict_pairs") else "list"


def way_to_ask(source: Source, X: Any) -> dict[str, Any]:
    """Try a fitted source on some rows, and return how to ask it, its scale and its signals."""
    with quietly():
        values = source.candidates(take_rows(X, slice(0, _SCALE_ROWS)), N_PROPOSALS).data
    scale: dict = {"probabilities": not source.gives_margins and are_probabilities(values)}
    if not scale["probabilities"]:
        scale |= {"centre": float(values.mean()), "spread": float(values.std()) or 1.0}
    if not source.offers("propose"):
        return {"asking": _asking_for_scores(source), "scale": scale, "signals": SCORE_SIGNALS}
    with quietly():
        proposed, describe = _checked_proposals(source, source.inputs(take_rows(X, slice(1))), None)
        own = describe(pairs_of(np.append(proposed, 0)[None]))
    signals = ("logit",) if "logit" in own else SCORE_SIGNALS
    return {"asking": "signals", "scale": scale, "signals": tuple(dict.fromkeys([*signals, *own]))}


def bind(source: Source, counts: Array) -> Bound:
    """Return the functions that ask a source in its settled way. `counts` are the labels'."""
    asks_twice = source.offers("predict_candidates") or source.asking == "signals"
    asked = source.bare if asks_twice else source
    ask = _own_signals if source.asking == "signals" else _signals_of_scores

    def propose(X: Any, n_proposals: int | None) -> tuple[Array, Any]:
        with quietly():  # A source sees only a block, so its warnings would name the wrong rows.
            return ask(asked, source.inputs(X) if asks_twice else X, n_proposals, counts)

    def describe(describe_own: Callable[[Pairs, Array], None], pairs: Pairs, out: Array) -> None:
        with quietly():
            describe_own(pairs, out)
        if not (is_finite := np.isfinite(out).all(axis=1)).all():
            name = source.signals[is_finite.argmin()]
            raise ValueError(
                f"The signal {name!r} holds NaN or infinity, in the source {source.name!r}."
            )

    return Bound(source.signals, propose, describe)


def _signals_of_scores(source: Source, X: Any, n_proposals: int | None, counts: Array) -> tuple:
    n_proposed = max(n_proposals or 0, N_PROPOSALS)
    known = source.candidates(X, max(n_proposed, _N_LISTED * (source.asking == "list")))
    top = rows_of(keep_top(known, N_PROPOSALS))

    def describe(pairs: Pairs, out: Array) -> None:
        if source.asking == "pairs":
            scores = source.pair_scores(X, pairs.rows, pairs.labels)
            out[0], out[2] = as_logits(scores, source.scale).clip(-20), scores != 0
        else:
            listed = top if source.asking == "proposals" else rows_of(known)
            _look_up_logits(listed, as_logits(listed.data, source.scale), pairs, out)
        describe_scores(top, as_logits(top.data, source.scale), counts, pairs, out)

    return top_k(known, min(n_proposed, known.shape[1]))[0], describe


def _own_signals(source: Source, X: Any, n_proposals: int | None, counts: Array) -> tuple:
    proposed, describe_in_use = proposals_of(source, X, n_proposals)

    def describe(pairs: Pairs, out: Array) -> None:
        told = describe_in_use(pairs)
        if "logit" not in told:
            of_scores = np.empty((len(SCORE_SIGNALS), len(pairs.labels)), VALUE)
            scoring = replace(source, asking=_asking_for_scores(source))
            _signals_of_scores(scoring, X, None, counts)[1](pairs, of_scores)
            told = dict(zip(SCORE_SIGNALS, of_scores, strict=True)) | told
        if missing := [f"{source.name}.{name}" for name in source.signals if name not in told]:
            raise ValueError(
                f"The stack was fitted on signals that its sources now lack: {missing}."
            )
        out[:] = [told[name] for name in source.signals]

    return proposed, describe


def _checked_proposals(source: Source, X: Any, n_proposals: int | None) -> tuple[Array, Callable]:
    """Return what a source's `propose` gives for its inputs, in its own columns."""
    proposed, describe_own = source.estimator.propose(X, n_proposals)
    proposed, n_own = np.asarray(proposed), len(source.own or source.labels or ())
    sound = proposed.ndim == 2 and len(proposed) == count_rows(X) and proposed.dtype.kind in "iu"
    if not sound or proposed.min(initial=0) < -1 or proposed.max(initial=0) >= n_own:
        raise ValueError(
            f"The source {source.name!r} must propose an array with a row of columns for each row "
            f"of X: integers from 0 to {n_own - 1}, or -1 for padding."
        )

    def describe(pairs: Pairs) -> dict[str, Array]:
        told = describe_own(pairs.as_csr(n_own))
        signals = {name: np.asarray(values, VALUE) for name, values in told.items()}
        if wrong := [name for name, values in signals.items() if values.shape != pairs.rows.shape]:
            raise ValueError(
                f"The source {source.name!r} must give one number for each of {len(pairs.rows)} "
                f"pairs, but its signal {wrong[0]!r} has shape {signals[wrong[0]].shape}."
            )
        return signals

    return proposed, describe


def proposals_of(source: Source, X: Any, n_proposals: int | None) -> tuple[Array, Callable]:
    """Return a source's proposals on its owner's labels, and a function that describes `Pairs`."""
    proposed, describe = _checked_proposals(source, X, n_proposals)
    if source.columns is not None:
        proposed = np.where(proposed >= 0, source.columns[proposed], -1)
        describe = partial(_in_own_columns, source, describe)
    if source.succession is not None:
        proposed = source.succession.in_use(proposed)
        describe = partial(_with_inherited_signals, source.succession, describe)
    return proposed, describe


def _in_own_columns(source: Source, describe: Callable, pairs: Pairs) -> dict[str, Array]:
    """Describe pairs by a source that has other columns, and may lack some labels."""
    known, spread = known_pairs(pairs, source.own_columns(pairs.labels))
    return {name: spread(values, name) for name, values in describe(known).items()}


def _with_inherited_signals(
    succession: Succession, describe: Callable, pairs: Pairs
) -> dict[str, Array]:
    """Give each successor the highest signals of the labels that it stands for."""
    places, members = succession.members(pairs.labels)
    # A pair is always its own member, so that a retired label can be asked about too.
    places, members = (
        np.append(places, np.arange(len(pairs.rows))),
        np.append(members, pairs.labels),
    )
    shape = len(pairs.indptr) - 1, len(succession.heirs)
    keys = np.ravel_multi_index((pairs.rows[places], members), shape)
    keys, asked = np.unique(keys, return_inverse=True)
    told = describe(pairs_in(sp.csr_array((np.ones(len(keys)), divmod(keys, shape[1])), shape)))
    signals = {name: np.full(len(pairs.rows), -np.inf, VALUE) for name in told}
    for name, values in told.items():
        np.maximum.at(signals[name], places, values[asked])
    return signals
