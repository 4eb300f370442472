"""Every way of sharing work among threads gives the same answer, and sensible ones are chosen."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_map_only

import gatework
from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen.target import describe
from gatework.engine.cpu.runtime.call_plan import CallPlan
from gatework.engine.cpu.runtime.schedule import Schedule, Sizes, Work, choose, choose_for_stack
from tests.cells.test_structure import LAYERS, extras_for
from tests.layers.test_parity import FEATURES, check_features
from tests.support.parity import (
    assert_close,
    assert_matches,
    assert_matches_torch,
    environment,
    forget_shapes,
    random_state,
    randomized,
    thread_count,
)

AVX512 = describe("avx512", "x86_64-unknown-linux-gnu")


@contextmanager
def forced(schedule):
    def schedules(plan, *_):
        return (schedule,) * len(plan.setups), False

    forget_shapes()
    with thread_count(2 * schedule.threads), mock.patch.object(CallPlan, "schedules", schedules):
        yield
    forget_shapes()


@pytest.mark.parametrize(
    "schedule", [Schedule(3, 1), Schedule(1, 2), Schedule(1, 5), Schedule(2, 3, True)], ids=str
)
def test_every_schedule_with_every_feature(schedule):
    everything = set(FEATURES) - {"eval"}
    with forced(schedule):
        check_features("lstm", (40, 50, 1), {"bidirectional": True}, set(), steps=40, batch=7)
        check_features("lstm", (3, 50, 1), {"bidirectional": True}, set(), steps=1, batch=7)
        check_features("lstm", (5, 70, 1), {"proj_size": 35}, everything, steps=21, batch=7)
        check_features("gru", (5, 40, 1), {}, everything - {"layer_norm"}, steps=21, batch=140)
        check_features("gru", (5, 40, 1), {"bidirectional": True}, {"packed", "recompute"}, steps=30, batch=4)


@pytest.mark.parametrize("schedule", [Schedule(3, 1), Schedule(1, 2), Schedule(2, 2, True)], ids=str)
@pytest.mark.parametrize("recompute", [False, True])
def test_every_schedule_with_every_structure(schedule, recompute):
    with forced(schedule):
        for name in ("MinGRU", "reset before", "two phases", "projected heads", "time-aware", "own heads"):
            make = LAYERS.get(name, partial(gatework.GRU, reset_after=False, heads=4))
            options = {"proj_size": 32} if name == "projected heads" else {}
            layer = randomized(
                make(3, 64, bidirectional=True, recompute=recompute, recurrent_dropout=0.2, **options)
            )
            for steps in (1, 45):
                x, extras = torch.randn(steps, 7, 3), extras_for(layer, steps, 7)
                assert_matches(layer, x, extras, call=lambda layer, x, extras: layer(x, extras=extras))


@pytest.mark.parametrize("schedule", [Schedule(2, 1), Schedule(1, 2), Schedule(1, 5)], ids=str)
@pytest.mark.parametrize(("heads", "units"), [(2, 83), (7, 10), (10, 16), (6, 3), (37, 2)])
def test_heads_of_any_width_under_any_team(schedule, heads, units):
    """Registers, heads and the threads' shares all end in different places."""
    hidden = heads * units
    layers = [
        gatework.LSTM(3, hidden, heads=heads, proj_size=heads * (units - 1)),
        gatework.GRU(3, hidden, heads=heads, reset_after=False, recompute=True, recurrent_dropout=0.2),
        gatework.GRU(3, hidden, heads=heads, layer_norm=True),
    ]
    with forced(schedule):
        for layer in map(randomized, layers):
            for steps, batch in [(1, 2), (1, 40), (5, 2), (45, 7)]:
                assert_matches(layer, torch.randn(steps, batch, 3), random_state(layer, batch))


@pytest.mark.parametrize("schedule", [Schedule(), Schedule(1, 2)], ids=str)
@pytest.mark.parametrize("kind", [gatework.GRU, gatework.LSTM])
def test_a_wide_step_has_the_same_bits_in_either_order_and_in_a_batch(kind, schedule):
    layer, x = randomized(kind(630, 650, init="torch")), torch.randn(1, 1, 630)
    with forced(schedule):
        for state in (None, random_state(layer, 1)):
            assert_matches_torch(layer, x, state)
            with torch.no_grad():
                first, second = layer(x, state), layer(x, state)
                pair = tree_map_only(torch.Tensor, lambda each: each.repeat(1, 2, 1), (x, state))
                assert_close(second, first, 0)
                assert_close(layer(*pair)[0][:, :1], first[0], 0)


@pytest.mark.parametrize("schedule", [Schedule(), Schedule(2, 1), Schedule(1, 2)], ids=str)
@pytest.mark.parametrize(("kind", "hidden"), [(gatework.RNN, 1), (gatework.GRU, 2), (gatework.LSTM, 7)])
def test_few_units_over_a_wide_input(kind, hidden, schedule):
    with forced(schedule):
        for recompute in (False, True):
            layer = kind(203, hidden, init="torch", recompute=recompute)
            layer.weight_ih_l0.data.mul_(0.1)
            for steps, batch in [(1, 2), (2, 33), (9, 150)]:
                assert_matches_torch(layer, torch.randn(steps, batch, 203), random_state(layer, batch))


