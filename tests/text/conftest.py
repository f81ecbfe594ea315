from itertools import product

import numpy as np
import pytest

from skxmlc import LabelSets, LabelVocabulary, TextTagger


@pytest.fixture(scope="session")
def corpus():
    """Training texts and labels, then test ones. A text often holds its labels' names, inflected.

    The last 40 labels occur only in the test rows.
    """
    rng = np.random.default_rng(0)
    words = [
        "".join(w) for w in product(["".join(p) for p in product("bdklmnprt", "aeiou")], repeat=3)
    ]
    words = rng.permutation(words)
    names, cues, noise = words[:240], words[240:480], words[480:900]
    vocabulary = LabelVocabulary(
        [f"id{j}" for j in range(240)], names=names, parents=[f"group{j % 9}" for j in range(240)]
    )

    def rows(n_rows, n_labels):
        shares = 1 / np.arange(1, n_labels + 1) ** 1.2
        labels = [rng.choice(n_labels, 3, False, shares / shares.sum()) for _ in range(n_rows)]
        texts = [
            " ".join(rng.permutation([
                *(names[j] + rng.choice(["", "n", "ssa"]) for j in row if rng.random() < 0.6),
                *(cues[j] for j in row if rng.random() < 0.6), *rng.choice(noise, 6),
            ]))
            for row in labels
        ]  # fmt: skip
        return texts, LabelSets([vocabulary.ids[row] for row in labels], vocabulary)

    return *rows(700, 200), *rows(600, 240)


@pytest.fixture(scope="session")
def tagger(corpus):
    return TextTagger(k=3, random_state=0).fit(*corpus[:2])
