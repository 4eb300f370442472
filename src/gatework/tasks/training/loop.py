"""The training loop that every task uses."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatework.base.errors import InputError
from gatework.base.progress import Progress
from gatework.base.wording import count
from gatework.tasks.model_file import prefixed, section
from gatework.tasks.training import ranks
from gatework.tasks.training.checkpoint import Checkpoint
from gatework.tasks.training.clock import Clock
from gatework.tasks.training.optimiser import Optimiser
from gatework.tasks.training.sampler import Sampler

WARM_UP = 0.05  # shares of a stage: the learning rate rises, holds, and then falls to zero
COOL_DOWN = 0.7
GRACE = 0.15  # of the time limit; a slow first step must not bend the schedule of a run that fits
CHECKPOINT_SECONDS = 10.0
WARM_START_RATE = 0.5  # of the usual learning rate, for weights that are already trained
FEW_STEPS = 20


class NonFiniteLoss(InputError):
    """Training stopped because the loss or its gradient was NaN or infinite."""


@dataclass(frozen=True)
class Stage:
    """One stretch of training. It ends after `steps`, when time is up, or when it stops improving.

    Args:
        name: Shown as it runs. It also keys the stage's checkpoint and its random numbers.
        steps: Optimiser steps.
        rate: The peak learning rate.
        weight_decay: AdamW's.
        clip: The largest norm of the gradient.
        average_over: Steps in the moving average of the weights that is validated and kept; 1 for none.
        check_every: Steps between validations.
        patience: Validations in a row without a new best that end the stage early.
        tolerance: Later weights count as the best if their validation loss is above the lowest by less than
            this share of its fall so far. It keeps a noisy validation set from choosing an early step.
    """

    name: str
    steps: int
    rate: float
    weight_decay: float = 0.01
    clip: float = 1.0
    average_over: int = 1
    check_every: int = 100
    patience: int = 5
    tolerance: float = 0.0


@dataclass
class History:
    """The learning curve: at each check, the step, the mean training loss, and the validation loss."""

    steps: list[int] = field(default_factory=list)
    training: list[float | None] = field(default_factory=list)
    validation: list[float | None] = field(default_factory=list)
    best_step: int = 0
    ended_by: str = ""  # "steps", "time" or "patience"; empty while it runs

    @property
    def ran_out_of_time(self) -> bool:
        """Whether the time limit left next to nothing for training."""
        return self.ended_by == "time" and self.steps[-1] < FEW_STEPS


@dataclass(frozen=True)
class Run:
    """What the stages of one `fit` share.

    Args:
        seed: Decides every random draw.
        clock: The time limit.
        checkpoint: Where unfinished work is kept.
        progress: Receives the progress of each stage.
        warm_start: Whether the weights are already trained, which halves the learning rate.
    """

    seed: int = 0
    clock: Clock = field(default_factory=Clock)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = field(default_factory=Progress)
    warm_start: bool = False


@dataclass
class _Position:
    step: int = 0
    done: float = 0.0  # how far the schedule has come, from 0 to 1
    recent_loss: float = 0.0  # summed since the last check


def train(
    model: nn.Module,
    loss: Callable[[np.random.Generator], Tensor],
    validate: Callable[[], float] | None,
    stage: Stage,
    run: Run,
    sampler: Sampler[Any] | None = None,
) -> History:
    """Train `model`, and leave it in eval mode with the best weights, or the last without `validate`.

    Args:
        model: Its parameters are trained.
        loss: Draws one batch with the generator that it is given, and returns a scalar. That generator, and
            torch's, depend only on the seed, the stage and the step, so that resuming is exact.
        validate: Returns a score, where lower is better.
        stage: The schedule.
        run: The seed, the time limit, the checkpoint and the progress display.
        sampler: Holds whatever `loss` carries from one step to the next.
    """
    return _Training(model, loss, validate, stage, run, sampler).finish()


class _Training:
    def __init__(
        self,
        model: nn.Module,
        loss: Callable[[np.random.Generator], Tensor],
        validate: Callable[[], float] | None,
        stage: Stage,
        run: Run,
        sampler: Sampler[Any] | None,
    ) -> None:
        self.model, self.loss, self.validate, self.stage, self.run = model, loss, validate, stage, run
        self.sampler = sampler
        ranks.broadcast_tensors(model.parameters())
        self.optimiser = Optimiser(model, stage.weight_decay, stage.clip, stage.average_over)
        self.device = self.optimiser.weights[0].device
        self.best = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        self.at, self.history = _Position(), History()
        values, tensors = run.checkpoint.get(stage.name)
        if values is not None:
            self.at, self.history = _Position(**values["position"]), History(**values["history"])
            for prefix, live in self._state().items():
                for name, tensor in section(tensors, prefix).items():
                    live[name].copy_(tensor)
            if sampler:
                sampler.load_state_dict(values["sampler"], section(tensors, "sampler"), self.device)

    def finish(self) -> History:
        resumed_at, saved = self.at.done, Clock(CHECKPOINT_SECONDS)
        with _deferred_interrupt() as interrupted, seeded(self.run.seed, self.device):
            if not self.history.steps:
                self._check()
            while not self.history.ended_by:
                self._step()
                by_time = resumed_at + (1 - resumed_at) * (self.run.clock.used - GRACE) / (1 - GRACE)
                by_time = by_time if self.run.clock.seconds == math.inf else ranks.broadcast(by_time)
                self.at.done = min(max(self.at.done, self.at.step / self.stage.steps, by_time), 1.0)
                if self.at.done == 1:
                    self.history.ended_by = "steps" if self.at.step == self.stage.steps else "time"
                if self.history.ended_by or self.at.step % self.stage.check_every == 0:
                    self._check()
                if self.history.ended_by or interrupted.is_set() or saved.used >= 1:
                    self._save()
                    saved = Clock(CHECKPOINT_SECONDS)
                    if interrupted.is_set():
                        raise KeyboardInterrupt
                if not self.history.ended_by:
                    self._report(self.at.done)
        self._report(1.0)
        if self.history.ran_out_of_time:
            self.run.progress.warn(
                f"Time ran out after {count(self.at.step, 'training step')}, so the network has hardly "
                "learned. Raise --max-time / max_time=."
            )
        self.model.load_state_dict(self.best)
        self.model.eval()
        return self.history

    def _step(self) -> None:
        stage, at, began = self.stage, self.at, time.perf_counter()
        generator = np.random.default_rng([self.run.seed, at.step, *stage.name.encode()])
        _seed_torch(int(generator.integers(2**63)) + ranks.rank, self.device)
        rate = stage.rate * min((at.done + 1 / stage.steps) / WARM_UP, 1, (1 - at.done) / COOL_DOWN)
        if self.run.warm_start:
            rate *= WARM_START_RATE
        self.model.train()
        with torch.enable_grad():
            loss = self.loss(generator)
            if not self.optimiser.step(loss, rate, at.step):
                raise self._not_finite("The loss or its gradient")
        at.step += 1
        at.recent_loss += loss.item()
        self.run.progress.stepped(time.perf_counter() - began)

    def _check(self) -> None:
        history, at = self.history, self.at
        self.optimiser.swap()
        self.model.eval()
        with torch.no_grad():
            score = ranks.broadcast(self.validate()) if self.validate else None
        if score is not None and not math.isfinite(score):
            raise self._not_finite("The validation loss")
        known = [earlier for earlier in history.validation if earlier is not None]
        if score is None or not known or score < min(known) + self.stage.tolerance * (known[0] - min(known)):
            history.best_step = at.step
            for name, tensor in self.model.state_dict().items():
                self.best[name].copy_(tensor)
        self.optimiser.swap()
        history.training.append(at.recent_loss / (at.step - history.steps[-1]) if history.steps else None)
        history.steps.append(at.step)
        history.validation.append(score)
        at.recent_loss = 0.0
        if (
            not history.ended_by
            and at.step - history.best_step >= self.stage.patience * self.stage.check_every
        ):
            history.ended_by = "patience"

    def _report(self, done: float) -> None:
        score = self.history.validation[-1]
        detail = f"step {self.at.step}" + ("" if score is None else f", validation loss {score:.4f}")
        self.run.progress.advance(self.stage.name, done, detail)

    def _not_finite(self, what: str) -> NonFiniteLoss:
        return NonFiniteLoss(
            f"{what} is not finite at step {self.at.step}, so training stopped and no model was written. "
            "Look for extreme values in the data, such as a code that stands for a missing one."
        )

    def _state(self) -> dict[str, dict[str, Tensor]]:
        return {"model": self.model.state_dict(), "best": self.best, "optimiser": self.optimiser.state()}

    def _save(self) -> None:
        tensors = {k: t for prefix, live in self._state().items() for k, t in prefixed(live, prefix).items()}
        values = {"position": asdict(self.at), "history": asdict(self.history)}
        if self.sampler:
            values["sampler"], position = self.sampler.state_dict()
            tensors |= prefixed(position, "sampler")
        self.run.checkpoint.put(self.stage.name, values, tensors)


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch inside the block, and leave the caller's random state as it was."""
    device = device or torch.device("cpu")
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        _seed_torch(seed, device)
        yield


def _seed_torch(seed: int, device: torch.device) -> None:
    if device.type == "cpu":
        torch.default_generator.manual_seed(seed)  # torch.manual_seed visits every back end, which is slow
    else:
        torch.manual_seed(seed)


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """Hold a first Ctrl-C until the step is whole, so that the checkpoint is too. A second acts at once."""
    interrupted = threading.Event()
    ours = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if not ours or threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def hold(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, hold)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
