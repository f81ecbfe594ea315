"""What an encoder adds to TextTagger, over the labels that have training rows, and its cost."""

import argparse
import time
import warnings

import numpy as np
from corpora import print_table, read
from stored_vectors import StoredVectors

import skxmlc as sk
from skxmlc.inference import block_coordinate_ascent, reweighted_top_k
from skxmlc.metrics import macro_f1_at_k, ndcg_at_k, precision_at_k
from skxmlc.text._markup import without_html

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
HEADER = ["", "P@5", "nDCG@5", "BCA macro-F1", "Fit, CPU s", "Encoding for the fit, CPU s"]


def sample(texts, y, n_rows):
    rows = np.random.RandomState(0).permutation(len(texts))[:n_rows]
    return [texts[row] for row in rows], y[rows]


def with_seen_labels(texts, y, test_texts, y_test):
    """The model lacks the other labels, but nDCG counts them as missed, as shared tasks do."""
    seen = y.vocabulary.select(y.classes[y.to_indicator().sum(axis=0) > 0])
    return texts, sk.LabelSets(y, seen), test_texts, y_test


def figures(tagger, texts, y):
    proba, labels = tagger.predict_candidates(texts), tagger.label_vocabulary_
    priors = tagger.label_counts_ / tagger.n_samples_fit_
    chosen = block_coordinate_ascent(proba, priors=priors, classes=labels, random_state=0)
    top = reweighted_top_k(proba, classes=labels)
    macro_f1 = macro_f1_at_k(y, chosen.ranking, labels=labels.ids)
    found = precision_at_k(y, top), ndcg_at_k(y, top), macro_f1
    return [100 * figure for figure in found]


def measure(encoder, data, args):
    texts, y, test_texts, y_test = data
    fitted_on = [
        *map(without_html, texts),
        *(name.replace("_", " ") for name in y.vocabulary.names),
    ]
    if encoder:
        sk.TextEncoder(encoder).fit_transform(fitted_on)
    start = time.process_time()
    tagger = sk.TextTagger(encoder=encoder, n_jobs=args.jobs, random_state=0).fit(texts, y)
    seconds = time.process_time() - start
    return [
        *figures(tagger, test_texts, y_test),
        seconds,
        encoder.cost(fitted_on) if encoder else 0,
    ]


def quality(data, args):
    sk.TextTagger().fit(*sample(*data[:2], 300))  # So that no timed fit loads the kernels.
    yield "No encoder", measure(None, data, args)
    encoder = StoredVectors(args.encoder, data[0], max_tokens=32)
    yield "With the first 32 tokens encoded", measure(encoder, data, args)


def shortcuts(data, args):
    """What int8 and the limit of tokens lose."""
    yield "The defaults", measure(StoredVectors(args.encoder, data[0]), data, args)
    opening = StoredVectors(args.encoder, data[0], max_tokens=32)
    yield "The first 32 tokens", measure(opening, data, args)
    exact = StoredVectors(args.encoder, data[0], max_tokens=None, quantize=False)
    yield "Floats, and every token that the model takes", measure(exact, data, args)


def speed(data, args):
    """Texts a second, by the clock, on all the cores that PyTorch uses."""
    from sentence_transformers import SentenceTransformer

    ways = {
        "SentenceTransformer.encode": SentenceTransformer(args.encoder).encode,
        "TextEncoder": sk.TextEncoder(args.encoder).fit(data[0]).transform,
    }
    for title, encode in ways.items():
        encode(data[0][:8])
        texts, start = list(set(data[0][8:])), time.perf_counter()
        encode(texts)
        yield title, [len(texts) / (time.perf_counter() - start)]


def main():
    studies = {study.__name__: study for study in (quality, shortcuts, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("corpus")
    parser.add_argument("--encoder", default=MULTILINGUAL)
    parser.add_argument("--rows", type=int, help="how many random training rows (default: all)")
    parser.add_argument("--test-rows", type=int)
    parser.add_argument("--jobs", type=int, default=-1)
    args = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    texts, y, test_texts, y_test = read(args.corpus)
    parts = *sample(texts, y, args.rows), *sample(test_texts, y_test, args.test_rows)
    rows = [[title, *row] for title, row in studies[args.study](with_seen_labels(*parts), args)]
    header = ["", "Texts a second"] if args.study == "speed" else HEADER
    print_table(f"{args.corpus}: {args.study}", header, rows)


if __name__ == "__main__":
    main()
