"""Why a model gave a row one label, and why not another."""

from skxmlc.explanations._explain import explain
from skxmlc.explanations._results import Evidence, Explanation, Explanations, Step

__all__ = ["Evidence", "Explanation", "Explanations", "Step", "explain"]
