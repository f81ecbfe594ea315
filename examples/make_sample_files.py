"""Write train.csv, test.csv and labels.tsv in the current folder: generated data to try out."""

from itertools import product
from pathlib import Path

import numpy as np

from skxmlc import LabelSets
from skxmlc.datasets import dump_table, make_extreme_classification

syllables = ["".join(pair) for pair in product("bdklmnprst", "aeiou")]
words = ["".join(pair) for pair in product(syllables, repeat=2)]
X, Y = make_extreme_classification(
    4000, n_features=len(words), n_labels=300, words_per_row=40, random_state=0
)
texts = [" ".join(row) for row in LabelSets(X.sign(), classes=words)]
tags = LabelSets(Y, classes=[f"tag-{number}" for number in range(Y.shape[1])])
dump_table(texts[:3000], tags[:3000], "train.csv")
dump_table(texts[3000:], tags[3000:], "test.csv")

# A tag is named after the two words that are most particular to its rows.
together = (Y.T @ X.sign()).toarray()
typical = np.argsort(-(together**2) / (1 + X.sign().sum(axis=0)), axis=1, kind="stable")[:, :2]
lines = [
    f"{tag}\t{words[a]} {words[b]}\n" for tag, (a, b) in zip(tags.classes, typical, strict=True)
]
Path("labels.tsv").write_text("id\tname\n" + "".join(lines))
print("Wrote train.csv, test.csv and labels.tsv. Their words and tags are generated.")
