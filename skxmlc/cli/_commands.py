"""One function for each command, under the command's name."""

from skxmlc.cli._compare import compare, demo
from skxmlc.cli._compile import compile_kernels as compile
from skxmlc.cli._describe import describe
from skxmlc.cli._evaluate import evaluate
from skxmlc.cli._explain import explain
from skxmlc.cli._predict import predict
from skxmlc.cli._rerank import rerank
from skxmlc.cli._stats import stats
from skxmlc.cli._train import train
from skxmlc.cli._tune import tune
from skxmlc.cli._update import update

__all__ = [
    "compare",
    "compile",
    "demo",
    "describe",
    "evaluate",
    "explain",
    "predict",
    "rerank",
    "stats",
    "train",
    "tune",
    "update",
]
