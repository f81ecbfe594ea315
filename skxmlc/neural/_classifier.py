"""The estimator."""

import copy
import warnings
from dataclasses import KW_ONLY
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import nn

from skxmlc._base import with_parameters
from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.features import has_sparse_columns, in_fastest_form
from skxmlc._core.saving import check_saved_array
from skxmlc._core.sklearn_private import Interval, StrOptions, fit_context
from skxmlc._core.sparse import as_csr, blocks, stack_rows
from skxmlc.neural._layer import PLTLayer
from skxmlc.neural._network import (
    BagEncoder,
    DenseEncoder,
    Network,
    TorchEncoder,
    as_array,
    as_tensor,
    seeded,
    train,
)
from skxmlc.tree import (
    POSITIVE_INTEGER,
    Forest,
    Link,
    TreeClassifier,
    assign_examples,
    check_tree_model,
    measure_rows,
    nodes_of_tree,
    pack_dense,
    prune_forest,
    split_forest,
)

_BUILT_IN = {"bag": BagEncoder, "dense": DenseEncoder}
_RATE = Interval(Real, 0, None, closed="neither")
_ROWS_PER_BLOCK = 1024


@with_parameters
class NeuralPLTClassifier(TreeClassifier):
    """A probabilistic label tree as the output layer of a neural network.

    It predicts as :class:`PLTClassifier` does, with the same compiled search.

    Parameters
    ----------
    k, threshold, n_candidates, n_trees, tree, search, beam_width, sparse_output, n_jobs
        As for :class:`PLTClassifier`. Several trees share one encoder.
    arity, max_leaves : int, default=16
        The most children of an inner node, and the most labels in a leaf group.
    encoder : {"auto", "bag", "dense"} or torch.nn.Module, default="auto"
        "bag" sums the features' embeddings, weighted by their values; "dense" is one hidden
        layer; "auto" takes the first for sparse ``X``. A module is copied and trained. It maps a
        float32 batch, a sparse COO tensor if ``X`` was a SciPy sparse matrix, to a row of any
        size for each row.
    hidden_size : int, default=256
        The size of a built-in encoder's output.
    dropout : float, default=0.2
        The dropout of a built-in encoder.
    learning_rate : float, default=0.005
        Adam's step size.
    encoder_learning_rate : float, default=None
        The encoder's, if it should differ.
    batch_size : int, default=256
        The rows in a step. If one row is left over, it joins the last step.
    max_iter : int, default=30
        The most epochs.
    early_stopping : bool, default=True
        Set rows aside, and keep the epoch with their best precision at k, or at 1 if there are no
        more than k labels. It is skipped where the rows would be fewer than 100.
    validation_fraction : float, default=0.05
        The share of rows set aside, up to 5,000.
    n_iter_no_change : int, default=3
        How many epochs without a new best end the training.
    device : str, default="cpu"
        Where to train. The fitted model is plain arrays, and predicts on the CPU.
    random_state : int, RandomState or None, default=None
        Seeds the trees, the first weights, the batches and dropout.
    verbose : int, default=0
        Show progress on standard error.

    Attributes
    ----------
    classes_, label_vocabulary_, label_counts_, n_samples_fit_, n_features_in_
        As for :class:`PLTClassifier`.
    n_iter_ : int
        The number of epochs.
    loss_curve_, validation_scores_ : list of float
        Each epoch's training loss, and precision on the rows set aside.

    Examples
    --------
    >>> from skxmlc import NeuralPLTClassifier
    >>> X, y = [[1, 0], [0, 1]] * 5, [["fish"], ["tax"]] * 5
    >>> NeuralPLTClassifier(k=1, random_state=0).fit(X, y).predict([[0, 1]]).tolist()
    [['tax']]
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **TreeClassifier._parameter_constraints,
        "encoder": [StrOptions({"auto", *_BUILT_IN}), nn.Module],
        "hidden_size": [POSITIVE_INTEGER],
        "dropout": [Interval(Real, 0, 1, closed="left")],
        "learning_rate": [_RATE],
        "encoder_learning_rate": [_RATE, None],
        "batch_size": [POSITIVE_INTEGER],
        "max_iter": [POSITIVE_INTEGER],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [POSITIVE_INTEGER],
        "device": [str, torch.device],
    }

    _: KW_ONLY
    k: int | None = 5
    threshold: Any = None
    n_candidates: int = 100
    n_trees: int = 1
    tree: Any = "kmeans"
    arity: int = 16
    max_leaves: int = 16
    encoder: Any = "auto"
    hidden_size: int = 256
    dropout: float = 0.2
    learning_rate: float = 0.005
    encoder_learning_rate: float | None = None
    batch_size: int = 256
    max_iter: int = 30
    early_stopping: bool = True
    validation_fraction: float = 0.05
    n_iter_no_change: int = 3
    device: Any = "cpu"
    search: str = "exact"
    beam_width: int = 10
    sparse_output: bool | str = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    @fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Build the trees and train the network. The parameters are as for the linear tree."""
        with self._all_or_nothing():
            kind = self.encoder if isinstance(self.encoder, str) else "own"
            sparse = sp.issparse(X) or has_sparse_columns(X)
            self._encoder_kind = ("bag" if sparse else "dense") if kind == "auto" else kind
            self._sparse_input = sp.issparse(X) if kind == "own" else self._encoder_kind == "bag"
            X = as_csr(self._check_X(X, reset=True), "X")
            target, weights = self._read_target(X, y, sample_weight)
            forest, seed = self._build_forest(X, target, weights)
            weights = np.ones(X.shape[0]) if weights is None else weights
            counted = target.indicator[np.flatnonzero(weights)]
            # The network lacks the labels without rows, which each validation would else search.
            labels = np.unique(counted.indices) if counted.nnz else np.arange(len(self.classes_))
            pruned, nodes = prune_forest(forest, labels)
            k = self._deciding_k() or 1
            k = k if k < len(labels) else 1  # With all labels given, every epoch would tie.
            with seeded(seed, self.device):  # A user's dropout draws from the global generators.
                network = self._make_network(X, weights, pruned, seed)
                history = train(network, X, target.indicator[:, labels], weights, self, k, seed)
            self.loss_curve_, self.validation_scores_ = history
            self.n_iter_ = len(self.loss_curve_)
            places = [nodes[nodes_of_tree(pruned, tree)] for tree in range(len(network.layers))]
            self._keep_network(network.cpu(), forest, places, counted)
            self._keep_records(X)
        return self

    def _new_encoder(self, hidden_size: int) -> Any:
        if self._encoder_kind == "own":
            return copy.deepcopy(self.encoder)
        return _BUILT_IN[self._encoder_kind](self.n_features_in_, hidden_size, self.dropout)

    def _make_network(self, X: Csr, weights: Array, forest: Forest, seed: int) -> Network:
        encoder = self._new_encoder(self.hidden_size)
        if self._encoder_kind != "own":
            encoder.initialise(measure_rows(X, weights).mean_square ** 0.5, seed)
        with torch.no_grad():
            sample = encoder.cpu().eval()(as_tensor(X[:1], self._sparse_input))
        if not isinstance(sample, torch.Tensor) or sample.ndim != 2:
            raise ValueError(
                "The encoder must return one tensor with a row of features for each row of X."
            )
        layers = [PLTLayer(sample.shape[1], tree) for tree in split_forest(forest, None)]
        return Network(encoder, layers, self._sparse_input, self.device)

    def _keep_network(
        self, network: Network, forest: Forest, places: list[Array], indicator: Csr
    ) -> None:
        """Keep the network as arrays. `places` has the nodes of each layer, in `forest`."""
        self._encoder_state = {
            name: as_array(value).copy() for name, value in network.encoder.state_dict().items()
        }
        layers = [layer.state_dict()["weight"].numpy() for layer in network.layers]
        table = np.zeros((len(forest.parents), layers[0].shape[1]), VALUE)
        table[np.concatenate(places)] = np.concatenate(layers)
        # As in the linear tree, a node whose rows were all alike is certain.
        sizes = np.diff(assign_examples(forest, indicator).indptr)
        table[sizes == sizes[forest.parents], -1] = np.inf
        table[sizes == 0, -1] = -np.inf
        link = Link(False, self._one_class_a_row, table.shape[1] - 1)
        self._keep_model(forest, pack_dense(forest.first_child, table[:, :-1], table[:, -1]), link)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        is_module = isinstance(self.encoder, nn.Module)
        return {**state, "encoder": TorchEncoder(self.encoder)} if is_module else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(self.encoder, TorchEncoder):
            self.encoder = self.encoder.module

    def _check_loaded(self) -> None:
        if not hasattr(self, "_forest") and not hasattr(self, "_weights"):
            return
        n_outputs = self._link["n_features"]
        check_tree_model(self, n_outputs)
        if self._encoder_kind != "own":
            shapes = {"weight": (self.n_features_in_, n_outputs), "bias": (n_outputs,), "scale": ()}
            for name, shape in shapes.items():
                check_saved_array(self._encoder_state[name], f"the encoder's {name}", VALUE, shape)

    def _namer(self, names: Any) -> Any:
        return "encoder output {}".format

    def _inputs(self, X: Any) -> Csr | Array:
        X, encoder = as_csr(self._check_X(X), "X"), self._new_encoder(self._link["n_features"])
        with warnings.catch_warnings():  # Memory-mapped weights are read-only, and are only read.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            state = {n: torch.from_numpy(np.asarray(v)) for n, v in self._encoder_state.items()}
        for name, own in encoder.state_dict().items():
            if own.dtype == torch.bfloat16 and name in state:
                state[name] = state[name].bfloat16()
        encoder.cpu().eval().load_state_dict(state, assign=True)
        with torch.no_grad():
            parts = (X[rows] for rows in blocks(X.shape[0], _ROWS_PER_BLOCK))
            encoded = (as_array(encoder(as_tensor(part, self._sparse_input))) for part in parts)
            outputs = stack_rows([as_csr(part, "The encoder's output") for part in encoded])
        if outputs.shape != (X.shape[0], self._link["n_features"]):
            raise ValueError(
                f"The encoder's output has shape {outputs.shape}, but there are {X.shape[0]} rows "
                f"and the tree was trained on {self._link['n_features']} features. Fit again."
            )
        return in_fastest_form(outputs)
