"""The output layer."""

from __future__ import annotations  # The manual is built with a mock of torch, which has no `|`.

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn import functional

from skxmlc._core.checks import check_count
from skxmlc._core.sparse import row_ids
from skxmlc.labels import (
    LabelSets,
    LabelVocabulary,
    Target,
    column_numbers,
    is_numbering,
    plain_vocabulary,
    preview_names,
    read_target,
)
from skxmlc.metrics import check_propensities
from skxmlc.tree import LabelTree, join_trees

_PAIRS_PER_STEP = 1 << 16  # Bounds the memory of a search.
# An exact search looks this far below its floor, to allow for rounding. It needs the second figure
# only where matrix products have a reduced precision, such as TensorFloat-32.
_SLACKS = 1e-3, 1e-1


def unbiased_log_loss(logits: Tensor, targets: Tensor, propensities: Any) -> Tensor:
    """Estimate the log loss that complete labels would show: summed over labels, a mean over rows.

    It has no lower bound where a propensity is below 1, so regularise or stop early.
    It is computed in float32 or better, whatever the logits' dtype.

    Parameters
    ----------
    logits, targets : Tensor of shape (n_rows, n_labels)
        A flat layer's output, and the recorded labels as 0 and 1.
    propensities : array-like of shape (n_labels,)
        The chance that each true label was recorded.

    Examples
    --------
    >>> import torch
    >>> from skxmlc.neural import unbiased_log_loss
    >>> round(float(unbiased_log_loss(torch.zeros(1, 2), torch.tensor([[1, 0]]), [0.5, 1])), 3)
    1.386
    """
    if logits.ndim != 2 or logits.shape != targets.shape:
        raise ValueError(
            f"logits and targets must both be rows x labels, not {tuple(logits.shape)} and "
            f"{tuple(targets.shape)}."
        )
    if isinstance(propensities, Tensor):
        propensities = propensities.detach().cpu().numpy()
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))  # Half sums overflow.
    inverse = torch.as_tensor(1 / check_propensities(propensities, logits.shape[1])).to(logits)
    return (functional.softplus(logits) - logits * targets * inverse).sum() / len(logits)


def _best_per_row(rows: Tensor, scores: Tensor, n: int) -> tuple[Tensor, Tensor]:
    """Return the positions of each row's n best scores, and their ranks. Ties keep their order."""
    order = torch.argsort(scores, descending=True, stable=True)
    order = order[torch.argsort(rows[order], stable=True)]
    rows = rows[order]
    ranks = torch.arange(len(rows), device=rows.device) - torch.searchsorted(rows, rows)
    return order[ranks < n], ranks[ranks < n]


def _take(values: Tensor, places: Tensor) -> Tensor:
    """Return `values[places]`, in the way whose gradient is summed in a fixed order."""
    return values[places] if values.is_cuda else values.index_select(0, places)


