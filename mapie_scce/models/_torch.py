"""Ask a torch module for classes, leaving the module as it was."""

import sys
import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_mode_lock = threading.Lock()


def is_module(model: Any) -> bool:
    # Whoever holds a module has imported torch, so nobody else pays for the import.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def predict_positions(module: Any, rows: Any, device: Any) -> Any:
    """Return the position of each row's class, as a tensor on the module's device."""
    import torch

    weight = next(module.parameters(), torch.empty(0))
    inputs = torch.asarray(
        rows, dtype=weight.dtype, device=device or weight.device, copy=True
    )
    with _mode_lock, torch.no_grad():
        modes = {layer: layer.training for layer in module.modules()}
        try:
            outputs = module.eval()(inputs)
        finally:
            for layer, training in modes.items():
                layer.training = training
    if outputs.isnan().any():
        raise ValueError(
            "The torch module returned NaN, which is no class. If X has missing values, "
            "wrap the module in a function that fills them."
        )
    if outputs.ndim == 2 and outputs.shape[1] > 1:
        return outputs.argmax(dim=1)
    if outputs.is_floating_point():
        outputs = outputs > (0.5 if isinstance([*modes][-1], torch.nn.Sigmoid) else 0)
    return outputs.reshape(-1).long()


def labels_at(positions: Any, classes: ArrayLike | None) -> np.ndarray:
    positions = positions.cpu().numpy()
    return positions if classes is None else np.asarray(classes)[positions]
