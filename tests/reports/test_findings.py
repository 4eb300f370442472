"""Each finding, on a layer that is built to have that property."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import gatework
from gatework.experiments.comparison import Comparison, Trial
from gatework.layers.anatomy import InspectedSequence, attribution_of, reach
from gatework.tasks.estimator import HeldOut


def forgetful(half_lives):
    """An LSTM whose gates ignore their inputs, so that each unit keeps a fixed share of its memory."""
    hidden = len(half_lives)
    layer = gatework.LSTM(1, hidden).requires_grad_(False)
    for weight in layer.parameters():
        weight.zero_()
    layer.weight_ih_l0[2 * hidden : 3 * hidden] = 0.05
    layer.bias_ih_l0[hidden : 2 * hidden] = (0.5 ** (1 / torch.tensor(half_lives))).logit()
    return layer


def test_how_far_back_a_model_looks():
    found = gatework.inspect(forgetful([9.25]), torch.randn(336, 4, 1))  # 95% lies within log2(20) half-lives
    assert found.findings[0].startswith("This model uses about the last 40 of its 336 steps")
    assert "nearly all of its 30 steps" in str(gatework.inspect(forgetful([500.0]), torch.randn(30, 1)))
    assert (
        reach(InspectedSequence("", forgetful([3.0]), torch.zeros(99, 1), stride=2)) == 2 * 20
    )  # log2(100) half-lives


def test_half_lives():
    found = gatework.inspect(forgetful([2.0, 10.0, 300.0]), torch.randn(100, 1))
    np.testing.assert_allclose(found.units[""].half_life, [[2, 10, 300]], rtol=1e-3)
    assert "halves in 10 steps, and the longest in 300 steps" in str(found)
    assert "longest in more than 1,000 steps" in str(
        gatework.inspect(forgetful([2.0, 1e9]), torch.randn(100, 1))
    )


def test_half_lives_of_a_cell_without_gates():
    layer = nn.RNN(1, 3, bias=False, bidirectional=True).requires_grad_(False)
    for weight in (layer.weight_hh_l0, layer.weight_hh_l0_reverse):
        weight.copy_(torch.diag(0.5 ** (1 / torch.tensor([0.5, 4, 30]))))
    found = gatework.inspect(layer, torch.zeros(100, 1))
    np.testing.assert_allclose(found.units[""].half_life, [[0.5, 4, 30]] * 2, rtol=0.02)


def test_dead_units():
    layer, x = forgetful([3.0] * 8), torch.randn(100, 1)
    assert "None of its 8 units is dead" in str(gatework.inspect(layer, x))
    layer.bias_ih_l0[24:27] = -30  # three output gates are shut
    found = gatework.inspect(layer, x)
    assert found.units[""].dead.tolist() == [[True] * 3 + [False] * 5]
    assert re.search("3 of its 8 units are dead.*A smaller layer", str(found))


def test_saturated_gates():
    layer, x = gatework.GRU(1, 8).requires_grad_(False), torch.randn(100, 1)
    assert str(gatework.inspect(layer, x)).count("No gate is") == 1
    layer.bias_ih_l0[:6] = 20
    assert "The reset gate is saturated 75% of the time" in str(gatework.inspect(layer, x))


def test_a_model_that_ignores_its_input():
    layer = forgetful([3.0])
    layer.weight_ih_l0.zero_()
    assert gatework.inspect(layer, torch.randn(50, 1)).findings[0].startswith("No input step changes")


def test_the_step_that_drove_the_prediction():
    layer = gatework.LSTM(2, 1, bidirectional=True).requires_grad_(False)
    for name, weight in layer.named_parameters():
        weight.zero_()
        if name.startswith("weight_ih"):  # feature 0 opens the input gate, and feature 1 is written
            weight[0, 0], weight[2, 1] = 60, 1
        elif name.startswith("bias_ih"):
            weight[:2] = torch.tensor([-30, 30])
    x = torch.zeros(40, 2)
    x[17, 0] = 1
    assert "1 of 40 steps, and most from around step 17" in str(gatework.inspect(layer, x))
    assert "rests most on 'w17'" in str(gatework.inspect(layer, x, tokens=[f"w{n}" for n in range(40)]))


def test_a_long_input_gives_a_page_of_bounded_size(tmp_path):
    found = gatework.inspect(gatework.LSTM(6, 300, 2, init="torch"), torch.randn(50_000, 6))
    found.save(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 10e6
    assert "last 4,096 steps" in found.notes[0]


def test_mistakes_are_named():
    layer = gatework.GRU(2, 3)
    with pytest.raises(gatework.InputError, match="NaN"):
        gatework.inspect(layer, torch.full((4, 2), torch.nan))
    with pytest.raises(ValueError, match="3 tokens for 4 steps"):
        gatework.inspect(layer, torch.zeros(4, 2), tokens="abc")
    with pytest.raises(TypeError, match="Linear"):
        gatework.inspect(nn.Linear(2, 3), torch.zeros(4, 2))


@pytest.mark.parametrize(
    ("errors", "higher_is_better", "accuracy", "small"),
    [
        (
            [[1.0, 1.01, 0.99], [1.2, 1.22, 1.19], [2, 2.1, 2]],
            False,
            "LSTM. Its lead is beyond noise",
            "LSTM",
        ),
        (
            [[1.0, 1.02, 0.98], [1.02, 0.99, 1.0], [2, 2.1, 2]],
            False,
            "a tie between the LSTM and the GRU. Their lead is beyond noise",
            "GRU. It is as accurate, with 75% of the LSTM's parameters",
        ),
        (
            [[0.8, 0.81, 0.8], [0.9, 0.91, 0.91], [0.2, 0.95, 0.5]],
            True,
            "GRU. The gap to the RNN is within",
            "GRU",
        ),
        (
            [[0.9, 0.91, 0.92], [0.97, 0.97, 0.93], [0.97, 0.96, 0.94]],
            True,
            "a tie between the GRU and the RNN",
            "RNN. It is as accurate, with 33% of the GRU's parameters",
        ),
        (
            [[0.9] * 3, [0.8] * 3, [0.89] * 3],
            True,
            "LSTM. Its lead",
            "RNN. It is nearly as good, with 25% of the LSTM's parameters",
        ),
        ([[1e-4] * 3, [3e-4] * 3, [4e-4] * 3], False, "LSTM. Its lead", "LSTM"),
        ([[1.0] * 3] * 3, True, "All three score the same", "RNN"),
    ],
)
def test_advice_tells_a_difference_from_noise(errors, higher_is_better, accuracy, small):
    trials = {
        cell: [Trial(HeldOut("Score", value, higher_is_better), size, 1, 1, 1, 1) for value in values]
        for cell, size, values in zip(["lstm", "gru", "rnn"], [400, 300, 100], errors, strict=True)
    }
    advice = Comparison(trials).advice()
    assert accuracy in advice[0]
    assert advice[1].startswith(f"For a small device: the {small}.")


def test_the_word_that_drove_a_classifier():
    texts = [f"the {food} was {word} today" for food in "abcdefghij" for word in ("great", "awful")]
    model = gatework.Classifier(epochs=1, members=1).fit(texts * 2, [1, 0] * 20)
    assert "rests most on 'great'" in gatework.inspect(model, texts).findings[0]
    mixed = gatework.inspect(model, ["great great awful"])
    assert "rests most on 'great', 'great'; 'awful' speaks most against" in mixed.findings[0]
    assert (np.sign(mixed.sequences[0].attribution).tolist(), mixed.sequences[0].prediction) == (
        [1, 1, -1],
        "'1'",
    )


def test_an_attribution_is_what_a_linear_score_loses_without_the_step():
    x = torch.tensor([[1.0, 2.0], [-3.0, 0.5], [0.0, 0.0]], requires_grad=True)
    score = (x @ torch.tensor([2.0, 1.0])).sum()
    assert attribution_of(score, gatework.GRU(2, 1), x).tolist() == [4, -5.5, 0]
