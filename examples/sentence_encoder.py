"""A neural label tree over a small pretrained sentence encoder, on a corpus of short texts.

Usage: python sentence_encoder.py FOLDER [ROWS]

FOLDER holds train.tsv.xz and test.tsv.xz, such as the Tate collection's; ROWS limits both. It
needs the torch extra and sentence-transformers, and downloads the encoder from huggingface.co.
"""

import sys
from pathlib import Path

from sentence_transformers import SentenceTransformer

from skxmlc import BCAPredictor, NeuralPLTClassifier, TailCalibrator
from skxmlc.datasets import load_table
from skxmlc.metrics import macro_f1_at_k, precision_at_k

folder, rows = Path(sys.argv[1]), slice(int(sys.argv[2]) if sys.argv[2:] else None)
texts, y = load_table(folder / "train.tsv.xz")
test_texts, y_test = load_table(folder / "test.tsv.xz")

encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
X, X_test = encoder.encode(texts[rows]), encoder.encode(test_texts[rows])

model = BCAPredictor(TailCalibrator(NeuralPLTClassifier(verbose=1)), random_state=0).fit(X, y[rows])
for name, predicted in ("top-5", model.estimator_.predict(X_test)), ("BCA", model.predict(X_test)):
    precision, f1 = precision_at_k(y_test[rows], predicted), macro_f1_at_k(y_test[rows], predicted)
    print(f"{name:<6} P@5 {100 * precision:.2f}  macro-F1@5 {100 * f1:.2f}")
