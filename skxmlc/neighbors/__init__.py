"""Labels from similar training rows, found through pruned indexes."""

from skxmlc.neighbors._classifier import ExactNeighbors, LabelNeighbors
from skxmlc.neighbors._index import dense_products, exact_index, make_index, unit_rows
from skxmlc.neighbors._products import keep_largest, pair_products, top_products

__all__ = ["LabelNeighbors"]
