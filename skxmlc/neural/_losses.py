"""Losses for flat outputs."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from skxmlc.utilities import check_propensities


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
