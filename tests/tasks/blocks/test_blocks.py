import pytest
import torch
from torch import nn

from gatework.tasks.blocks.dense import linear
from gatework.tasks.blocks.dropout import Dropout
from gatework.tasks.blocks.softmax import draw_candidates, sampled_loss


@pytest.mark.parametrize(("inputs", "outputs"), [(129, 301), (301, 129), (3, 2)])
@pytest.mark.parametrize("with_bias", [True, False])
def test_linear_matches_torch(inputs, outputs, with_bias):
    given = [torch.randn(50, 3, inputs).transpose(0, 1), torch.randn(outputs, inputs), torch.randn(outputs)]
    upstream, results = torch.randn(3, 50, outputs), []
    for function, dtype in ((linear, torch.float32), (nn.functional.linear, torch.float64)):
        leaves = [each.to(dtype).clone().requires_grad_() for each in given[: 2 + with_bias]]
        y = function(*leaves)
        first = torch.autograd.grad(y, leaves, upstream.to(dtype), retain_graph=True)
        [for_x] = torch.autograd.grad(y, leaves[0], upstream.to(dtype), create_graph=True)
        results.append([y, *first, *torch.autograd.grad(for_x.square().mean(), leaves[1])])
    torch.testing.assert_close(*results, check_dtype=False, atol=2e-4, rtol=1e-4)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropout, x = Dropout(0.25), torch.ones(333, 301)
    y = dropout(x)
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(dropout.eval()(x), x)


def test_candidates_hold_the_targets_and_give_an_unbiased_sum():
    counts, values, present = 1000 // torch.arange(1, 301), torch.rand(300), torch.tensor([0, 17, 299])
    sums = []
    for _ in range(500):
        chosen, chance = draw_candidates(counts, present, 60)
        assert chance[torch.isin(chosen, present)].tolist() == [1, 1, 1]
        sums.append((values[chosen] / chance).sum())
    assert torch.stack(sums).mean() == pytest.approx(values.sum().item(), rel=0.02)


@pytest.mark.parametrize(("size", "tolerance"), [(100, 1e-6), (5000, 0.03)])
def test_sampled_loss_is_near_the_full_one(size, tolerance):
    counts = 5000 // torch.arange(1, size + 1)
    x, weight, bias = torch.randn(200, 16), torch.randn(size, 16) / 4, counts.log()
    targets = torch.multinomial(counts.float(), 200, replacement=True)
    full = nn.functional.cross_entropy(x @ weight.T + bias, targets)
    assert sampled_loss(x, weight, bias, targets, counts) == pytest.approx(full.item(), abs=tolerance)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_the_loss_has_torchs_gradient(smoothing):
    x, weight, bias = leaves = [
        torch.randn(shape, requires_grad=True) for shape in ((300, 64), (301, 64), 301)
    ]
    targets = torch.randint(301, (300,))
    ours = sampled_loss(x, weight, bias, targets, torch.ones(301), smoothing)
    theirs = nn.functional.cross_entropy(x @ weight.T + bias, targets, label_smoothing=smoothing)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, leaves) for loss in (ours, theirs)))
