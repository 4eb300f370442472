"""Tensors that are not what they seem never reach a kernel, however often their like has passed."""

import pytest
import torch

import gatework
from gatework.engine.cpu.runtime.pointers import Checker
from tests.support.parity import assert_close


def test_zero_tensors_without_memory():
    layer, x = gatework.LSTM(3, 5), torch.randn(4, 2, 3)
    for _ in range(5):
        output, (_, cell) = layer(x)
        gradients = torch.autograd.grad(output.sgn().sum() + cell.sgn().sum(), list(layer.parameters()))
        assert not any(gradient.any() for gradient in gradients)
        zeros = torch._efficientzerotensor(x.shape)
        assert_close(layer(zeros, (torch._efficientzerotensor((1, 2, 5)),) * 2), layer(x * 0), 0)


def shrunk():
    tensor = torch.ones(2, 3)
    tensor.untyped_storage().resize_(8)
    return tensor


@pytest.mark.parametrize(
    "impostor",
    [
        lambda: torch.ones(3, 2),
        lambda: torch.ones(3, 2).t(),
        lambda: torch.ones(2, 3).double(),
        lambda: torch.ones(2, 3, device="meta"),
        lambda: torch._neg_view(torch.ones(2, 3)),
        lambda: torch._efficientzerotensor((2, 3)),
        shrunk,
    ],
)
def test_a_checker_that_has_learned_still_refuses(impostor):
    checker, good = Checker([(2, 3)] * 3, torch.float32), [torch.ones(2, 3) for _ in range(3)]
    for absent in [(), (1,), (1, 2), (2,), (0, 1)] * 3:
        tensors = [None if index in absent else tensor for index, tensor in enumerate(good)]
        assert checker.if_ready(tensors) == [0 if each is None else each.data_ptr() for each in tensors]
    assert checker.if_ready([impostor(), *good[1:]]) is None
    assert checker.if_ready([good[0], None, impostor()]) is None
