import itertools
import math
import signal
from dataclasses import replace

import pytest
import torch
from torch import nn

from gatework import InputError
from gatework.tasks.training import clock, loop
from gatework.tasks.training.checkpoint import Checkpoint
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.loop import Run, Stage, seeded, train
from gatework.tasks.training.optimiser import Optimiser

STAGE = Stage("Training", steps=60, rate=0.05, average_over=5, check_every=10)


class Problem:
    """Regression with dropout, so that both generators matter. `hook` runs in each step."""

    def __init__(self, hook=lambda step: None):
        with seeded(0):
            self.model = nn.Sequential(nn.Linear(3, 16), nn.Dropout(0.1), nn.Linear(16, 1))
            self.x = torch.randn(200, 3)
        self.y, self.hook, self.steps = self.x.sum(1, keepdim=True), hook, itertools.count()

    def loss(self, generator):
        self.hook(next(self.steps))
        rows = generator.integers(200, size=16)
        return (self.model(self.x[rows]) - self.y[rows]).square().mean()

    def validate(self):
        return (self.model(self.x) - self.y).square().mean().item()

    def train(self, stage=STAGE, **run):
        return train(self.model, self.loss, self.validate, stage, Run(**run))


def test_it_learns_and_keeps_the_best_weights():
    problem = Problem()
    history = problem.train()
    assert history.steps == list(range(0, 61, 10))
    assert history.ended_by == "steps"
    assert problem.validate() == min(history.validation) < 0.02 * history.validation[0]


def test_it_stops_early_and_goes_back():
    problem, scores, weights = Problem(), iter([5, 4, 3, 3.5, 3.1, 0]), []
    problem.validate = lambda: weights.append(problem.model[0].weight.clone()) or next(scores)
    history = problem.train(replace(STAGE, patience=2))
    assert (history.ended_by, history.best_step, history.steps[-1]) == ("patience", 20, 40)
    assert torch.equal(problem.model[0].weight, weights[2])


def test_steps_equal_torchs_adamw_with_clipping():
    ours, theirs = Problem(), Problem()
    optimiser = Optimiser(ours.model.eval(), weight_decay=0.1, clip=0.5, average_over=1)
    reference = torch.optim.AdamW(theirs.model.eval().parameters(), 0.01, (0.9, 0.99), weight_decay=0.1)
    for step in range(5):
        optimiser.step(ours.model(ours.x[step]).square().sum() * 10**step, 0.01, step)
        reference.zero_grad()
        (theirs.model(theirs.x[step]).square().sum() * 10**step).backward()
        nn.utils.clip_grad_norm_(theirs.model.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())


@pytest.fixture
def a_second_a_step(monkeypatch):
    """A hook that drives a made-up clock."""
    now = [0.0]
    monkeypatch.setattr(clock, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    return lambda step: now.__setitem__(0, now[0] + 1)


def test_the_schedule_fits_a_time_limit(a_second_a_step, monkeypatch):
    rates, step = [], Optimiser.step
    monkeypatch.setattr(Optimiser, "step", lambda *arguments: rates.append(arguments[2]) or step(*arguments))
    history = Problem(a_second_a_step).train(replace(STAGE, steps=10_000), clock=Clock(50))
    assert (history.ended_by, history.steps[-1]) == ("time", 50)
    assert max(rates) == STAGE.rate
    assert rates[-1] < 0.05 * STAGE.rate


def test_a_limit_that_does_not_bind_changes_nothing(a_second_a_step):
    assert Problem(a_second_a_step).train(clock=Clock(70)) == Problem().train()


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_stops_it(bad):
    problem = Problem(lambda step: step == 7 and problem.y.fill_(bad))
    with pytest.raises(InputError, match="not finite at step 7"):
        problem.train()
    assert all(weight.isfinite().all() for weight in problem.model.parameters())


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


def die():
    raise SystemExit


@pytest.mark.parametrize(("stop", "steps_left"), [(press_ctrl_c, 36), (die, 37)])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, stop, steps_left):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0 if stop is die else math.inf)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises((KeyboardInterrupt, SystemExit)):
        Problem(lambda step: step == 23 and stop()).train(checkpoint=Checkpoint(tmp_path / "c", "run"))
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler
    resumed, unbroken = Problem(), Problem()
    assert resumed.train(checkpoint=Checkpoint(tmp_path / "c", "run", resume=True)) == unbroken.train()
    assert next(resumed.steps) == steps_left
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


def test_a_checkpoint_serves_only_its_own_run(tmp_path):
    Checkpoint(tmp_path / "c", "first").put("stage", 1)
    with pytest.raises(InputError, match="other data or other options"):
        Checkpoint(tmp_path / "c", "second", resume=True)
    assert Checkpoint(tmp_path / "c", "first").get("stage") == (None, {})


def test_a_checkpoint_never_replaces_another_file(tmp_path):
    (tmp_path / "data.csv").write_text("a,b\n1,2\n")
    with pytest.raises(InputError):
        Checkpoint(tmp_path / "data.csv")
