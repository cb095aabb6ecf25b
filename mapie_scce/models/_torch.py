"""Ask a torch module for classes or numbers, leaving the module as it was.

Where a function takes `method`, that is a method of the module, such as its own `predict`,
to call in place of the forward pass.
"""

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
_N_FAR_ROWS = 64  # random rows on which to test whether an output is a logit
_mode_lock = threading.Lock()  # held while a module is switched to evaluation mode


def is_module(model: Model) -> bool:
    # Avoid importing torch: if it is not loaded yet, the model cannot be a module.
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
        """Return the outputs in evaluation mode, as a tensor on the module's device.

        The rows are cast to the module's float type, and sent in batches of `batch_size`.
        """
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
            # Switch each layer's mode by hand, since an exported module refuses `eval()`.
            # A frozen TorchScript module has no `training` attribute.
            training_layers = [
                m for m in self.module.modules() if getattr(m, "training", False)
            ]
            try:
                for layer in training_layers:
                    layer.training = False
                forward = method or self.module
                parts = [
                    forward(torch.asarray(rows[start : start + self.batch_size], **options))
                    for start in range(0, len(rows), self.batch_size)
                ]
            finally:
                for layer in training_layers:
                    layer.training = True
        return torch.cat([torch.atleast_1d(torch.as_tensor(part)) for part in parts])

    def positions(self, rows: Array, method: Callable[..., Any] | None = None) -> Array:
        """Return the index of each row's predicted class, as a tensor of shape (n_rows,).

        Of several outputs, the greatest wins. A single float is the logit or the
        probability of class 1. A single integer is the index itself.
        """
        outputs = self._scores(rows, method)
        if outputs.shape[1] > 1:
            return outputs.argmax(dim=1)
        if outputs.is_floating_point():
            is_logit = self._kind(rows, outputs, method) == "logit"
            threshold = 0 if is_logit else 0.5
            outputs = outputs > threshold
        return outputs[:, 0].long()

    def probabilities(self, rows: Array) -> np.ndarray:
        """Return class probabilities, with shape (n_rows, n_classes).

        A single output stands for the second of two classes. With several outputs, a row
        that already holds probabilities is kept, and any other goes through softmax.
        """
        import torch

        raw = self._scores(rows).cpu()
        outputs = raw.double()
        if outputs.shape[1] == 1:
            is_logit = self._kind(rows, outputs) == "logit"
            of_class_1 = outputs.sigmoid() if is_logit else outputs
            return np.hstack([1 - of_class_1.numpy(), of_class_1.numpy()])
        # How far a sum of probabilities may be from 1 depends on the module's precision.
        dtypes = [t.dtype for t in (raw, self._any_weight()) if t.is_floating_point()]
        tolerance = max([1e-5, *(2 * torch.finfo(dtype).eps for dtype in dtypes)])
        is_non_negative = (outputs >= 0).all(dim=1)
        sums_to_one = (outputs.sum(dim=1) - 1).abs() < tolerance
        are_probabilities = is_non_negative & sums_to_one
        softmax = outputs.softmax(dim=1)
        return torch.where(are_probabilities[:, None], outputs, softmax).numpy()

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
        """Return a float tensor of the module, which shows its float type and device.

        A module that has none gets an empty tensor with torch's defaults.
        """
        import torch

        tensors = [*self.module.parameters(), *self.module.buffers()]
        if not tensors and isinstance(self.module, torch.jit.ScriptModule):
            # Freezing turns a module's weights into constants of its code.
            _, constants = self.module.code_with_constants
            tensors = list(constants.const_mapping.values())
        floats = (t for t in tensors if torch.is_tensor(t) and t.is_floating_point())
        return next(floats, torch.empty(0))

    def _far_rows(self, rows: Array) -> np.ndarray:
        """Return random rows, ever more extreme, on which a logit would leave [0, 1].

        A column of whole numbers may hold indices. It keeps values from `rows` if the
        module has an embedding, or runs on a GPU, where a bad index ends the process.
        """
        real = np.array(rows.cpu().double() if hasattr(rows, "cpu") else rows, dtype=float)
        noise = np.random.default_rng(0).normal(size=(_N_FAR_ROWS, real.shape[1]))
        scale_of_row = np.geomspace(1, 1e4, _N_FAR_ROWS)
        far = noise * scale_of_row[:, None]
        # A TorchScript layer keeps the name of its class in `original_name`.
        layer_names = [
            getattr(m, "original_name", type(m).__name__) for m in self.module.modules()
        ]
        # A TorchScript or exported module may show an embedding only in its `code`.
        has_embedding = "Embedding" in str(layer_names) or "embedding" in getattr(
            self.module, "code", ""
        )
        if has_embedding or str(self.device or self._any_weight().device) != "cpu":
            is_whole_column = np.all(real % 1 == 0, axis=0)
            real_repeated = np.resize(real, far.shape)  # cycles through the real rows
            return np.where(is_whole_column, real_repeated, far)
        return far

    def _kind(
        self, rows: Array, outputs: Array, method: Callable[..., Any] | None = None
    ) -> str:
        """Return "logit" or "probability": what the module's single output is.

        The user's `output` decides, or else an earlier finding. Failing those, it is a
        logit if it leaves [0, 1], in `outputs` or on extreme rows. If it stays inside, it
        is a probability only if it comes from `method` or from a final Sigmoid; otherwise
        the user must say. The finding is kept for later calls.
        """
        import torch

        if self.output == "probability" and _leaves_unit_range(outputs):
            raise ValueError(
                "output='probability', but the module gave a value outside [0, 1]. Pass "
                "output='logit'."
            )
        known_kind = self.output or self.found.kind
        if known_kind:
            return known_kind
        is_logit = _leaves_unit_range(outputs)
        if not is_logit:
            # The module may refuse extreme rows, and then they prove nothing.
            with contextlib.suppress(RuntimeError, IndexError):
                far_outputs = self.run(self._far_rows(rows), method)
                is_logit = _leaves_unit_range(far_outputs)
        if not (is_logit or method):
            *_, last_layer = self.module.modules()
            if not isinstance(last_layer, torch.nn.Sigmoid):
                raise ValueError(
                    "The torch module has one output, between 0 and 1, which could be a "
                    "logit or a probability. Say which: "
                    "BlackBox(module, output='probability')."
                )
        self.found.kind = "logit" if is_logit else "probability"
        return self.found.kind


def _leaves_unit_range(outputs: Array) -> bool:
    return bool(((outputs < 0) | (outputs > 1)).any())


def labels_at(positions: Array, classes: ArrayLike | None) -> np.ndarray:
    """Return the classes at a tensor of indices, or without `classes` the indices."""
    positions = positions.cpu().numpy()
    return positions if classes is None else label_array(classes)[positions]