class PLTLayer(nn.Module):
    """A probabilistic label tree on top of any encoder. Calling it gives the loss.

    The loss touches only each row's positive and negative nodes, and the gradient is sparse.
    With ``torch.optim.SparseAdam``, ``Adagrad`` or ``SGD``, so is the update. The layer
    computes in float32 or better, also under ``torch.autocast``.

    Parameters
    ----------
    in_features : int
        The size of the encoder's output.
    tree : LabelTree
        The tree. Narrow nodes, such as ``arity=8, max_leaves=8``, make the cheapest steps.
    sparse : bool, default=True
        False gives a dense gradient, which any optimiser takes.

    Attributes
    ----------
    weight : Parameter of shape (n_nodes, in_features + 1)
        Each node's weights, and then its bias.

    Examples
    --------
    >>> import torch
    >>> from skxmlc import LabelTree
    >>> from skxmlc.neural import PLTLayer
    >>> layer = PLTLayer(2, LabelTree.random(100, arity=4, max_leaves=4, random_state=0))
    >>> optimiser = torch.optim.SparseAdam(layer.parameters(), lr=0.1)
    >>> for _ in range(20):
    ...     optimiser.zero_grad()
    ...     layer(torch.eye(2), [[7], [42]]).backward()
    ...     optimiser.step()
    >>> layer.top_k(torch.eye(2), 1)[1].tolist()
    [[7], [42]]
    """

    parents: Tensor
    columns: Tensor
    first_child: Tensor
    leaves: Tensor

    def __init__(self, in_features: int, tree: LabelTree, *, sparse: bool = True) -> None:
        super().__init__()
        if not isinstance(tree, LabelTree):
            raise ValueError(f"tree must be a LabelTree, not {type(tree).__name__}.")
        self.in_features, self.sparse = check_count(in_features, "in_features"), sparse
        self.classes = np.arange(tree.n_labels) if tree.classes is None else tree.classes
        forest = join_trees([tree])  # Its node v + 1 is the tree's node v, and 0 is above the root.
        for name in ("parents", "columns", "first_child", "leaves"):
            self.register_buffer(name, torch.from_numpy(getattr(forest, name).ravel()).long())
        weight = torch.zeros(tree.n_nodes, in_features + 1)
        n_siblings = torch.diff(self.first_child)[self.parents[1:]]
        weight[:, -1] = -torch.log(n_siblings.float())  # About one child of a parent is positive.
        self.weight = nn.Parameter(weight)

    def _check(self, features: Tensor) -> Tensor:
        """Return the features with a 1 appended, in the dtype that the layer computes in."""
        if features.ndim != 2 or features.shape[1] != self.in_features:
            raise ValueError(
                f"features must be rows x {self.in_features}, not {tuple(features.shape)}."
            )
        dtype = torch.promote_types(self.weight.dtype, torch.float32)
        return functional.pad(features.to(dtype), (0, 1), value=1.0)

    @cached_property
    def _vocabulary(self) -> LabelVocabulary:
        """The labels, kept between steps since indexing their ids takes far longer than a step."""
        return plain_vocabulary(self.classes)

    @cached_property
    def _column_numbers(self) -> LabelVocabulary:
        return column_numbers(len(self.classes))

    def _on_own_labels(self, target: Target) -> Target:
        labels = self._vocabulary
        if target.vocabulary.ids.dtype.kind in "OU" and is_numbering(self.classes):
            labels = self._column_numbers
        if len(unknown := target.match(labels).unknown(target.indicator.indices)):
            raise ValueError(f"y holds labels that the tree lacks: {preview_names(unknown)}.")
        return target.on_labels(labels)

    def _label_pairs(self, y: Any, n_rows: int) -> tuple[Tensor, Tensor]:
        if isinstance(y, Tensor):
            shape = tuple(y.shape)
            entries = y.to_sparse_coo().coalesce()
            values = entries.values()
            pairs = entries.indices()[:, values != 0]
            if not ((values == 0) | (values >= 1)).all():  # An entry stored twice sums to 2.
                raise ValueError("y must hold 0 and 1. For signs or soft labels, pass y > 0.5.")
        else:
            is_matrix = sp.issparse(y) or isinstance(y, np.ndarray | LabelSets)
            target = read_target(y if is_matrix else LabelSets(y))
            if target.vocabulary.ids is not self.classes:
                target = self._on_own_labels(target)
            shape = target.indicator.shape
            ids = np.array([row_ids(target.indicator), target.indicator.indices], np.int64)
            pairs = torch.from_numpy(ids)
        if shape != (n_rows, len(self.leaves)):
            raise ValueError(
                f"y has shape {shape}, but there are {n_rows} rows and {len(self.leaves)} labels."
            )
        rows, labels = pairs.to(self.leaves.device)
        return rows, labels

    def _children(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return all the nodes' children, and for each its parent's place in `nodes`."""
        first = self.first_child[nodes]
        counts = self.first_child[nodes + 1] - first
        places = torch.repeat_interleave(counts)
        shifts = (first - counts.cumsum(0) + counts)[places]
        return torch.arange(len(places), device=nodes.device) + shifts, places

    def _logits(self, features: Tensor, rows: Tensor, nodes: Tensor) -> Tensor:
        distinct, places = torch.unique(nodes, return_inverse=True)
        weights = functional.embedding(distinct - 1, self.weight, sparse=self.sparse).to(features)
        with torch.autocast(features.device.type, enabled=False):
            if len(features) * len(distinct) > 64 * len(rows):  # Gathering beats a matrix product.
                return (_take(features, rows) * _take(weights, places)).sum(dim=1)
            return (features @ weights.T).flatten().index_select(0, rows * len(distinct) + places)

    def forward(self, features: Tensor, y: Any, sample_weight: Tensor | None = None) -> Tensor:
        """Return the mean over rows of the log loss summed over their nodes.

        Parameters
        ----------
        features : Tensor of shape (n_rows, in_features)
            The encoder's output.
        y : sparse or dense indicator (SciPy, NumPy or PyTorch), LabelSets, or rows of labels
            The labels. A dense one costs time in proportion to the number of labels.
        sample_weight : Tensor of shape (n_rows,), default=None
            Multiplies each row's loss.
        """
        features, n_nodes = self._check(features), len(self.parents)
        if sample_weight is not None and sample_weight.shape != (len(features),):
            raise ValueError(
                f"sample_weight has shape {tuple(sample_weight.shape)}, but there are "
                f"{len(features)} rows."
            )
        rows, labels = self._label_pairs(y, len(features))
        keys = [torch.arange(len(features), device=features.device) * n_nodes]
        nodes = self.leaves[labels]
        while len(nodes):
            keys.append(rows * n_nodes + nodes)
            nodes = self.parents[nodes]
            rows, nodes = rows[nodes > 0], nodes[nodes > 0]
        positives = torch.unique(torch.cat(keys))
        nodes, places = self._children(positives % n_nodes)
        rows = (positives // n_nodes)[places]
        keys_of_children = rows * n_nodes + nodes
        nearest = torch.searchsorted(positives, keys_of_children).clamp(max=len(positives) - 1)
        targets = (positives[nearest] == keys_of_children).to(features.dtype)
        weights = None if sample_weight is None else sample_weight.to(features)[rows]
        logits = self._logits(features, rows, nodes)
        log_loss = functional.binary_cross_entropy_with_logits
        return log_loss(logits, targets, weights, reduction="sum") / len(features)

    def _descend(
        self, features: Tensor, k: int, width: int | None, floors: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Go down level by level, keeping each row's best `width` nodes at or above its floor."""
        rows = torch.arange(len(features), device=features.device)
        nodes, scores, found = torch.zeros_like(rows), features.new_zeros(len(rows)), []
        while len(nodes):
            nodes, places = self._children(nodes)
            rows = rows[places]
            parts = zip(rows.split(_PAIRS_PER_STEP), nodes.split(_PAIRS_PER_STEP), strict=True)
            logits = torch.cat([self._logits(features, *part) for part in parts])
            scores = scores[places] + functional.logsigmoid(logits)
            labels, alive = self.columns[nodes], scores >= floors[rows]
            found.append([part[alive & (labels >= 0)] for part in (rows, labels, scores)])
            kept = torch.nonzero(alive & (labels < 0)).flatten()
            if width:
                kept = kept[_best_per_row(rows[kept], scores[kept], width)[0]]
            rows, nodes, scores = rows[kept], nodes[kept], scores[kept]
        rows, labels, scores = map(torch.cat, zip(*found, strict=True))
        by_label = torch.argsort(labels, stable=True)
        best, ranks = _best_per_row(rows[by_label], scores[by_label], k)
        best = by_label[best]
        top_scores = features.new_full((len(features), k), -torch.inf)
        top_labels = rows.new_full(top_scores.shape, -1)
        top_scores[rows[best], ranks], top_labels[rows[best], ranks] = scores[best], labels[best]
        return top_scores, top_labels

    @torch.no_grad()
    def top_k(
        self, features: Tensor, k: int = 5, *, beam_width: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the probabilities and columns of each row's k likeliest labels, best first.

        The search is exact unless ``beam_width`` is set; a beam is at least k wide.
        """
        features, k = self._check(features), min(check_count(k, "k"), len(self.leaves))
        if not features.isfinite().all():
            raise ValueError("features holds NaN or infinity, so its labels cannot be ranked.")
        width = k if beam_width is None else max(k, check_count(beam_width, "beam_width"))
        no_floor = features.new_full((len(features),), -torch.inf)
        scores, labels = self._descend(features, k, width, no_floor)
        if beam_width is None:  # No better label lies under a node below the beam's k-th label.
            floors, n_found = scores[:, -1], (labels >= 0).sum()
            for slack in _SLACKS:
                scores, labels = self._descend(features, k, None, floors * (1 + slack) - slack)
                if (labels >= 0).sum() >= n_found:
                    break
        return scores.exp(), labels

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, n_labels={len(self.leaves)}"
