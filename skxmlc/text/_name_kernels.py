"""Measure how much of a label's name a text holds."""

import numpy as np

from skxmlc._core.dtypes import Array
from skxmlc._core.jit import kernel
from skxmlc._core.sparse import Rows
from skxmlc.text._terms import HALF_EARLY, PAIRS

# Of each view: the share of the name that is found, and that share by earliness and by frequency.
MEASURES = ("", "_early", "_often")
_N_MEASURES = len(MEASURES)


@kernel
def measure_forms(
    texts: tuple, forms: Rows, views: Array, first_form: Array, indptr: Array, labels: Array,
    spread: Array, sums: Array, out: Array, best_forms: Array,
) -> None:  # fmt: skip
    """Write each pair's measures for the form of its label that the text matches best.

    `views` has the view of each entry of `forms`. `spread` is zero, with a row for each term.
    """
    starts, terms, counts, firsts = texts
    for row in range(len(indptr) - 1):
        for at in range(starts[row], starts[row + 1]):
            measures = spread[terms[at]]
            measures[0], measures[1] = 1, HALF_EARLY / (HALF_EARLY + firsts[at])
            measures[2] = np.log(counts[at]) if counts[at] > 1 else 0
        for pair in range(indptr[row], indptr[row + 1]):
            best = -1.0
            for form in range(first_form[labels[pair]], first_form[labels[pair] + 1]):
                for place in range(len(sums)):
                    sums[place] = 0
                total = 0.0
                for entry in range(
                    np.uint64(forms.indptr[form]), np.uint64(forms.indptr[form + 1])
                ):
                    term, view = np.uint32(forms.indices[entry]), views[entry]
                    if spread[term, 0]:
                        weight = forms.data[entry]
                        for measure in range(_N_MEASURES):
                            sums[np.uint32(_N_MEASURES * view + measure)] += (
                                weight * spread[term, measure]
                            )
                        total += (view != PAIRS) * weight * (1 + spread[term, 1] / 8)
                if total > best:
                    best, best_forms[pair] = total, form
                    for place in range(len(sums)):
                        out[place, pair] = sums[place]
        for at in range(starts[row], starts[row + 1]):
            for measure in range(_N_MEASURES):
                spread[terms[at], measure] = 0


@kernel
def count_matches(
    texts: tuple, by_rarest_root: Rows, roots: Rows, first_form: Array, owners: Array, labels: Rows,
    weights: Array, term_seen: Array, label_seen: Array, by_label: Array, by_root: Array,
) -> None:  # fmt: skip
    """Add rows to the counts of whole matches, and of the roots that a label's rows hold.

    `by_label` counts the rows that hold all the roots of some form of a label, and those of them
    that have the label. `by_root` counts a root's labels in the rows, and those with the root in
    the text. The two `seen` arrays start at -1, and hold the last row of each term and match.
    """
    starts, terms = texts[0], texts[1]
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            term_seen[terms[at]] = row
        for entry in range(starts[row], starts[row + 1]):
            term = terms[entry]
            for listed in range(by_rarest_root.indptr[term], by_rarest_root.indptr[term + 1]):
                form = by_rarest_root.indices[listed]
                label, whole = owners[form], True
                for at in range(roots.indptr[form], roots.indptr[form + 1]):
                    whole &= term_seen[roots.indices[at]] == row
                if whole and label_seen[label] != row:
                    label_seen[label] = row
                    by_label[0, label] += weights[row]
        for entry in range(labels.indptr[row], labels.indptr[row + 1]):
            label = labels.indices[entry]
            by_label[1, label] += weights[row] * (label_seen[label] == row)
            for at in range(roots.indptr[first_form[label]], roots.indptr[first_form[label + 1]]):
                by_root[0, roots.indices[at]] += weights[row]
                by_root[1, roots.indices[at]] += weights[row] * (
                    term_seen[roots.indices[at]] == row
                )
