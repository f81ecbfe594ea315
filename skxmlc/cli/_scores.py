"""Another system's score matrix, with what other files say about its columns."""

from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from skxmlc._core.checks import check_probabilities
from skxmlc._core.dtypes import Csr
from skxmlc._core.messages import warn
from skxmlc._core.sparse import column_sums
from skxmlc.cli._data import keep_columns, read_data
from skxmlc.cli._labels import read_classes
from skxmlc.cli._sources import reopener
from skxmlc.datasets import load_scores
from skxmlc.labels import (
    LabelSets,
    LabelVocabulary,
    as_number,
    column_numbers,
    move_columns,
    read_target,
)

# If a file has this many more columns than scores, only the used columns are kept.
_MOST_UNUSED_COLUMNS = 1_000_000


class Scores(NamedTuple):
    matrix: Csr
    labels: LabelVocabulary
    counts: Any  # Each label's number of rows in --train, or None.
    n_train_rows: int
    width: int  # The file's number of columns, some of which may be unused.
    held_out: Csr | None
    truth: Any  # The LabelSets of the held-out rows, or else of the scored ones, or None.
    others: list[list[Csr]]  # The scores and held-out scores of each system to blend.

    @property
    def n_label_numbers(self) -> int | None:
        """The file's width, if only some of its columns were kept, under their numbers."""
        return self.width if self.width > len(self.labels) else None


def are_probabilities(matrix: Csr) -> bool:
    try:
        check_probabilities(matrix.data, "scores")
    except ValueError:
        return False
    return True


def _numbers_in(args: Namespace, path: str, y: LabelSets, width: int) -> list[int] | None:
    """Return a file's labels as column numbers, if they all are."""
    numbers = [as_number(label) for label in y.classes.tolist()]
    if all(type(number) is int and 0 <= number < width for number in numbers):
        return numbers
    if y.classes.dtype.kind == "i":
        raise ValueError(
            f"{path} has labels up to {y.classes.max()}, but the columns of {args.scores} count "
            f"from 0 to {width - 1}."
        )
    return None


def _column_labels(
    args: Namespace, files: list[tuple[str, LabelSets]], matrices: list[Csr], k: int
) -> LabelVocabulary:
    """Without --classes, the columns are numbers, or the sorted names of the first file."""
    width, used = matrices[0].shape[1], [np.arange(min(k, matrices[0].shape[1]))]
    if files and _numbers_in(args, *files[0], width) is None:
        labels = files[0][1].vocabulary
        if len(labels) != width:
            raise ValueError(
                f"There are {len(labels)} label names, but {args.scores} has {width} columns. "
                "List every column's name, in order, with --classes."
            )
        return labels
    if width <= _MOST_UNUSED_COLUMNS + sum(matrix.nnz for matrix in matrices):
        return LabelVocabulary(np.arange(width)) if files else column_numbers(width)
    used += [np.array(_numbers_in(args, path, y, width) or [], int) for path, y in files]
    kept = np.unique(np.concatenate([*used, *(matrix.indices for matrix in matrices)]))
    warn(
        f"{args.scores} has {width:,} columns, but nearly all are unused. Only {len(kept):,} are "
        "counted as labels, and they keep their numbers."
    )
    return LabelVocabulary(kept)


def _named(path: str, y: LabelSets, labels: LabelVocabulary) -> LabelSets:
    """Give a file's label numbers the names that --classes lists."""
    if y.classes.max(initial=0) >= len(labels):
        raise ValueError(
            f"{path} has labels up to {y.classes.max()}, but {len(labels)} are listed."
        )
    return LabelSets(move_columns(y.to_indicator(), y.classes, len(labels)), labels)


def read_scores(
    args: Namespace, k: int, *, truth: str | None = None, held_out: str | None = None
) -> Scores:
    """Read SCORES and --train. `truth` labels the `held_out` scores, or else SCORES' own rows."""
    labels: Any = read_classes(args)
    matrices = [load_scores(reopener(args.scores)(), n_labels=labels and len(labels))]
    if held_out:
        matrices.append(load_scores(held_out, n_labels=matrices[0].shape[1]))
    blended = [path for pair in getattr(args, "blend", ()) for path in pair]
    others = [load_scores(path, n_labels=matrices[0].shape[1]) for path in blended]
    for at, (path, other) in enumerate(zip(blended, others, strict=True)):
        if other.shape[0] != matrices[at % 2].shape[0]:
            raise ValueError(
                f"{path} has {other.shape[0]} rows, but {(args.scores, held_out)[at % 2]} has "
                f"{matrices[at % 2].shape[0]}."
            )
    files, like = [], dict[str, Any]()
    for path in filter(None, (args.train, truth)):
        given = (
            args.labels if path == (truth if args.command == "evaluate" else args.train) else None
        )
        # Test rows may have labels that the system lacks. They count as misses.
        listed = None if path == truth and not held_out and path != args.train else labels
        data = read_data(args, path, needs="labels", classes=listed, like=like, labels=given)
        numbered = labels is not None and data.reading.get("n_label_numbers")
        files.append((path, _named(path, data.y, labels) if numbered else data.y))
        like = like or data.reading
    if truth and matrices[-1].shape[0] != len(files[-1][1]):
        raise ValueError(
            f"{held_out or args.scores} has {matrices[-1].shape[0]} rows, but {truth} has "
            f"{len(files[-1][1])}."
        )
    labels = labels or _column_labels(args, files, matrices + others, k)
    if len(labels) < (width := matrices[0].shape[1]):
        matrices = [keep_columns(matrix, labels.ids) for matrix in matrices]
        others = [keep_columns(matrix, labels.ids) for matrix in others]
    counts, n_rows, y = None, 0, files[-1][1] if truth else None
    if args.train:
        train = read_target(files[0][1]).on_labels(labels)
        labels, counts, n_rows = train.vocabulary, column_sums(train.indicator), len(files[0][1])
    if held_out:
        y = read_target(y).on_labels(labels).as_label_sets()
    pairs, unseen = (
        [others[at : at + 2] for at in range(0, len(others), 2)],
        matrices[1] if held_out else None,
    )
    return Scores(matrices[0], labels, counts, n_rows, width, unseen, y, pairs)
