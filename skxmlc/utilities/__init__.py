"""What a decision rule maximises and a metric reports: functions of the confusion counts."""

from skxmlc.utilities import _formulas as formulas
from skxmlc.utilities._formulas import COVERAGE, FBETA, USER, corrected_expectation, formula
from skxmlc.utilities._objective import Objective, check_gains, check_propensities, linear_rule
from skxmlc.utilities._utility import Utility, as_utility, make_objective, terms_of

__all__ = ["Utility"]
