"""A training step of the tree layer beside a flat layer's, and the estimator on eurlex."""

import time

import numpy as np
import torch
from corpora import features, print_table
from sklearn.frozen import FrozenEstimator

from skxmlc import BCAPredictor, LabelTree, NeuralPLTClassifier
from skxmlc.datasets import make_extreme_classification
from skxmlc.metrics import macro_f1_at_k, precision_at_k
from skxmlc.neural import PLTLayer

BATCH, WIDTH, STEPS = 128, 256, 20


def step_ms(loss_of, optimiser, Y):
    times = []
    for step in range(STEPS):
        hidden, y = (
            torch.randn(BATCH, WIDTH, requires_grad=True),
            Y[BATCH * step : BATCH * (step + 1)],
        )
        y = y if isinstance(loss_of, PLTLayer) else torch.from_numpy(y.astype(np.float32).toarray())
        start = time.perf_counter()
        optimiser.zero_grad()
        loss_of(hidden, y).backward()
        optimiser.step()
        times.append(time.perf_counter() - start)
    return 1e3 * np.median(times)


def flat_ms(Y):
    layer, loss = torch.nn.Linear(WIDTH, Y.shape[1]), torch.nn.BCEWithLogitsLoss()
    return step_ms(
        lambda hidden, y: loss(layer(hidden), y), torch.optim.Adam(layer.parameters()), Y
    )


def tree_ms(Y, arity):
    layer = PLTLayer(
        WIDTH, LabelTree.random(Y.shape[1], arity=arity, max_leaves=arity, random_state=0)
    )
    return step_ms(layer, torch.optim.SparseAdam(layer.parameters()), Y)


torch.set_num_threads(2)
rows = []
for n_labels in 10_000, 100_000, 1_000_000:
    _, Y = make_extreme_classification(BATCH * STEPS, n_labels=n_labels, random_state=0)
    flat, trees = (
        flat_ms(Y) if n_labels <= 100_000 else None,
        [tree_ms(Y, arity) for arity in (4, 8, 16)],
    )
    rows.append(
        [
            f"{n_labels:,}",
            flat or "-",
            *(f"{ms:.1f}" + (f" ({flat / ms:.1f}x)" if flat else "") for ms in trees),
        ]
    )
print_table(
    f"A step of {BATCH} rows x {WIDTH}, in ms",
    ["Labels", "Flat", "Arity 4", "Arity 8", "Arity 16"],
    rows,
)

X, Y, X_test, Y_test = features("eurlex")
start = time.perf_counter()
model = NeuralPLTClassifier(n_jobs=2, random_state=0).fit(X, Y)
title = f"eurlex: {model.n_iter_} epochs in {time.perf_counter() - start:.0f} s"
rules = {"Top-5": model, "BCA": BCAPredictor(FrozenEstimator(model), random_state=0).fit(X, Y)}
predictions = {name: rule.predict(X_test) for name, rule in rules.items()}
rows = [
    [name, 100 * precision_at_k(Y_test, p), 100 * macro_f1_at_k(Y_test, p)]
    for name, p in predictions.items()
]
print_table(title, ["Rule", "P@5", "Macro-F1@5"], rows)
