"""The three losses. A network's outputs are a logit per class, and then the loss's own."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

_SHORTFALL_WEIGHT = 32
_MOMENTUM = 0.9


class SelectiveNetLoss(nn.Module):
    """Geifman and El-Yaniv (2019). It adds a selection, and auxiliary class logits."""

    def __init__(self, n_classes: int, coverage: float) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.n_outputs = 2 * n_classes + 1
        self.coverage = coverage

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        truth = targets[:, 0]
        logits, selection, auxiliary = outputs.split(
            [self.n_classes, 1, self.n_classes], dim=1
        )
        selected = selection[:, 0].sigmoid()
        risk = (
            selected * cross_entropy(logits, truth, reduction="none")
        ).mean() / selected.mean()
        shortfall = (self.coverage - selected.mean()).clamp(min=0)
        return (
            risk + _SHORTFALL_WEIGHT * shortfall**2 + cross_entropy(auxiliary, truth)
        ) / 2


class SelfAdaptiveLoss(nn.Module):
    """Huang, Zhang and Zhang (2020). It adds an output for abstaining."""

    def __init__(self, n_classes: int, n_rows: int, warm_up: int) -> None:
        """`warm_up` is the number of epochs of plain cross-entropy."""
        super().__init__()
        self.n_outputs = n_classes + 1
        self.rows_to_warm_up = warm_up * n_rows
        self.trust: Tensor  # a running average of each row's probability of its class
        self.register_buffer("trust", torch.ones(n_rows))

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        truth = targets[:, :1]
        rows = targets[:, 1]
        self.rows_to_warm_up -= len(rows)
        if self.rows_to_warm_up >= 0:
            return cross_entropy(outputs[:, :-1], truth[:, 0])
        now = outputs.detach()[:, :-1].softmax(dim=1).gather(1, truth)[:, 0]
        trust = self.trust[rows] = _MOMENTUM * self.trust[rows] + (1 - _MOMENTUM) * now
        logs = outputs.log_softmax(dim=1)
        return -(trust * logs.gather(1, truth)[:, 0] + (1 - trust) * logs[:, -1]).mean()


class DeferLoss(nn.Module):
    """Mozannar and Sontag (2020). It adds an output for the expert."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_outputs = n_classes + 1

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        truth = targets[:, :1]
        expert_is_right = targets[:, 1]
        logs = outputs.log_softmax(dim=1)
        return -(logs.gather(1, truth)[:, 0] + expert_is_right * logs[:, -1]).mean()
