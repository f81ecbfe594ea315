"""Put a model's decision beside its probabilities, and beside what its sources say."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
import scipy.sparse as sp

from skxmlc._base import BudgetedClassifier
from skxmlc._core.checks import check_count
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.messages import quietly
from skxmlc._core.sparse import row_ids
from skxmlc.adapter import Source
from skxmlc.explanations._results import Evidence, Explanation, Explanations
from skxmlc.labels import (
    Constraints,
    Ranking,
    is_collection,
    make_constraints,
    read_label_choice,
    retired_mask,
    take_rows,
)
from skxmlc.meta import MetaClassifier
from skxmlc.metrics import predict_ranking
from skxmlc.stacking import Stack
from skxmlc.text import read_texts
from skxmlc.tree import TreeClassifier

Scores = dict[int, float]  # One row's, by column.
Asked = dict[int, list[Evidence]]  # The columns to explain in one row, with their evidence.


def _flatten(name: str, told: dict[str, Any] | None, n_features: int) -> Iterator[Evidence]:
    """Yield a source's evidence, and then that of the sources inside it."""
    if told is None:  # It lacks the label.
        return
    while list(told.get("sources", ())) == ["base"] and told["sources"]["base"]:
        told = told["sources"]["base"] | {"score": told["score"]}  # A rule adds no evidence.
    own = {key: value for key, value in told.items() if key != "sources"}
    if unknown := own.keys() - {field.name for field in fields(Evidence)[1:]}:
        raise ValueError(f"{name} explains a pair by {sorted(unknown)}, which Evidence lacks.")
    own |= {key: own[key][:n_features] for key in own.keys() & {"features_for", "features_against"}}
    own["matched_words"] = [str(word) for word in own.get("matched_words", ())]
    own["nearest_rows"] = [(int(row), float(near)) for row, near in own.get("nearest_rows", ())]
    yield Evidence(name, **own)
    for inner, part in told.get("sources", {}).items():
        yield from _flatten(f"{name}/{inner}", part, n_features)


def _gather_evidence(
    source: Source, X: Any, rows: Array, columns: Array, n_features: int
) -> list[list[Evidence]]:
    """Return what each source says of each pair. The outermost rules and stack are left out."""
    last = source.estimator
    if isinstance(last, MetaClassifier | Stack):
        names = source.feature_names(X, None)
        answers: list = last.explain_pairs(source.inputs(X), rows, columns, names)
    else:
        answers = source.explain(X, rows, columns)
    while isinstance(last, MetaClassifier):
        last = Source(last.estimator_).estimator
        answers = [told and told["sources"]["base"] for told in answers]
    name = last if isinstance(last, str) else type(last).__name__
    parts = (told.get("sources", {name: told}).items() if told else () for told in answers)
    return [[e for n, told in part for e in _flatten(n, told, n_features)] for part in parts]


def explain(
    model: Any,
    X: Any,
    labels: Any = None,
    *,
    k: Any = "auto",
    exclude: Any = None,
    min_proba: Any = None,
    rows: Any = None,
    n_features: int = 5,
) -> Explanations:
    """Tell why each row was given its labels, or why it was not given others.

    Parameters
    ----------
    model : estimator
        A fitted model that :func:`predict_ranking` takes. Features are named by the
        ``get_feature_names_out`` of the pipelines around and inside it.
    X : rows in the form that the model takes
        The rows to label.
    labels : list of labels, LabelSets, rows of labels or sparse matrix, default=None
        The labels to explain: a flat list of ids for all rows, or some for each row of ``X``. By
        default they are the predicted ones, and those that the ranking keeps for review.
    k, exclude, min_proba
        The decision to explain, as for :func:`predict_ranking`.
    rows : sequence of int, default=None
        Explain only these rows of ``X``. The decision is still made for all of them, which matters
        for :class:`BCAPredictor`.
    n_features : int, default=5
        How many features to list for a label, and how many against it.

    Returns
    -------
    skxmlc.explanations.Explanations
        One explanation for each row and label. A row's chosen labels come first, in their order.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import TfidfVectorizer
    >>> from sklearn.pipeline import make_pipeline
    >>> from skxmlc import PLTClassifier, explain
    >>> model = make_pipeline(TfidfVectorizer(), PLTClassifier(k=1, random_state=0))
    >>> model = model.fit(["cod quota", "tax quota"] * 5, [["fish"], ["law"]] * 5)
    >>> (reason,) = explain(model, ["a cod"])
    >>> reason.label, reason.status, reason.evidence[0].features_for[0][0]
    ('fish', 'chosen', 'cod')
    """
    check_count(n_features, "n_features", least=0)
    if isinstance(X, str):
        raise ValueError("X must hold rows, but is one string. Write [text] for a single text.")
    ranking = predict_ranking(model, X, k, exclude=exclude, min_proba=min_proba)
    rows, columns = _pairs(ranking, labels, rows)
    if not len(rows):
        return Explanations()
    source, texts = Source(model, labels=ranking.vocabulary), _texts(X, len(ranking))
    X, (used, places) = source.prepared(X), np.unique(rows, return_inverse=True)
    asked: list[Asked] = [{} for _ in used]
    found = {}
    with quietly():  # The decision has warned of any odd rows.
        limits = _constraints(source, X, ranking, k, exclude, min_proba).take(used)
        X = X if len(used) == len(ranking) else take_rows(X, used)
        evidence = _gather_evidence(source, X, places, columns, n_features)
        for at, column, told in zip(places.tolist(), columns.tolist(), evidence, strict=True):
            asked[at][column] = told
        for at, *standing in _standings(source, X, ranking.indices[used], asked, limits):
            row = int(used[at])
            found[row] = list(_explain_row(ranking, row, texts[row], asked[at], *standing))
    return Explanations(one for row in sorted(found) for one in found[row])


