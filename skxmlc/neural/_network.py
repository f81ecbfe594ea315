"""The encoders, the network of an encoder and its trees, and the training loop."""

from __future__ import annotations  # The manual is built with a mock of torch, which has no `|`.

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from skxmlc._core.dtypes import VALUE, Array, Csr
from skxmlc._core.parallel import progress
from skxmlc._core.sparse import blocks, look_up_padded, row_ids, rows_of
from skxmlc.neural._layer import PLTLayer

_BEAM_WIDTH = 10
_LEAST_VALIDATION_ROWS = 100
_MAX_VALIDATION_ROWS = 5000


def as_tensor(X: Csr, sparse: bool) -> Tensor:
    if not sparse:
        return torch.from_numpy(X.astype(VALUE).toarray())
    indices = torch.from_numpy(np.array([row_ids(X), X.indices], np.int64))
    values = torch.from_numpy(X.data.astype(VALUE))
    return torch.sparse_coo_tensor(
        indices, values, X.shape, is_coalesced=True, check_invariants=False
    )


def as_array(tensor: Tensor) -> Array:
    """Return a tensor's values. NumPy has no bfloat16, and float32 holds it exactly."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


class _Encoder(nn.Module):
    """What the built-in encoders share. `initialise` or a loaded state sets the weights."""

    scale: Tensor
    spread: float  # Of the first weights.

    def __init__(self, n_features: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(n_features, hidden_size))
        self.bias = nn.Parameter(torch.zeros(hidden_size))
        self.register_buffer("scale", torch.ones(()))
        self.dropout, self.generator = dropout, torch.Generator()

    def initialise(self, row_length: float, seed: int) -> None:
        self.scale.fill_(1 / row_length)
        nn.init.normal_(self.weight, std=self.spread, generator=self.generator.manual_seed(seed))

    def _drop(self, values: Tensor) -> Tensor:
        if not self.training or not self.dropout:
            return values
        kept = torch.rand(values.shape, generator=self.generator) >= self.dropout
        return values * kept.to(values.device) / (1 - self.dropout)


class BagEncoder(_Encoder):
    """The sum of the features' embeddings, weighted by their values. Its gradient is sparse."""

    spread = 0.1

    def forward(self, X: Tensor) -> Tensor:
        rows, features = X.indices()
        distinct, places = torch.unique(features, return_inverse=True)
        table = functional.embedding(distinct, self.weight, sparse=True)
        starts = torch.searchsorted(rows, torch.arange(len(X), device=rows.device))
        values = self._drop(X.values() * self.scale)
        sums = functional.embedding_bag(
            places, table, starts, mode="sum", per_sample_weights=values
        )
        return self._drop(sums + self.bias)


class DenseEncoder(_Encoder):
    """One hidden layer, for input such as sentence embeddings."""

    spread = 1.0

    def forward(self, X: Tensor) -> Tensor:
        return self._drop(functional.gelu((X * self.scale) @ self.weight + self.bias))


class SavedTensor:
    """A tensor as plain data. Copying it gives the tensor back, on the CPU."""

    def __init__(self, tensor: Tensor) -> None:
        self.values = as_array(tensor)
        self.dtype = str(tensor.dtype).removeprefix("torch.")
        self.is_parameter = isinstance(tensor, nn.Parameter)
        self.requires_grad = tensor.requires_grad

    def __deepcopy__(self, memo: dict) -> Tensor:
        tensor = torch.tensor(self.values, dtype=getattr(torch, self.dtype))
        return nn.Parameter(tensor, self.requires_grad) if self.is_parameter else tensor


