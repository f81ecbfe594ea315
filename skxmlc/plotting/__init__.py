"""Pictures, as scikit-learn Display classes. They need the ``plot`` extra."""

from skxmlc.plotting._acceptance import AcceptanceDisplay
from skxmlc.plotting._frequency import LabelFrequencyDisplay, MetricByFrequencyDisplay
from skxmlc.plotting._reliability import ReliabilityDisplay
from skxmlc.plotting._tradeoff import TradeoffDisplay

__all__ = [
    "AcceptanceDisplay",
    "LabelFrequencyDisplay",
    "MetricByFrequencyDisplay",
    "ReliabilityDisplay",
    "TradeoffDisplay",
]