def _texts(X: Any, n_rows: int) -> list[str | None]:
    if hasattr(X, "columns"):
        with suppress(ValueError):  # A frame with other columns than text has no text to show.
            return [*read_texts(X)]
    is_sequence = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    if not is_sequence or len(X) != n_rows:
        return [None] * n_rows
    return [str(row) if isinstance(row, str) else None for row in X]


def _pairs(ranking: Ranking, labels: Any, rows: Any) -> tuple[Array, Array]:
    """Return the row and the column of each label to explain, sorted by row."""
    n_rows, vocabulary = len(ranking), ranking.vocabulary
    rows = np.arange(n_rows) if rows is None else np.unique(rows)
    if len(rows) and (rows.dtype.kind not in "iu" or rows[0] < 0 or rows[-1] >= n_rows):
        raise ValueError(f"rows must be positions in X, from 0 to {n_rows - 1}.")
    rows, wanted = rows.astype(np.intp), ranking.to_indicator()
    if labels is None and ranking.review is not None:
        wanted = wanted + ranking.review.to_indicator()
    elif labels is not None:
        wanted = read_label_choice(labels, vocabulary, n_rows, "labels")
    if sp.issparse(wanted):
        wanted = wanted[rows]
        return rows[row_ids(wanted)], wanted.indices
    columns = np.flatnonzero(wanted)
    return np.repeat(rows, len(columns)), np.tile(columns, len(rows))


def _row_of(matrix: Csr | None, row: int) -> Scores:
    if matrix is None:
        return {}
    stored = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return dict(zip(matrix.indices[stored].tolist(), matrix.data[stored].tolist(), strict=True))


def _constraints(source: Source, X: Any, ranking: Ranking, k: Any, *limits: Any) -> Constraints:
    """Return the constraints under which the decision was made."""
    if isinstance(source.estimator, BudgetedClassifier):
        return source.estimator._constraints(source.inputs(X), k, *limits)
    k = k if k is None or is_collection(k) else ranking.shape[1] or None
    limits += (source.excluded(X),)
    return make_constraints(ranking.vocabulary, len(ranking), k, *limits)


def _standings(
    source: Source, X: Any, chosen: Array, asked: list[Asked], constraints: Constraints
) -> Iterator[tuple[Any, ...]]:
    """Yield each row with its scores, the candidates if the decision saw no others, and its limits.

    A row is scored in full only for a label beyond its candidates.
    """
    last, candidates, beyond = source.estimator, None, []
    if isinstance(last, BudgetedClassifier):
        candidates = last._candidates_for(source.inputs(X), constraints)
    finds_any = isinstance(last, TreeClassifier) or getattr(last, "search", None) == "tree"

    def standing(row: int, more: Scores) -> tuple[Any, ...]:
        usual = _row_of(candidates, row)
        offered = None if finds_any or candidates is None else usual
        return row, more | usual, offered, constraints.take([row])

    for row, columns in enumerate(asked):
        if {*columns, *chosen[row].tolist()} - {-1} <= _row_of(candidates, row).keys():
            yield standing(row, {})
        else:
            beyond.append(row)
    for block, scores in source.all_scores(X, np.array(beyond, np.intp)):
        yield from (standing(row, _row_of(scores, at)) for at, row in enumerate(block.tolist()))


def _explain_row(
    ranking: Ranking, row: int, text: str | None, asked: Asked, scores: Scores,
    offered: Scores | None, limits: Constraints,
) -> Iterator[Explanation]:  # fmt: skip
    """Tell where each label stands, by probability and in the decision. Chosen ones come first."""
    labels, is_probable = ranking.vocabulary, ranking.probabilities is not None
    chosen = [column for column in ranking.indices[row].tolist() if column >= 0]
    ranks = {column: rank for rank, column in enumerate(chosen, 1)}
    columns = np.fromiter(scores.keys() | asked, np.intp)
    excluded = set(columns[limits.is_excluded(np.array([0, len(columns)]), columns)].tolist())
    allowed = sorted(scores.keys() - excluded, key=lambda column: (-scores[column], column))
    places = {column: place for place, column in enumerate(allowed, 1)}
    for column in sorted(asked, key=lambda at: (ranks.get(at, np.inf), -scores.get(at, 0.0))):
        rank, place, score = ranks.get(column), places.get(column), scores.get(column, 0.0)
        statuses = {  # The first that holds is the label's.
            "chosen": rank,
            "review": ranking.review is not None and column in ranking.review.indices[row],
            "retired": column in excluded and retired_mask(labels)[column],
            "excluded": column in excluded,
            "below_min_proba": is_probable and VALUE(score) < limits.floors(column),
            "not_a_candidate": offered is not None and column not in offered,
            "outranked": len(chosen) == limits.row_budgets(1, len(labels))[0],
        }
        lower = [other for other in chosen[:rank] if place and places.get(other, np.inf) > place]
        yield Explanation(
            row=row,
            text=text,
            label=labels.ids.item(column),
            name=labels.names_at([column])[0],
            probability=score if is_probable else None,
            status=next(filter(statuses.get, statuses), "declined"),
            rank=rank,
            rank_by_probability=place,
            moved=place - rank if place and rank else None,
            overtaken_by=labels.names_at(lower),
            evidence=asked[column],
        )
