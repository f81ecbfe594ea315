"""The labels that --classes and --vocabulary list, and those that a model lacks."""

from argparse import Namespace

from skxmlc._core.messages import warn
from skxmlc.cli._describe import vocabulary_settings
from skxmlc.datasets import fault, load_vocabulary, read_text, refuse_other_format
from skxmlc.labels import LabelSets, LabelVocabulary, Ranking, preview_names, without_retirements


def read_classes(args: Namespace) -> LabelVocabulary | None:
    """Return the labels of --classes, or else of --vocabulary, with the vocabulary's names."""
    vocabulary = read_vocabulary(args)
    if args.classes is None:
        return vocabulary
    text = read_text(args.classes, args.encoding)
    refuse_other_format(args.classes, text, "A vocabulary goes with --vocabulary.")
    lines = map(str.strip, text.split("\n"))
    if not (ids := [line for line in lines if line]):
        raise fault(args.classes, None, "the file is empty. List every label, one per line.")
    try:
        listed = LabelVocabulary(ids)
    except ValueError as error:
        raise fault(args.classes, None, str(error).replace("ids lists", "it lists")) from None
    return listed if vocabulary is None else listed.described_by(vocabulary)


def read_vocabulary(args: Namespace) -> LabelVocabulary | None:
    if args.vocabulary is None:
        return None
    return load_vocabulary(args.vocabulary, **vocabulary_settings(args))


def named_by_flag(args: Namespace, own: LabelVocabulary) -> LabelVocabulary:
    """Let --vocabulary name the labels of a saved model."""
    names = read_vocabulary(args)
    if names is None:
        return own
    if (names.columns_of(own.ids) < 0).all():
        raise fault(
            args.vocabulary, None, f"it has none of the model's labels ({preview_names(own)})."
        )
    return own.described_by(without_retirements(names))


def with_names(args: Namespace, ranking: Ranking) -> Ranking:
    if args.vocabulary is None:
        return ranking
    named = ranking[:]
    named.classes = named_by_flag(args, ranking.vocabulary)
    return named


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
