"""Work out a model's labels under a new edition of its vocabulary, and what has changed."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skxmlc.labels._ids import preview_names
from skxmlc.labels._joining import joined
from skxmlc.labels._matching import hint_at_ids
from skxmlc.labels._vocabulary import LabelVocabulary, as_vocabulary, plain_vocabulary


def under_edition(known: LabelVocabulary, edition: Any) -> tuple[LabelVocabulary, dict[str, Any]]:
    """Return the `known` labels and then the added ones, as the edition has them, and a report.

    The edition decides which labels are in use. It also decides their synonyms and parents, unless
    it gives none at all. A retired label keeps its names, by which its successor is still found.
    """
    edition = as_vocabulary(edition, "vocabulary")
    _refuse_unrelated(known, edition)
    old = known if known.has_ids else plain_vocabulary(known.ids)
    labels = joined(without_retirements(old), without_retirements(edition))
    columns = edition.columns_of(labels.ids)
    is_gone = np.isin(columns, [-1, *edition.columns_of(edition.retired)])
    if is_gone.all():
        raise ValueError("The new edition retires every label, so none could be suggested.")
    moved = plain_vocabulary(labels.ids)
    moved._names, moved._synonyms = list(labels._names), list(labels._synonyms)
    if any(edition._synonyms):
        for place in np.flatnonzero(columns >= 0).tolist():
            moved._synonyms[place] = edition._synonyms[columns[place]]
    for place in np.flatnonzero(is_gone[: len(old)]).tolist():
        if old._names and old._names[place]:
            moved._names[place] = old._names[place]
        if old._synonyms and old._synonyms[place]:
            moved._synonyms[place] = old._synonyms[place]
    in_use, moved._hierarchy = plain_vocabulary(labels.ids[~is_gone]), labels._hierarchy
    if any(edition._hierarchy.values()):  # A label in use then has only the edition's parents.
        kept = {node: above for node, above in old._hierarchy.items() if node not in in_use}
        moved._hierarchy = kept | plain_vocabulary(labels.ids).described_by(edition)._hierarchy
    replaced_by = {label: new for label, new in old.replaced_by.items() if label not in in_use}
    moved._retire(labels.ids[is_gone].tolist(), replaced_by | edition.replaced_by)
    return moved, _changes(old, moved, edition)


def _refuse_unrelated(known: LabelVocabulary, edition: LabelVocabulary) -> None:
    """Ids of another kind, such as URIs for short codes, would retire all that was learnt."""
    if (known.columns_of([*edition, *edition.replaced_by]) < 0).all():
        raise ValueError(
            f"The new edition has none of the model's labels. The model has {preview_names(known)}"
            f", and the edition has {preview_names(edition)}. If the ids have changed, give each "
            f"old id its new one in replaced_by.{hint_at_ids(edition, known)}"
        )


def _changes(
    old: LabelVocabulary, new: LabelVocabulary, edition: LabelVocabulary
) -> dict[str, Any]:
    was_gone, is_gone = set(old.retired), set(new.retired)
    earlier, now = old.replaced_by, new.replaced_by
    replaced = {
        label: now[label] for label in old if now.get(label) not in (None, earlier.get(label))
    }
    left = [label for label in old if label in is_gone and label not in was_gone]
    pairs = zip(old, old.names, new.names, strict=False)
    return {
        "added": [label for label in new.ids[len(old) :].tolist() if label not in is_gone],
        "renamed": {label: name for label, before, name in pairs if before != name},
        "replaced": replaced,
        "retired": [label for label in left if label in edition and label not in replaced],
        "missing": [label for label in left if label not in edition and label not in replaced],
        "restored": [label for label in old.retired if label not in is_gone],
    }


def published_vocabulary(
    names: dict[str, list[str]],
    parents: Mapping[str, list[str]],
    retired: list[str],
    replaced_by: dict[str, list[str]],
) -> LabelVocabulary:
    """Make a vocabulary of what a parser found, without the slow checks of a user's arguments.

    `names` has each label's name and then its synonyms. The others may also speak of other nodes.
    """
    result = plain_vocabulary(np.fromiter(names, object, len(names)))
    result._synonyms = list(map(list, map(dict.fromkeys, names.values())))
    result._names = [called.pop(0).strip() if called else "" for called in result._synonyms]
    result._hierarchy = dict(parents)
    if retired or replaced_by:
        others = {old: [new for new in some if new != old] for old, some in replaced_by.items()}
        result._read_retirements([label for label in retired if label in names], others)
    return result


def without_retirements(vocabulary: LabelVocabulary) -> LabelVocabulary:
    """Return the same labels and names, with all of them in use."""
    if not (vocabulary.retired or vocabulary.replaced_by):
        return vocabulary
    result = plain_vocabulary(vocabulary.ids)
    result._names, result._synonyms = vocabulary._names, vocabulary._synonyms
    result._hierarchy = vocabulary._hierarchy
    return result


def only_additions(listed: LabelVocabulary, known: LabelVocabulary) -> LabelVocabulary:
    """Return the listed labels in use, which can name the known ones but retire none of them."""
    if not (gone := set(listed.retired)) and not listed.replaced_by:
        return listed
    kept = listed.select([label for label in listed if label not in gone])
    kept._retire([], {old: new for old, new in listed.replaced_by.items() if old not in known})
    return kept


def with_inherited_names(vocabulary: LabelVocabulary) -> LabelVocabulary:
    """Return the names to look for in a text, where a replaced label's now mean its successor."""
    if (succession := vocabulary._succession) is None:
        return vocabulary
    names, synonyms, result = vocabulary.names, vocabulary.synonyms, without_retirements(vocabulary)
    for column in vocabulary.columns_of(vocabulary.retired).tolist():
        is_code = names[column] == str(vocabulary.ids[column]) and vocabulary.has_names
        if (heir := succession.heirs[column]) >= 0:
            synonyms[heir] += [names[column]] * (not is_code) + synonyms[column]
        names[column], synonyms[column] = "-", []  # It has no word to be found by.
    result._names, result._synonyms = names, synonyms
    return result