@pytest.mark.parametrize("groups", [1, 3])
def test_groups_whose_rows_are_all_empty(groups):
    layer, x = randomized(gatework.LSTM(3, 20)), torch.randn(4, 3, 3)
    with forced(Schedule(groups, 1)):
        for lengths in ([0, 4, 0], [0, 0, 0]):
            gradients = torch.autograd.grad(layer(x, lengths=lengths)[0].sum(), list(layer.parameters()))
            alone = torch.autograd.grad(
                layer(x[:, [1] * 3])[0].sum() * max(lengths) / 12, list(layer.parameters())
            )
            assert_close(gradients, alone)


@pytest.mark.parametrize("count", [1, 3, 64])
def test_any_number_of_threads(count):
    layer, x = randomized(gatework.LSTM(8, 300, init="torch")), torch.randn(8, 70, 8)
    state = random_state(layer, 70)
    with mock.patch.object(threads, "available", return_value=count):
        assert_matches_torch(layer, x, state)


def test_without_openmp_kernels_run_on_python_threads():
    with mock.patch.object(threads, "can_use_openmp", return_value=False), forced(Schedule(2, 2)):
        check_features("lstm", (4, 40, 1), {}, set(), steps=9, batch=5)


def test_without_openmp_each_caller_keeps_one_pool():
    layer, x = gatework.LSTM(4, 40), torch.randn(9, 5, 4)

    def call():
        return [layer(x)[0] for _ in range(5)]

    expected = call()
    with (
        mock.patch.object(threads, "can_use_openmp", return_value=False),
        mock.patch.object(threads, "available", return_value=4),
        forced(Schedule(2, 2)),
    ):
        before = set(threading.enumerate())
        with ThreadPoolExecutor(2) as callers:
            for results in [callers.submit(call) for _ in range(6)]:
                assert_close(results.result(), expected)
            helpers = [thread for thread in set(threading.enumerate()) - before if thread.name == "gatework"]
            assert len(helpers) in (3, 6)
    for thread in helpers:  # they end with their caller
        thread.join(60)
        assert not thread.is_alive()


def test_openmp_granting_fewer_threads_than_asked():
    program = """
import torch, gatework
torch.set_num_threads(4)
layer, x = gatework.LSTM(8, 512, init="torch"), torch.randn(30, 2, 8)
assert "hidden units" in gatework.explain(layer, x)
layer(x)[0].sum().backward()
streamed = gatework.Stream(layer, batch=2).run(x)
gradient, layer.weight_hh_l0.grad = layer.weight_hh_l0.grad, None
torch.set_num_threads(1)
expected = gatework.restore(layer)(x)[0]
expected.sum().backward()
torch.testing.assert_close(streamed, expected)
torch.testing.assert_close(gradient, layer.weight_hh_l0.grad, atol=1e-4, rtol=1e-4)
"""
    with environment(OMP_THREAD_LIMIT="1", MKL_DYNAMIC="false"):
        assert subprocess.run([sys.executable, "-c", program], timeout=1200).returncode == 0


@pytest.mark.parametrize("layers", [2, 5])
def test_a_wavefront_equals_one_layer_after_another(layers):
    layer, x = randomized(gatework.LSTM(3, 32, layers, init="torch")), torch.randn(700, 1, 3)
    state = random_state(layer, 1)
    with thread_count(2), torch.no_grad():
        stream = gatework.Stream(layer)
        assert "side by side" in gatework.explain(stream, x)
        stream.state, results = state, layer(x, state)
        assert torch.equal(stream.run(x), results[0])
    with thread_count(1):
        assert_close(results, layer(x, state), 0)


@pytest.mark.parametrize("cores", [2, 16, 64])
def test_choices_make_sense_on_many_cores(cores):
    def schedule(steps, batch, inputs, hidden, directions=1):
        chosen = choose(
            Work(AVX512, Sizes(batch, inputs, hidden, hidden, 4, 4), steps, "fp32"), directions, cores
        )
        assert chosen.threads * (1 + chosen.side_by_side) <= cores
        return chosen

    assert schedule(8, 1, 8, 16) == Schedule()  # too little work to wake a thread for
    assert schedule(128, 1, 32, 64) == Schedule()  # a step is shorter than a barrier
    assert schedule(128, 512, 16, 64) == Schedule(groups=cores)
    assert schedule(128, 1, 128, 1024).team >= min(cores, 16)  # until each slice fits its core's cache
    assert schedule(128, 256, 128, 1024).threads == cores
    assert schedule(1024, 1, 32, 64, directions=2) == Schedule(side_by_side=True)
    small = Work(AVX512, Sizes(1, 64, 64, 64, 4, 4), 1024, "fp32")
    assert choose_for_stack((small,) * 2, cores)[1]
    assert not choose_for_stack((small._replace(steps=1),) * 2, cores)[1]


@pytest.mark.parametrize("schedule", [Schedule(1, 1), Schedule(1, 2), Schedule(2, 1)], ids=str)
@pytest.mark.parametrize("kind", [gatework.GRU, gatework.LSTM])
def test_short_calls_of_a_wide_layer_from_zeros_and_from_a_state(kind, schedule):
    layer = kind(130, 170, init="torch")
    with forced(schedule):
        for steps, batch in [(1, 40), (2, 3), (7, 2), (9, 2)]:
            x = torch.randn(steps, batch, 130)
            assert_matches_torch(layer, x, None)
            assert_matches_torch(layer, x, random_state(layer, batch))
