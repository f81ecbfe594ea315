"""The recipe for a log of users and items, and its sources."""

from skxmlc.recommending._hiding import choose_hidden
from skxmlc.recommending._interactions import Interactions
from skxmlc.recommending._log import as_given, read_log
from skxmlc.recommending._recommender import Recommender

__all__ = ["Recommender"]
