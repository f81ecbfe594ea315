"""What a source of scores may offer. `Source` is the only code that looks for these methods."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from skxmlc._core.dtypes import Array, Csr

# Each row's proposed columns, and a function that gives named signals for any pairs of those rows.
Proposals = tuple[Array, Callable[[Csr], dict[str, Array]]]


@runtime_checkable
class CandidateSource(Protocol):
    """An estimator that can list each row's likeliest labels without scoring all of them.

    Any estimator with ``predict_proba`` or ``decision_function`` is a source for a stack or a
    rule. One with this method is asked through it instead, and ``LabelSets(y)`` in its ``fit``
    gives the labels with their vocabulary. There is nothing to inherit from. The manual's page
    :doc:`/own-source` lists the other methods that a source may offer: ``predict_pairs``,
    ``propose``, ``explain_pairs``, ``partial_fit``, ``add_labels``, ``set_vocabulary``,
    ``excluded_labels``, ``hide_labels`` and ``share_seen``.
    """

    def predict_candidates(self, X: Any, n_candidates: int | None = None) -> Csr:
        """Return each row's highest probabilities as a sparse matrix, with a column per label.

        ``n_candidates`` is how many labels per row are wanted; None leaves that to the estimator.
        """