class TorchEncoder:
    """Stands for a module in saved state. A pickle holds the module itself."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def __reduce_ex__(self, protocol: Any) -> tuple:
        return TorchEncoder, (self.module,)

    def __getstate__(self) -> dict[str, Any]:
        """Return a copy of the module in which every tensor is a `SavedTensor`."""
        attributes = (value for part in self.module.modules() for value in vars(part).values())
        values = *self.module.parameters(), *self.module.buffers(), *attributes
        stand_ins = {id(value): SavedTensor(value) for value in values if isinstance(value, Tensor)}
        return {"module": copy.deepcopy(self.module, stand_ins)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.module = copy.deepcopy(state["module"])


class Network(nn.Module):
    """An encoder under one output layer for each tree."""

    def __init__(
        self, encoder: nn.Module, layers: list[PLTLayer], sparse_input: bool, device: str
    ) -> None:
        super().__init__()
        self.encoder, self.layers = encoder, nn.ModuleList(layers)
        self.sparse_input, self.device = sparse_input, device
        self.to(device)

    def encode(self, X: Csr) -> Tensor:
        return self.encoder(as_tensor(X, self.sparse_input).to(self.device))

    def forward(self, X: Csr, Y: Csr, weights: Array) -> Tensor:
        features = self.encode(X)
        dtype = torch.promote_types(features.dtype, torch.float32)
        row_weights = torch.from_numpy(weights).to(features.device, dtype)
        return torch.stack([layer(features, Y, row_weights) for layer in self.layers]).mean()


@contextmanager
def seeded(seed: int, device: str | torch.device) -> Iterator[None]:
    """Seed the global generators of the CPU and of this device, and restore them afterwards."""
    device = torch.empty(0, device=device).device  # This also gives "cuda" its number.
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        torch.default_generator.manual_seed(seed)
        if others:
            state = torch.Generator(device).manual_seed(seed).get_state()
            getattr(torch, device.type).set_rng_state(state, device)
        yield


def _batches(rows: Array, size: int) -> list[Array]:
    """Cut rows into batches. A single last row joins the one before, as BatchNorm needs two."""
    end = len(rows) - 1 if size > 1 else len(rows)
    return np.split(rows, np.arange(size, end, size))


def _precision(network: Network, X: Csr, Y: Csr, weights: Array, k: int, batch_size: int) -> float:
    """Return the precision at k of the first tree, which stands for all."""
    network.eval()
    with torch.no_grad():
        layer: PLTLayer = network.layers[0]  # type: ignore[assignment]
        tops = [
            layer.top_k(network.encode(X[rows]), k, beam_width=_BEAM_WIDTH)[1].cpu()
            for rows in blocks(X.shape[0], batch_size)
        ]
    hits = look_up_padded(rows_of(Y), torch.cat(tops).numpy())
    return float(np.average(hits.mean(axis=1), weights=weights))


class _Optimisers:
    """Adam, or its sparse form. A parameter's first gradient shows which of them it needs."""

    def __init__(self, network: Network, rate: float, encoder_rate: float | None) -> None:
        self._waiting = [
            (encoder_rate or rate, list(network.encoder.parameters())),
            (rate, list(network.layers.parameters())),
        ]
        self._optimisers: list[torch.optim.Optimizer] = []

    def step(self) -> None:
        for rate, waiting in self._waiting:
            for kind, sparse in (torch.optim.SparseAdam, True), (torch.optim.Adam, False):
                if new := [p for p in waiting if p.grad is not None and p.grad.is_sparse == sparse]:
                    self._optimisers.append(kind(new, lr=rate))
            waiting[:] = [p for p in waiting if p.grad is None]
        for optimiser in self._optimisers:
            optimiser.step()


def train(
    network: Network, X: Csr, Y: Csr, weights: Array, settings: Any, k: int, seed: int
) -> tuple[list[float], list[float]]:
    """Return each epoch's loss and precision at k. The network ends at its best epoch.

    `settings` has the parameters of a `NeuralPLTClassifier`.
    """
    rng, batch_size = np.random.RandomState(seed), settings.batch_size
    rows = rng.permutation(np.flatnonzero(weights))
    weights = weights / weights[rows].mean()
    n_aside = min(int(settings.validation_fraction * len(rows)), _MAX_VALIDATION_ROWS)
    stops_early = settings.early_stopping and n_aside >= _LEAST_VALIDATION_ROWS
    aside, rows = np.split(rows, [n_aside if stops_early else 0])
    losses, scores, best = list[float](), list[float](), None
    optimisers = _Optimisers(network, settings.learning_rate, settings.encoder_learning_rate)
    with progress("Training", settings.max_iter * len(rows), settings.verbose) as advance:
        for epoch in range(settings.max_iter):
            network.train()
            total = 0.0
            for batch in _batches(rng.permutation(rows), batch_size):
                network.zero_grad()
                loss = network(X[batch], Y[batch], weights[batch])
                if not loss.isfinite():
                    raise ValueError(
                        "Training diverged to a loss that is not finite. Lower learning_rate."
                    )
                loss.backward()
                optimisers.step()
                total += loss.item() * len(batch)
                advance(len(batch))
            losses.append(total / len(rows))
            if not stops_early:
                continue
            scores.append(_precision(network, X[aside], Y[aside], weights[aside], k, batch_size))
            if np.argmax(scores) == epoch:
                best = copy.deepcopy(network.state_dict())
            elif epoch - np.argmax(scores) >= settings.n_iter_no_change:
                break
        advance(settings.max_iter * len(rows))
    if best is not None:
        network.load_state_dict(best)
    return losses, scores
