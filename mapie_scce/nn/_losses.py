"""The three losses. A network's outputs are a logit per class, and then the loss's own.

`outputs` is (n_rows, n_outputs), and `targets` is (n_rows, 2). Its first column is the
position of the true class. The second is the row's index in the training data, or for
`DeferLoss` 1 where the expert is right and 0 elsewhere.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

_SHORTFALL_WEIGHT = 32  # of the penalty for selecting too few rows
_MOMENTUM = 0.9  # the share of a row's trust that each update keeps


class SelectiveNetLoss(nn.Module):
    """Geifman and El-Yaniv (2019). It adds a selection, and auxiliary class logits."""

    def __init__(self, n_classes: int, coverage: float) -> None:
        super().__init__()
        self.n_classes = n_classes
        self.n_outputs = 2 * n_classes + 1  # the logits, the selection, auxiliary logits
        self.coverage = coverage

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the mean of the selective loss and the auxiliary one.

        The selective loss is the cross-entropy, with each row weighted by its probability
        of being selected, plus a penalty for selecting less than `coverage`. The auxiliary
        logits get the plain cross-entropy, so that the network learns from all rows.
        """
        truth = targets[:, 0]
        logits, selection_logit, auxiliary_logits = outputs.split(
            [self.n_classes, 1, self.n_classes], dim=1
        )
        p_selected = selection_logit[:, 0].sigmoid()
        row_losses = cross_entropy(logits, truth, reduction="none")
        weighted_loss = (p_selected * row_losses).mean() / p_selected.mean()
        shortfall = (self.coverage - p_selected.mean()).clamp(min=0)
        selective_loss = weighted_loss + _SHORTFALL_WEIGHT * shortfall**2
        auxiliary_loss = cross_entropy(auxiliary_logits, truth)
        return (selective_loss + auxiliary_loss) / 2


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
        """Return the cross-entropy against targets that are split by each row's `trust`.

        The true class gets the weight `trust`, and the last output, for abstaining, gets
        the rest. So the network learns to abstain on rows that it keeps getting wrong.
        During the warm-up, this is the plain cross-entropy of the classes.
        """
        truth = targets[:, :1]  # a column, as `gather` needs
        indices = targets[:, 1]
        # The loss is not told the epoch, so it counts down the rows that it has seen.
        self.rows_to_warm_up -= len(indices)
        if self.rows_to_warm_up >= 0:
            return cross_entropy(outputs[:, :-1], truth[:, 0])
        # Trust is a running average of the true class's probability. It is a target, so no
        # gradient may flow through it.
        class_probabilities = outputs.detach()[:, :-1].softmax(dim=1)
        true_class_probability = class_probabilities.gather(1, truth)[:, 0]
        trust = _MOMENTUM * self.trust[indices] + (1 - _MOMENTUM) * true_class_probability
        self.trust[indices] = trust
        log_probabilities = outputs.log_softmax(dim=1)
        log_true = log_probabilities.gather(1, truth)[:, 0]
        log_abstain = log_probabilities[:, -1]
        return -(trust * log_true + (1 - trust) * log_abstain).mean()


class DeferLoss(nn.Module):
    """Mozannar and Sontag (2020). It adds an output for the expert."""

    def __init__(self, n_classes: int) -> None:
        super().__init__()
        self.n_outputs = n_classes + 1

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the cross-entropy of the true class, plus a term for deferring.

        The last output stands for deferring. It counts as a second correct class on the
        rows that the expert gets right.
        """
        truth = targets[:, :1]  # a column, as `gather` needs
        expert_is_right = targets[:, 1]
        log_probabilities = outputs.log_softmax(dim=1)
        log_true = log_probabilities.gather(1, truth)[:, 0]
        log_defer = log_probabilities[:, -1]
        return -(log_true + expert_is_right * log_defer).mean()
