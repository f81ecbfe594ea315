"""Labels that a vocabulary lacks: some are names that stand for ids, and the rest may go."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

from skxmlc._core.messages import count_of, warn
from skxmlc.labels._ids import are_numbers, as_number, preview_names
from skxmlc.labels._vocabulary import LabelVocabulary

Rows = list[list[Any]]


def unknown_among(labels: Iterable[Any], vocabulary: LabelVocabulary) -> list[Any]:
    """Return the distinct labels that have no column, and no successor with one."""
    labels = list(dict.fromkeys(labels))
    columns = vocabulary._columns_in_use(labels).tolist()
    return [label for label, column in zip(labels, columns, strict=True) if column < 0]


def _spelt(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _ids_of_names(names: list[str], vocabulary: LabelVocabulary) -> dict[str, Any]:
    """Return the id of each name that means one label.

    A label's own name comes before another's synonym, and a label in use before a retired one.
    """
    found: dict[str, set[tuple[bool, bool, int]]] = {_spelt(name): set() for name in names}
    retired = set(vocabulary.columns_of(vocabulary.retired).tolist())
    columns = vocabulary._columns_in_use(vocabulary.ids).tolist()
    for column, name, others in zip(columns, vocabulary.names, vocabulary.synonyms, strict=True):
        for place, called in enumerate(map(_spelt, [name, *others])):
            if called in found:
                found[called].add((column in retired, place > 0, column))
    ids = {}
    for name in names:
        best = sorted(found[_spelt(name)])[:2]
        if len(best) == 1 or (best and best[0][:2] != best[1][:2]):
            ids[name] = vocabulary.ids.item(best[0][2])
    return ids


def with_ids_for_names(rows: Rows, vocabulary: LabelVocabulary) -> Rows:
    """Return the rows with an id in place of each label that is no id, but one label's name."""
    unknown = unknown_among(chain.from_iterable(rows), vocabulary)
    names = [label for label in unknown if isinstance(label, str)]
    if names and are_numbers(vocabulary.ids):  # "1984" is then more likely an id that is missing.
        names = [name for name in names if isinstance(as_number(name), str)]
    if not (ids := names and _ids_of_names(names, vocabulary)):
        return rows
    return [[ids.get(label, label) for label in row] for row in rows]


def without_unknown(rows: Rows, vocabulary: LabelVocabulary) -> Rows:
    """Return the rows without the labels that the vocabulary lacks, and warn of their number."""
    uses = Counter(chain.from_iterable(rows))
    if not (unknown := unknown_among([label for label, _ in uses.most_common()], vocabulary)):
        return rows
    if len(unknown) == len(uses):
        raise ValueError(
            f"The vocabulary has none of these labels: {preview_names(unknown)}. Its ids are "
            f"{preview_names(vocabulary)}."
        )
    dropped = set(unknown)
    kept = [[label for label in row if label not in dropped] for row in rows]
    n_uses = sum(uses[label] for label in unknown)
    n_emptied = sum(map(bool, rows)) - sum(map(bool, kept))
    warn(
        f"Dropped {count_of(len(unknown), 'label')} that the vocabulary lacks "
        f"({preview_names(unknown)}), with {n_uses:,} of the {uses.total():,} "
        f"uses of all labels. That leaves {count_of(n_emptied, 'row')} without any."
    )
    return kept
