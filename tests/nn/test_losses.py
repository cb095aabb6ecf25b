"""Each loss is minimised over free outputs, on a case that can be worked out by hand."""

import numpy as np
import pytest
import torch

from mapie_scce.nn._losses import DeferLoss, SelectiveNetLoss, SelfAdaptiveLoss


def minimise(loss, kinds, truth, second, steps=500):
    """Return the best outputs for each kind of row. Rows of one kind look alike."""
    outputs = torch.zeros(max(kinds) + 1, loss.n_outputs, requires_grad=True)
    optimiser, targets = (
        torch.optim.Adam([outputs], lr=0.1),
        torch.tensor([truth, second]).T,
    )
    for _ in range(steps):
        optimiser.zero_grad()
        loss(outputs[kinds], targets).backward()
        optimiser.step()
    return outputs.detach()


def test_selectivenet_drops_the_noisy_rows_until_the_shortfall_costs_as_much():
    # Half the rows are certain, and half are coin tosses, selected with a share g. With a
    # coverage c = (1 + g) / 2 the loss is log(2) * (1 - 1 / (2c)) + 32 * (0.8 - c)^2.
    outputs = minimise(SelectiveNetLoss(2, 0.8), [0, 0, 1, 1], [0, 0, 0, 1], [0] * 4, 1500)
    c = np.linspace(0.5, 1, 5001)
    best = c[np.argmin(np.log(2) * (1 - 1 / (2 * c)) + 32 * np.maximum(0.8 - c, 0) ** 2)]
    assert outputs[:, 2].sigmoid().tolist() == pytest.approx([1, 2 * best - 1], abs=0.005)
    for head in (outputs[:, :2], outputs[:, 3:]):
        assert head.softmax(dim=1)[:, 0].tolist() == pytest.approx([1, 0.5], abs=0.01)


def test_self_adaptive_training_abstains_as_often_as_its_labels_are_wrong():
    # Coin tosses earn a trust of 1/2, so half the mass goes to abstaining.
    outputs = minimise(
        SelfAdaptiveLoss(2, 4, warm_up=20), [0, 0, 1, 1], [0, 0, 0, 1], [0, 1, 2, 3]
    )
    np.testing.assert_allclose(
        outputs.softmax(dim=1), [[1, 0, 0], [0.25, 0.25, 0.5]], atol=0.02
    )


def test_the_warm_up_is_plain_cross_entropy():
    outputs = minimise(
        SelfAdaptiveLoss(2, 4, warm_up=500), [0] * 4, [0, 0, 0, 1], [0, 1, 2, 3]
    )
    assert outputs[0, :2].softmax(dim=0).tolist() == pytest.approx([0.75, 0.25], abs=0.005)
    assert outputs[0, 2] == 0


def test_deferring_weighs_each_class_against_the_experts_accuracy():
    # The classes have chances 0.6 and 0.4, and the expert 0.8: all are divided by 1.8.
    outputs = minimise(DeferLoss(2), [0] * 5, [0, 0, 0, 1, 1], [1, 1, 1, 1, 0])
    np.testing.assert_allclose(outputs.softmax(dim=1)[0] * 1.8, [0.6, 0.4, 0.8], atol=0.005)
