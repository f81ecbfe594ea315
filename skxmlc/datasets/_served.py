"""Read files for a fitted model, and warn of or refuse rows that do not fit it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

import skxmlc
from skxmlc._core.messages import count_of, quietly, warn
from skxmlc.adapter import Source
from skxmlc.datasets._description import Data
from skxmlc.datasets._files import File, fault
from skxmlc.datasets._inputs import TWO_NUMBERS, Reader, filled_lines, keep_columns
from skxmlc.datasets._matrices import load_filter
from skxmlc.datasets._vocabulary import load_vocabulary
from skxmlc.labels import (
    Interactions,
    LabelSets,
    LabelVocabulary,
    as_number,
    for_users,
    hint_at_ids,
    is_numbering,
    match_labels,
    move_columns,
    preview_names,
    read_exclusions,
    rows_of_users,
)


def layers_of(model: Any) -> Iterator[Any]:
    """Yield a fitted model, and then the base of each of its rules."""
    while model is not None:
        yield model
        model = getattr(Source(model).estimator, "estimator_", None)


def check_trainable(data: Data) -> None:
    if not len(data.y):
        raise fault(data.path, None, "there are no rows to train on.")
    if not data.y.to_indicator().nnz:
        raise fault(data.path, None, "no row has a label, so there is nothing to learn.")


def warn_of_unknown_labels(path: str, y: LabelSets, known: LabelVocabulary) -> None:
    unknown = known.columns_of(y.classes) < 0
    positives = unknown[y.to_indicator().indices]
    if 2 * positives.sum() > len(positives):
        share = "none" if positives.all() else f"only {100 - 100 * positives.mean():.0f}%"
        warn(
            f"The model knows {share} of the labels of {path}. It lacks "
            f"{preview_names(y.classes[unknown][:3])}, and has {preview_names(known.ids[:3])}. "
            "Check --label-column and --label-separator."
        )


def earlier_items(history: Data, later: Interactions) -> Data:
    """Return the row of `history` for each user of `later`."""
    users, rows = later.users, rows_of_users(history.X, later.users)
    if (rows < 0).all():
        cause = f"has none of the users {preview_names(users)}"
        raise ValueError(f"{history.path} {cause}, but only {preview_names(history.X.users)}.")
    if len(new := users[rows < 0]):
        found = f"{len(new):,} of the {len(rows):,} users have no items in {history.path}"
        warn(f"{found}, so they get the popular ones: {preview_names(new)}.")
    return history._replace(X=for_users(history.X, later), had=for_users(history.had, later))


def _without(log: Interactions, other: Interactions) -> Interactions:
    """Return each row's items that the same row of `other` lacks."""
    rows = [list(set(own).difference(theirs)) for own, theirs in zip(log, other, strict=True)]
    return Interactions(rows, log.users, classes=log.vocabulary)


