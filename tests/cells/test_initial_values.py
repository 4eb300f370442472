import pytest
import torch

import gatework


def built(kind, init):
    def body(step, h):
        (gate,) = step.gates
        return step.linear("own", gate, init) if kind == "linear" else gate * step.parameter("own", init)

    return gatework.Recurrent(gatework.cell(1)(body), 3, 5).own_l0


@pytest.mark.parametrize(("kind", "shape"), [("parameter", (5,)), ("linear", (5, 5))])
def test_every_form_of_init_gives_its_values(kind, shape):
    values = torch.randn(shape)
    for init in (values, values.numpy(), lambda t: t.copy_(values), lambda t: values):
        assert torch.equal(built(kind, init), values)
    for init in (1, torch.ones(1), torch.ones_like, torch.nn.init.ones_, lambda t: 1.0):
        assert torch.equal(built(kind, init), torch.ones(shape))


@pytest.mark.parametrize("kind", ["parameter", "linear"])
@pytest.mark.parametrize(
    "init", [lambda t: None, lambda t: t[:2].zero_(), lambda t: t.mul_(2), lambda t: t + 1, torch.ones(4)]
)
def test_an_init_that_does_not_set_every_entry_is_refused(kind, init):
    with pytest.raises(ValueError, match="the init of 'own'"):
        built(kind, init)
