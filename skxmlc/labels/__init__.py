"""The vocabulary of labels, label sets and rankings, every form of ``y``, and constraints."""

from skxmlc.labels._carriers import carried_exclusions, carry_exclusions, carry_vocabulary
from skxmlc.labels._constraints import (
    DEFAULT_K,
    Constraints,
    make_constraints,
    read_budgets,
    read_exclusions,
    read_floors,
    read_label_choice,
)
from skxmlc.labels._deepening import deepen, fetch_again, fetch_enough, likely_depth
from skxmlc.labels._editions import (
    has_far_fewer_labels,
    joined,
    newly_retired,
    on_joined_labels,
    only_additions,
    published_vocabulary,
    read_chunk,
    read_classes,
    under_edition,
    warn_of_fewer_labels,
    with_declared_labels,
    with_inherited_names,
    with_restored,
    without_retirements,
)
from skxmlc.labels._frames import (
    frame_values,
    frame_vocabulary,
    in_column_order,
    is_frame,
    keyed_like,
    per_label,
    without_keys,
)
from skxmlc.labels._ids import (
    as_number,
    find_twins,
    is_collection,
    is_numbering,
    preview_names,
    show_twins,
)
from skxmlc.labels._interactions import (
    READ_A_LOG,
    Interactions,
    Log,
    choose_hidden,
    for_users,
    ones_like,
    parts_of,
    read_log,
    rows_of_users,
    split_interactions,
    users_of,
    with_values,
)
from skxmlc.labels._label_sets import LabelSets
from skxmlc.labels._matching import (
    hint_at_ids,
    match_labels,
    shares_labels,
    unknown_among,
    with_ids_for_names,
    without_unknown,
)
from skxmlc.labels._predictions import (
    Predicted,
    budget_of,
    join_labels,
    likely_labels,
    read_prediction,
    shared_budget,
)
from skxmlc.labels._ranking import Ranking, make_ranking
from skxmlc.labels._scores import (
    count_rows,
    is_scored_rows,
    is_search_result,
    read_scores,
    take_rows,
)
from skxmlc.labels._succession import (
    EXCLUSIVE,
    MARGINS,
    PROBABILITIES,
    Succession,
    carried_over,
    columns_in_use,
    counts_in_use,
    largest_predecessors,
    move_columns,
    proposals_in_use,
    retired_mask,
    rows_in_use,
    scores_in_use,
    succession_of,
    with_retired,
)
from skxmlc.labels._target import CLASSES, DENSE, NAMES, SPARSE_MATRIX, Target, read_target
from skxmlc.labels._vocabulary import (
    LabelVocabulary,
    as_list,
    as_vocabulary,
    column_numbers,
    parents_of,
    plain_vocabulary,
    starts_with,
    synonyms_of,
)

__all__ = ["LabelSets", "LabelVocabulary", "Ranking"]
