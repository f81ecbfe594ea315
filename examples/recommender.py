"""Recommend items that users have not seen, within each user's budget and each item's cap."""

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import normalize

from skxmlc import BCAPredictor, PLTClassifier, predict_ranking
from skxmlc.datasets import make_extreme_classification
from skxmlc.metrics import compare_at_k, recall_at_k

# Generated users. Each has seen about half of the items that they like, and will find the rest.
_, liked = make_extreme_classification(3000, n_labels=400, labels_per_row=20, random_state=0)
rng, seen = np.random.default_rng(0), liked.copy()
seen.data *= rng.random(seen.nnz) < 0.5
seen.eliminate_zeros()
X = normalize(seen)
tree = PLTClassifier(k=10, random_state=0).fit(X[:2000], liked[:2000])

X_new, seen, future = X[2000:], seen[2000:], (liked - seen)[2000:]
budgets = rng.choice([0, 5, 10], size=1000, p=[0.1, 0.45, 0.45])  # Some users want no mail.
capped = BCAPredictor(FrozenEstimator(tree), utility="precision", max_per_label=100, random_state=0)
capped.fit(X[:2000], liked[:2000])

rankings = {
    "plain": predict_ranking(tree, X_new, budgets),
    "unseen": predict_ranking(tree, X_new, budgets, exclude=seen),
    "capped": predict_ranking(capped, X_new, budgets, exclude=seen),
}
print("decision  recall,%  given  already seen  items  most users of one item")
for name, ranking in rankings.items():
    given = ranking.to_indicator()
    recall, users = 100 * recall_at_k(future, ranking, k=budgets), given.sum(axis=0)
    counts = f"{given.sum():7}{(given * seen).sum():14}{(users > 0).sum():7}{users.max():24}"
    print(f"{name:8}{recall:10.1f}{counts}")
print(compare_at_k(future, rankings["plain"], rankings["unseen"], metric="recall", k=budgets))
