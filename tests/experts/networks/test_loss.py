import math

import pytest
from numpy.testing import assert_allclose

from deconfuse import InputError

torch = pytest.importorskip("torch")

from deconfuse import MixtureLoss  # noqa: E402

GROUPS = torch.tensor([70, -3, 70, 5, -3, 70])


def test_the_gradient_is_that_of_the_likelihood_of_the_groups():
    generator = torch.Generator().manual_seed(0)
    outputs = torch.randn(6, 3, 4, generator=generator, requires_grad=True)
    labels = torch.tensor([0, 1, 2, 3, 0, 1])
    given = outputs.log_softmax(dim=2)[range(6), :, labels]
    likelihood = sum(given[name == GROUPS].sum(dim=0).logsumexp(dim=0) for name in GROUPS.unique())
    (ours,) = torch.autograd.grad(MixtureLoss("cross_entropy")(outputs, labels, GROUPS), outputs)
    assert_allclose(ours, torch.autograd.grad(-likelihood / 6, outputs)[0], atol=1e-6)


def test_infinite_sharpness_gives_each_group_to_its_best_expert():
    outputs, targets = torch.tensor([[0.0, 1.0]] * 6), torch.tensor([0.6, 1, 0, 0.75, 1, 0])
    loss = MixtureLoss(sharpness=math.inf)
    assert loss.assign_proba(outputs, targets, GROUPS).argmax(dim=1).tolist() == [0, 1, 0, 1, 1, 0]
    assert loss(outputs, targets, GROUPS).item() == pytest.approx((0.36 + 0.0625) / 6)
    assert loss(outputs[..., None], targets[:, None]).item() == pytest.approx((0.16 + 0.0625) / 6)


def test_tasks_share_logits_and_a_foreign_label_costs_nothing():
    loss = MixtureLoss("cross_entropy", uses=[[1, 1, 0, 0, 0], [0, 0, 1, 1, 1]])
    outputs, labels = torch.zeros(3, 5, requires_grad=True), torch.tensor([0, 1, 4])
    assert loss(outputs, labels).item() == pytest.approx((2 * math.log(2) + math.log(3)) / 3)
    loss(outputs, labels, torch.zeros(3)).backward()
    assert outputs.grad[:2, :2].all()
    assert not outputs.grad[2].any()


@pytest.mark.parametrize(
    ("loss", "outputs", "targets", "message"),
    [
        ("squared", (3, 6), torch.zeros(6), r"shape \(3, 6\) and targets \(6,\)"),
        ("cross_entropy", (6, 4), torch.zeros(6).long(), r"Give \(n, K, classes\)"),
        ("cross_entropy", (6, 2, 4), torch.full((6,), -1), "class codes from 0 to 3"),
        ("squared", (5, 2), torch.zeros(5), "groups has shape"),
    ],
)
def test_a_wrong_shape_or_code_is_named(loss, outputs, targets, message):
    with pytest.raises(InputError, match=message):
        MixtureLoss(loss)(torch.zeros(outputs), targets, GROUPS)
