"""Readers and writers for the field's file formats, and a generator of data.

A reader's ``path`` is a path or an open file, plain or compressed.
"""

from skxmlc.datasets._arff import load_arff
from skxmlc.datasets._description import SETTINGS, Data
from skxmlc.datasets._files import File, create_bytes, fault, naming, parse_json, suffix_of
from skxmlc.datasets._generator import make_extreme_classification
from skxmlc.datasets._inputs import (
    Reader,
    Scores,
    files_beside,
    open_input,
    read_classes,
    read_scores,
)
from skxmlc.datasets._interactions import describe_interactions, load_interactions
from skxmlc.datasets._matrices import (
    dump_candidates,
    dump_libsvm,
    dump_scores,
    dump_xmlc,
    load_candidates,
    load_filter,
    load_libsvm,
    load_matrices,
    load_scores,
    load_xmlc,
)
from skxmlc.datasets._served import (
    Exclusions,
    Served,
    check_trainable,
    earlier_items,
    layers_of,
    read_excluded,
    warn_of_unknown_labels,
)
from skxmlc.datasets._stream import read_records, row_of_record
from skxmlc.datasets._table import describe_table, dump_table, load_table, load_texts
from skxmlc.datasets._vocabulary import describe_vocabulary, load_vocabulary
from skxmlc.labels import Interactions, split_interactions

__all__ = [
    "Interactions",
    "describe_interactions",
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
