"""One learner over several sources of candidates, and what it shares with the calibrator."""

from skxmlc.stacking._held_out import (
    LEAST_OF_EACH,
    counting_splits,
    read_label_counts,
    refuse_cv_if_fixed,
    truth_of,
    warn_of_too_little_data,
    warn_of_training_rows,
)
from skxmlc.stacking._pairs import PairClassifier
from skxmlc.stacking._parts import Part
from skxmlc.stacking._scores import are_probabilities, as_logits, describe_rows, sum_to_one
from skxmlc.stacking._stack import Stack
from skxmlc.stacking._stacker import CandidateStacker

__all__ = ["CandidateStacker"]