class Served:
    """A fitted model, for which files are read as its training file was."""

    def __init__(self, model: Any, reader: Reader) -> None:
        self.model, self.source, self.estimator = model, Source(model), Source(model).estimator
        self.options = getattr(model, "read_options_", {})  # Empty if it was fitted in Python.
        # The width of the matrix whose column numbers the labels are, if they are.
        self.width = self.options.get("n_label_numbers")
        n_features = getattr(model, "n_features_in_", None)
        bases = [Source(layer).estimator for layer in layers_of(model)]
        recommends = any(isinstance(base, skxmlc.Recommender) for base in bases)
        self.kind = "log" if recommends else "features" if n_features else "texts"
        self.reader = replace(reader, like=self.options, kind=self.kind, n_features=n_features)

    @property
    def labels(self) -> LabelVocabulary:
        return self.estimator.label_vocabulary_

    def read(self, path: str, needs: str = "both", classes: Any = None) -> Data:
        return replace(self.reader, known=self.labels).read(path, needs, classes)

    def inputs(self, data: Data, effect: str = "their labels are only a guess") -> Any:
        """Return what the final estimator receives, and name the rows without any feature."""
        X = self.source.inputs(data.X)
        if sp.issparse(X) and len(blank := np.flatnonzero(np.diff(X.tocsr().indptr) == 0) + 1):
            found = f"{len(blank):,} of the {X.shape[0]:,} rows of {data.path} have no word or"
            rows = f"row{'s' * (len(blank) > 1)} {preview_names(blank)}"
            warn(f"{found} feature that the model knows, so {effect}: {rows}.")
        return X

    def with_disliked(self, data: Data, exclude: Any) -> Any:
        """Also exclude the items that were left out of a log as disliked, since users have them."""
        with quietly():
            had = None if data.had is None else self.source.excluded(data.had)
        if had is None:
            return exclude
        barred, excluded = read_exclusions(exclude, self.labels, n_rows := len(data.X))
        had = had if excluded is None else had + excluded.astype(bool)
        return had if barred is None else had + sp.csr_array(barred[None])[np.zeros(n_rows, int)]

    def warn_of_training_rows(self, data: Data, inputs: Any) -> None:
        """Say how many of the rows the model was trained on. Of features that is an estimate."""
        n_rows = len(data.y)
        if self.kind != "log" and (n_seen := round(self.source.bare.share_seen(inputs) * n_rows)):
            seen = f"{'about ' * (not isinstance(inputs, list))}{n_seen:,} of these {n_rows:,} rows"
            advice = "so the figures flatter it. Measure on rows that it never saw."
            warn(f"{data.path}: the model was trained on {seen}, {advice}")

    def read_held_out(self, path: str, history: str | None) -> Data:
        """Read rows to measure or tune on. Of a log, those are the users' earlier items."""
        data = self.read(path)
        if self.kind == "log":
            data = self._with_history(data, history)
        elif history is not None:
            raise ValueError("--history is for a recommender, and the model holds none.")
        warn_of_unknown_labels(path, data.y, self.labels)
        return data

    def _with_history(self, data: Data, history: str | None) -> Data:
        """Make a log's items the truth, of those users whom the model was not trained on."""
        if history is not None:
            earlier = earlier_items(self.read(history), data.X)
            new_items = _without(data.X, earlier.X)
            advice = "with these very items. Train it on the --history alone, or give later items."
        else:
            earlier, new_items = data._replace(had=data.had and _without(data.had, data.X)), data.X
            advice = "so it knows any items that are hidden from them. Give their later items as "
            advice += "DATA, and their earlier ones as --history."
        seen = self.source.seen_rows(new_items)
        if seen.sum() > np.count_nonzero([*map(len, new_items)]) / 2:
            raise ValueError(f"The model was trained on the users of {data.path}, {advice}")
        if seen.any():
            users = count_of(seen.sum(), "user")
            warn(f"{data.path}: left out {users} that the model was trained on.")
        if history is None:
            hidden = f"a fifth of each user's items in {data.path} is hidden"
            warn(f"There is no --history, so {hidden}, and the model is shown the rest.")
        rows = np.flatnonzero(~seen)
        _, X, y = self.source.fair_test(earlier.X[rows], data.X[rows])
        return data._replace(X=X, y=y, had=earlier.had and earlier.had[rows])

    def check_numbers(self, path: str, labels: LabelVocabulary) -> None:
        """Refuse labels other than numbers, if the model's are column numbers."""
        if self.width and (names := [one for one in labels if type(as_number(one)) is not int]):
            cause = f"the model's labels are numbers, so it cannot take {preview_names(names)}."
            raise fault(path, None, f"{cause} Give each label its number as its id.")

    def classes_under(self, listed: LabelVocabulary | None) -> LabelVocabulary | None:
        """Return the labels that new rows may have, if a vocabulary lists all that are in use.

        Where either retires some, those are the model's, since older rows may carry retired labels.
        """
        own = self.labels
        if not listed or {*own.ids[listed.columns_of(own.ids) < 0].tolist()} - {*own.retired}:
            return None
        return own if own.retired or listed.retired or listed.replaced_by else listed

    def read_more(self, path: str, classes: Any) -> Data:
        """Read rows to learn from. Labels that nobody meant are refused, since they would stay."""
        data, own = self.read(path, classes=classes), self.labels
        check_trainable(data)
        earlier, found = (one.get("label_separator") for one in (self.options, data.reading))
        is_guess = found and "label_separator" not in self.reader.settings
        is_odd = is_guess and earlier and found != earlier
        if is_odd and len(new := match_labels(data.y.vocabulary, own, "y", "ids").unknown()):
            raise ValueError(
                f"{path}: training's labels were split at {earlier!r}, but these seem split at "
                f"{found!r}, which would add {preview_names(new)}. Name the separator "
                "(--label-separator)."
            )
        if data.reading.get("n_label_numbers") and data.y.vocabulary is not own:
            if not all(type(as_number(label)) is int for label in own):
                raise ValueError(
                    f"{path}: it has more labels than the model's {len(own):,}, and only numbers "
                    "for them. List every label, in the file's order, with --classes."
                )
            if max(map(as_number, own)) >= len(own):  # The model keeps only the numbers in use.
                used = np.unique((Y := data.y.to_indicator()).indices)
                data = data._replace(y=LabelSets(keep_columns(Y, used), data.y.classes[used]))
        warn_of_unknown_labels(path, data.y, own)
        return data


