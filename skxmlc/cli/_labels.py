"""The labels that --classes and --vocabulary list."""

from argparse import Namespace

from skxmlc.datasets import fault, load_vocabulary, read_text
from skxmlc.labels import LabelVocabulary, Ranking, make_ranking, preview_names


def read_classes(args: Namespace) -> LabelVocabulary | None:
    """Return the labels of --classes, or else of --vocabulary, with the vocabulary's names."""
    vocabulary = read_vocabulary(args)
    if args.classes is None:
        return vocabulary
    lines = map(str.strip, read_text(args.classes, args.encoding).split("\n"))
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
    return load_vocabulary(args.vocabulary, encoding=args.encoding)


def with_names(args: Namespace, ranking: Ranking) -> Ranking:
    """Let --vocabulary name the labels of a saved model."""
    names, own = read_vocabulary(args), ranking.vocabulary
    if names is None:
        return ranking
    if (names.columns_of(own.ids) < 0).all():
        raise fault(
            args.vocabulary, None, f"it has none of the model's labels ({preview_names(own)})."
        )
    return make_ranking(
        ranking.indices, ranking.scores, ranking.probabilities, own.described_by(names)
    )
