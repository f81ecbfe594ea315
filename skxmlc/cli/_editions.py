"""What `update --vocabulary` does to a model's labels, and how it tells of that."""

from typing import Any

from skxmlc._core.messages import count_of, warn
from skxmlc.datasets import fault
from skxmlc.labels import LabelVocabulary, only_additions, preview_names


def _named(ids: Any, labels: LabelVocabulary) -> str:
    return preview_names(labels.names_at(labels.columns_of(ids)))


def move_to_edition(path: str, estimator: Any, edition: LabelVocabulary) -> tuple[dict, str]:
    """Return the figures of the move, and a line for each kind of change other than additions."""
    old = estimator.label_vocabulary_
    try:
        changes = estimator.set_vocabulary(edition).vocabulary_changes_
    except ValueError as error:
        raise fault(path, None, str(error)) from None
    new, lines = estimator.label_vocabulary_, ""
    for kind in "renamed", "replaced", "retired", "missing", "restored":
        shown = _named(changed := changes[kind], old)
        if isinstance(changed, dict) and changed:
            label, now = next(iter(changed.items()))
            now = _named([now], new) if kind == "replaced" and now in new else repr(now)
            shown = f"such as {_named([label], old)}, which is now {now}"
        title = "Missing, and so retired" if kind == "missing" else kind.capitalize()
        lines += f"{title}: {len(changed):,}{f' ({shown})' if changed else ''}.\n"
    return {"changes": changes}, lines


def add_labels(path: str, estimator: Any, listed: LabelVocabulary) -> tuple[dict, str]:
    """Add labels and retire none. Tell of those that the file lacks or retires."""
    own = estimator.label_vocabulary_
    gone = set(own.retired)
    in_use = [label for label in own if label not in gone]
    ended = LabelVocabulary([*{*listed.retired, *listed.replaced_by}])
    retired = [label for label in in_use if label in ended]
    lacking = [label for label in in_use if label not in listed and label not in ended]
    estimator.add_labels(only_additions(listed, own))
    told = [
        f"{verb} {count_of(len(ids), 'label')} of the model ({_named(ids, own)})"
        for verb, ids in (("lacks", lacking), ("retires", retired))
        if ids
    ]
    figures = {"lacking_labels": lacking, "labels_retired_in_file": retired}
    message = f"{path} {' and '.join(told)}, which will still be suggested."
    if len(lacking) == len(in_use):  # A file of nothing but new labels is no edition.
        return figures, f"{message}\n"
    if told:
        warn(f"{message} If it is a whole new edition, add --new-edition.")
    return figures, ""


def whole_edition(listed: LabelVocabulary, own: LabelVocabulary) -> LabelVocabulary | None:
    """Return the labels that new rows may have, if the file lists all that the model has in use.

    Where either retires some, those are the model's, since older rows may carry retired labels.
    """
    if set(own.ids[listed.columns_of(own.ids) < 0].tolist()) - set(own.retired):
        return None
    return own if own.retired or listed.retired or listed.replaced_by else listed
