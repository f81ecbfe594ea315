"""What a decision rule maximises and a metric reports: functions of the confusion counts."""

from skxmlc.utilities._utility import Utility

__all__ = ["Utility"]
