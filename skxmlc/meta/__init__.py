"""Estimators that wrap any other: the decision rules and a calibrator."""

from skxmlc.meta._base import MetaClassifier
from skxmlc.meta._bca import BCAPredictor
from skxmlc.meta._calibrator import TailCalibrator
from skxmlc.meta._frank_wolfe import FrankWolfeClassifier
from skxmlc.meta._precision import PrecisionThreshold
from skxmlc.meta._reweighter import TopKReweighter

__all__ = [
    "BCAPredictor",
    "FrankWolfeClassifier",
    "PrecisionThreshold",
    "TailCalibrator",
    "TopKReweighter",
]
