"""Ask a torch module for classes or numbers, leaving the module as it was."""

import contextlib
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._saving._parts import saved_as
from .._utils._labels import label_array
from .._utils._types import Array, Device, Model

MAX_ROWS = 32_768  # in one forward pass, by default
_mode_lock = threading.Lock()


def is_module(model: Model) -> bool:
    # Whoever holds a module has imported torch, so nobody else pays for the import.
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


@saved_as("found output")
@dataclass(eq=False)
class FoundOutput:
    """Whether a module's single output has turned out to be a logit or a probability."""

    module: Model
    kind: str | None = None


class Network:
    """A module, with the parameters of its `BlackBox`."""

    def __init__(
        self,
        module: Model,
        device: Device = None,
        batch_size: int | None = None,
        output: str | None = None,
        found: FoundOutput | None = None,
    ) -> None:
        self.found = found or FoundOutput(module)
        self.module = module
        self.device = device
        self.output = output
        self.batch_size = batch_size or MAX_ROWS

    def run(self, rows: Array, method: Callable[..., Any] | None = None) -> Array:
        """Return the outputs in evaluation mode, as a tensor on the module's device."""
        import torch

        weight = self._any_weight()
        if not isinstance(rows, torch.Tensor):
            rows = np.array(rows, dtype=float)
        options: dict[str, Array] = {
            "dtype": weight.dtype,
            "device": self.device or weight.device,
            "copy": True,
        }
        with _mode_lock, torch.no_grad():
            # Not eval(), which exported modules refuse. Frozen ones have no mode.
            layers = [m for m in self.module.modules() if getattr(m, "training", False)]
            try:
                for layer in layers:
                    layer.training = False
                parts = [
                    (method or self.module)(
                        torch.asarray(rows[at : at + self.batch_size], **options)
                    )
                    for at in range(0, len(rows), self.batch_size)
                ]
            finally:
                for layer in layers:
                    layer.training = True
        return torch.cat([torch.atleast_1d(torch.as_tensor(part)) for part in parts])

    def positions(self, rows: Array, method: Callable[..., Any] | None = None) -> Array:
        """Return the position of each row's class."""
        outputs = self._scores(rows, method)
        if outputs.shape[1] > 1:
            return outputs.argmax(dim=1)
        if outputs.is_floating_point():
            is_logit = self._kind(rows, outputs, method) == "logit"
            outputs = outputs > (0 if is_logit else 0.5)
        return outputs[:, 0].long()

    def probabilities(self, rows: Array) -> np.ndarray:
        """Return a column per output, or two for a single one."""
        import torch

        raw = self._scores(rows).cpu()
        outputs = raw.double()
        if outputs.shape[1] == 1:
            second = outputs.sigmoid() if self._kind(rows, outputs) == "logit" else outputs
            return np.hstack([1 - second.numpy(), second.numpy()])
        dtypes = [t.dtype for t in (raw, self._any_weight()) if t.is_floating_point()]
        slack = max([1e-5, *(2 * torch.finfo(dtype).eps for dtype in dtypes)])
        are_shares = (outputs >= 0).all(dim=1) & ((outputs.sum(dim=1) - 1).abs() < slack)
        return outputs.where(are_shares[:, None], outputs.softmax(dim=1)).numpy()

    def _scores(self, rows: Array, method: Callable[..., Any] | None = None) -> Array:
        """Return the outputs as a matrix with a row per input."""
        outputs = self.run(rows, method)
        if outputs.isnan().any():
            raise ValueError(
                "The torch module returned NaN, which is no class. If X has missing "
                "values, wrap the module in a function that fills them."
            )
        return outputs.reshape(len(outputs), -1)

    def _any_weight(self) -> Array:
        """Return a tensor with the module's float type and device."""
        import torch

        tensors = [*self.module.parameters(), *self.module.buffers()]
        if not tensors and isinstance(self.module, torch.jit.ScriptModule):  # a frozen one
            tensors = list(self.module.code_with_constants[1].const_mapping.values())
        floats = (t for t in tensors if torch.is_tensor(t) and t.is_floating_point())
        return next(floats, torch.empty(0))

    def _far_rows(self, rows: Array) -> np.ndarray:
        """Return extreme rows, on which a logit would leave [0, 1].

        Whole numbers stay as they are where they may be indexes, or on a GPU, where a
        bad index ends the process.
        """
        real = np.array(rows.cpu().double() if hasattr(rows, "cpu") else rows, dtype=float)
        noise = np.random.default_rng(0).normal(size=(64, real.shape[1]))
        far = noise * np.geomspace(1, 1e4, 64)[:, None]
        layers = [
            getattr(m, "original_name", type(m).__name__) for m in self.module.modules()
        ]
        looks_up = "Embedding" in str(layers) or "embedding" in getattr(
            self.module, "code", ""
        )
        if looks_up or str(self.device or self._any_weight().device) != "cpu":
            return np.where(np.all(real % 1 == 0, axis=0), np.resize(real, far.shape), far)
        return far

    def _kind(
        self, rows: Array, outputs: Array, method: Callable[..., Any] | None = None
    ) -> str:
        """Tell a logit from a probability: only a logit can leave [0, 1]."""
        import torch

        if self.output == "probability" and _leaves_unit_range(outputs):
            raise ValueError(
                "output='probability', but the module gave a value outside [0, 1]. Pass "
                "output='logit'."
            )
        known = self.output or self.found.kind
        if known:
            return known
        is_logit = _leaves_unit_range(outputs)
        with contextlib.suppress(RuntimeError, IndexError):  # it may refuse such rows
            is_logit = is_logit or _leaves_unit_range(
                self.run(self._far_rows(rows), method)
            )
        if not (
            is_logit or method or isinstance([*self.module.modules()][-1], torch.nn.Sigmoid)
        ):
            raise ValueError(
                "The torch module has one output, between 0 and 1, which could be a logit "
                "or a probability. Say which: BlackBox(module, output='probability')."
            )
        self.found.kind = "logit" if is_logit else "probability"
        return self.found.kind


def _leaves_unit_range(outputs: Array) -> bool:
    return bool(((outputs < 0) | (outputs > 1)).any())


def labels_at(positions: Array, classes: ArrayLike | None) -> np.ndarray:
    positions = positions.cpu().numpy()
    return positions if classes is None else label_array(classes)[positions]
