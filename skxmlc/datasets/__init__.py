"""Readers and writers for the field's file formats, and a generator of data."""

from skxmlc.datasets._arff import load_arff, mulan_labels_file, read_arff
from skxmlc.datasets._description import TableDescription, VocabularyDescription
from skxmlc.datasets._filter import load_filter
from skxmlc.datasets._generator import make_extreme_classification
from skxmlc.datasets._guess_format import refuse_other_format
from skxmlc.datasets._interactions import load_interactions, split_interactions
from skxmlc.datasets._log_columns import LogDescription, read_log_columns, starts_like_a_log
from skxmlc.datasets._on_disk import dump_candidates, load_candidates
from skxmlc.datasets._scores import as_label_matrix, dump_scores, load_matrices, load_scores
from skxmlc.datasets._streams import (
    as_text_file,
    create_bytes,
    fault,
    open_content,
    read_text,
    suffix_of,
)
from skxmlc.datasets._table import describe_table, load_table, load_texts, read_table
from skxmlc.datasets._table_writer import dump_table
from skxmlc.datasets._vocabulary import describe_vocabulary, load_vocabulary
from skxmlc.datasets._xmlc import dump_libsvm, dump_xmlc, load_libsvm, load_xmlc
from skxmlc.recommending import Interactions

__all__ = [
    "Interactions",
    "describe_table",
    "describe_vocabulary",
    "dump_candidates",
    "dump_libsvm",
    "dump_scores",
    "dump_table",
    "dump_xmlc",
    "load_arff",
    "load_candidates",
    "load_filter",
    "load_interactions",
    "load_libsvm",
    "load_matrices",
    "load_scores",
    "load_table",
    "load_texts",
    "load_vocabulary",
    "load_xmlc",
    "make_extreme_classification",
    "split_interactions",
]
