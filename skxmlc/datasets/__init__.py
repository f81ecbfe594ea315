"""Readers and writers for the field's file formats, and a generator of data."""

from skxmlc.datasets._arff import load_arff, mulan_labels_file, read_arff
from skxmlc.datasets._filter import load_filter
from skxmlc.datasets._generator import make_extreme_classification
from skxmlc.datasets._on_disk import dump_candidates, load_candidates
from skxmlc.datasets._scores import as_label_matrix, dump_scores, load_matrices, load_scores
from skxmlc.datasets._streams import (
    create_bytes,
    encoding_of,
    fault,
    open_bytes,
    read_text,
    suffix_of,
)
from skxmlc.datasets._table import load_table, load_texts, read_table
from skxmlc.datasets._table_writer import dump_table
from skxmlc.datasets._vocabulary import load_vocabulary
from skxmlc.datasets._xmlc import dump_libsvm, dump_xmlc, load_libsvm, load_xmlc

__all__ = [
    "dump_candidates",
    "dump_libsvm",
    "dump_scores",
    "dump_table",
    "dump_xmlc",
    "load_arff",
    "load_candidates",
    "load_filter",
    "load_libsvm",
    "load_matrices",
    "load_scores",
    "load_table",
    "load_texts",
    "load_vocabulary",
    "load_xmlc",
    "make_extreme_classification",
]
