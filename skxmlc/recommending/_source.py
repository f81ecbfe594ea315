"""What the sources of a recommender share: they keep the log, and index it anew as it grows."""

from abc import abstractmethod
from typing import Any, Self

from scipy.special import expit

from skxmlc._core.dtypes import Array, Csr
from skxmlc._core.sparse import is_canonical, stack_rows
from skxmlc.adapter import Proposals
from skxmlc.labels import LabelVocabulary, as_vocabulary, joined
from skxmlc.recommending._log import damped, in_use, log_on, read_logs, widened
from skxmlc.stacking import PairClassifier


class LogSource(PairClassifier):
    """Score the items that a user lacks, from the items that they have.

    A subclass builds its index in `_index`, and its `_propose` gives the signal "logit", which is
    a rough guess. A stack calibrates it.
    """

    k, n_candidates, sparse_output = 20, 100, True
    log_: Csr

    @abstractmethod
    def _index(self, log: Csr) -> None:
        """Replace whatever the source keeps of the log, whose weights are damped."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index each user's items. Of `y`, only the names of the items count."""
        log, items, _ = read_logs(X, y, None)
        with self._all_or_nothing():
            self._target_form, self._target_dtype = items.form, items.dtype
            self._remember_labels(items, None)
            self._keep_log(log)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add more users, who may have new items."""
        if not hasattr(self, "log_"):
            return self.fit(X, y)
        log, items, _ = read_logs(X, y, self.label_vocabulary_)
        with self._all_or_nothing():
            self._count_more(items, None)
            self._keep_log(stack_rows([widened(self.log_, log.shape[1]), log]))
        return self

    def add_labels(self, vocabulary: Any) -> Self:
        """Take items that no user has yet."""
        with self._all_or_nothing():
            self._take_edition(joined(self.label_vocabulary_, as_vocabulary(vocabulary)))
        return self

    def _take_edition(self, vocabulary: LabelVocabulary) -> None:
        self._grow_labels(vocabulary)
        self._keep_log(widened(self.log_, len(vocabulary)))

    def _keep_log(self, log: Csr) -> None:
        self.log_ = in_use(log, self.label_vocabulary_)
        self._index(damped(self.log_))

    def _inputs(self, X: Any) -> Csr:
        return damped(log_on(X, self.label_vocabulary_))

    def propose(self, X: Any, n_candidates: int | None = None) -> Proposals:
        """Return proposals and signals for a stack; see :doc:`/own-source`."""
        return self._propose(self._inputs(X), n_candidates)

    def _probabilities(self, signals: dict[str, Array], pairs: Csr) -> Array:
        return expit(signals["logit"])

    def _check_matrices(self, **matrices: tuple[Csr, tuple[int, int]]) -> None:
        """Refuse saved matrices that are corrupt, or do not have the shapes that go with them."""
        own = self.log_, (self.log_.shape[0], len(self.classes_))
        for name, (matrix, shape) in (matrices | {"log": own}).items():
            is_canonical(matrix, f"The saved {name}")
            if matrix.shape != shape:
                raise ValueError("its parts differ in size")