class Exclusions(NamedTuple):
    """Values for `exclude`. The metrics also know the labels that only the true rows have."""

    for_rule: Any = None
    for_metrics: Any = None


def _read_filter(file: File, n_rows: int, labels: Any, known: Any, width: int) -> Exclusions:
    """The file's numbers are the ids of labels that were read as numbers, and otherwise columns."""
    numbers = [as_number(label) for label in known]
    all_numbers = all(type(number) is int and number >= 0 for number in numbers)
    if all_numbers and (width or is_numbering(np.array(numbers[: len(labels)]))):
        pairs = load_filter(file, (n_rows, max(width, max(numbers) + 1)))
        used = np.unique(pairs.indices)
        pairs = move_columns(keep_columns(pairs, used), known.columns_of(used), len(known))
    else:
        pairs = load_filter(file, (n_rows, len(labels)))
        pairs.resize(n_rows, len(known))
        if all_numbers:
            warn(
                f"The label numbers of {file} are read as columns from 0, and not as the labels' "
                f"own ids. Column 0 is the label {labels.ids.item(0)!r}."
            )
    return Exclusions(pairs[:, : len(labels)], LabelSets(pairs, known))


def read_excluded(
    file: File, n_rows: int, labels: LabelVocabulary, truth: LabelSets | None, width: int | None
) -> Exclusions:
    """Read a list, a vocabulary or a filter file, for these rows and a model's `labels`.

    `width` is that of the matrix whose column numbers the labels are, if they are.
    """
    known = labels if truth is None else labels.union(truth.vocabulary)
    ids = None if file.container else filled_lines(file)
    if ids is None or not all(line in known for line in ids):
        # A vocabulary may start with an id, a tab and a year, but its ids hold no spaces.
        if ids and all(map(TWO_NUMBERS.fullmatch, ids if "\t" in ids[0] else ids[:1])):
            return _read_filter(file, n_rows, labels, known, width or 0)
        ids = list(load_vocabulary(file))
    if unknown := [label for label in ids if label not in known]:
        examples = f" Labels go by their ids, such as {preview_names(labels.ids[:3])}."
        advice = hint_at_ids(unknown, known) or examples
        raise fault(file, None, f"cannot exclude unknown labels: {preview_names(unknown)}.{advice}")
    barred = known.ids[np.unique(known.columns_of(ids))].tolist() if ids else None
    return Exclusions(barred and [label for label in barred if label in labels], barred)
