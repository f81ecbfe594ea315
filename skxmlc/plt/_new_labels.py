"""The functions that join labels, under their former module."""

from skxmlc.labels import joined, on_joined_labels, read_chunk, read_classes, with_declared_labels

__all__ = ["joined", "on_joined_labels", "read_chunk", "read_classes", "with_declared_labels"]
