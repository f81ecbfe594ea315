"""Suggest subjects by name, never a retired one, and give a reason for each suggestion.

Run make_sample_files.py first, in the same folder.
"""

from skxmlc import TextTagger, explain, predict_ranking
from skxmlc.datasets import load_table, load_vocabulary
from skxmlc.metrics import precision_at_k

vocabulary = load_vocabulary("labels.tsv")
texts, subjects = load_table("train.csv", classes=vocabulary)
new_texts, new_subjects = load_table("test.csv", classes=vocabulary)
model = TextTagger(k=3, random_state=0).fit(texts[:500], subjects[:500])

retired = ["s1", "s10"]  # Old records still have them, but new ones may not get them.
suggestions = predict_ranking(model, new_texts, exclude=retired, min_proba=0.1)
print("suggested", suggestions.names[:2])
print("retired", sum(label in retired for row in suggestions for label in row))
print("precision", round(precision_at_k(new_subjects, suggestions, k=None, exclude=retired), 3))

print(explain(model, new_texts[:1], exclude=retired, min_proba=0.1, n_features=3))
print(explain(model, new_texts[:1], labels=["s1", "s40"], exclude=retired, n_features=3))
