"""Pass new rows and new labels on to a base that can take them without a new fit."""

from collections.abc import Callable
from typing import Any, Self

from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skxmlc._base import BudgetedClassifier, shallow_copy
from skxmlc.adapter import final_estimator, final_inputs, last_step
from skxmlc.plt import PLTClassifier, with_declared_labels


def _base_offers(method: str) -> Callable[[Any], bool]:
    def check(self: Any) -> bool:
        _, base = last_step(getattr(self, "estimator_", self.estimator))
        base = PLTClassifier() if base is None else base
        ours = isinstance(base, BudgetedClassifier)  # A frozen one is not.
        return ours and hasattr(base, method) and (method == "add_labels" or self._learns_rows)

    return check


def _changed_copy(model: Any, change: Callable[[Any], Any]) -> Any:
    """An update replaces attributes and changes none in place, so a shallow copy protects them."""
    copy = shallow_copy(model)
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        copy.steps = [*model.steps[:-1], (name, _changed_copy(last, change))]
    else:
        change(copy)
    return copy


class UpdatingRule(BudgetedClassifier):
    _learns_rows = True  # Whether the rule stays right when its base learns from more rows.
    estimator_: Any
    fit: Any

    def _follow_base(self) -> None:
        """Bring the rule in line with the labels and counts that the base now has."""

    def _update_base(self, change: Callable[[Any], Any]) -> Self:
        with self._all_or_nothing():
            self.estimator_ = _changed_copy(self.estimator_, change)
            base = final_estimator(self.estimator_)
            for name in "classes_", "label_vocabulary_", "label_counts_", "n_samples_fit_":
                setattr(self, name, getattr(base, name))
            self._follow_base()
        return self

    @available_if(_base_offers("add_labels"))
    def add_labels(self, vocabulary: Any) -> Self:
        """Make new labels predictable from their names; see :meth:`TextTagger.add_labels`.

        This exists only over a base that has it and is not frozen.
        """
        check_is_fitted(self)
        return self._update_base(lambda base: base.add_labels(vocabulary))

    @available_if(_base_offers("partial_fit"))
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Let the base learn from more rows; see :meth:`PLTClassifier.partial_fit`.

        The first call is a ``fit``. The earlier steps of a ``Pipeline``, and a calibrator's map,
        stay as they were fitted. This exists only over an skxmlc estimator that has it and is not
        frozen. :class:`FrankWolfeClassifier` lacks it, since it is tuned to the base as it is.
        """
        if not hasattr(self, "estimator_"):
            return self.fit(X, with_declared_labels(y, classes), sample_weight)
        inputs = final_inputs(self.estimator_, X)
        return self._update_base(lambda base: base.partial_fit(inputs, y, classes, sample_weight))
