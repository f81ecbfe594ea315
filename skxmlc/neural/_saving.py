"""Let skops save a user's encoder, although it cannot save tensors."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from skxmlc.neural._encoders import as_array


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
