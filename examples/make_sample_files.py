"""Write train.csv and test.csv in the current folder: generated texts to try things on."""

from itertools import product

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
print("Wrote train.csv and test.csv. Their words and tags are generated.")
