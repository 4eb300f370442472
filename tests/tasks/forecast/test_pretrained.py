"""The pretrained network: its invariances, what it has learned, and its training."""

from importlib import resources

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from gatework.tasks.forecast.pretrained import (
    QUANTILES,
    PretrainedNetwork,
    context_length,
    cycles,
    filters,
    generator,
    load_pretrained,
    pinball_loss,
    training,
)
from gatework.tasks.forecast.pretrained.features import Features
from gatework.tasks.forecast.pretrained.network import WEIGHTS

PERIODS = [(), (2,), (12,), (4, 12), (7, 30), (7, 365)]


@pytest.fixture(scope="module")
def network():
    return load_pretrained().requires_grad_(False)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def generated(random, periods, steps, rows=12):
    draw = generator.Draw(random, rows, steps)
    return torch.from_numpy(generator.with_gaps(draw, generator.operational(draw, periods)))


def forecast(network, values, periods, horizon):
    return network(torch.from_numpy(np.atleast_2d(np.asarray(values, float))), periods, horizon)


def test_smoothing_agrees_with_a_recursive_filter(random):
    x, weight = random.normal(size=(2, 1, 200)), random.uniform(0.1, 1, (2, 200))
    tensors = torch.tensor(x).float(), torch.tensor(weight).float()
    for found, feedback in [
        (filters.smoothed(*tensors, 0.06), [1, -0.94]),
        (filters.smoothed_by_phase(*tensors, 0.3, 5, 6), [1, 0, 0, 0, 0, -0.7]),
    ]:
        expected = lfilter([1], feedback, x[:, 0] * weight) / lfilter([1], feedback, weight)
        np.testing.assert_allclose(found[:, 0], expected[:, -found.shape[2] :], atol=1e-5)


@pytest.mark.parametrize("periods", PERIODS, ids=str)
def test_features_never_look_ahead(random, periods):
    """Training takes every step as an origin, so a leak would be learned, and be missing in use."""
    values = 5 + torch.from_numpy(random.normal(size=(3, 90)).cumsum(1))
    values[1, 20:26] = values[2, 3::7] = torch.nan
    whole, steps = Features(values, periods), torch.arange(1, 40)[None]
    for stop in 3, 9, 12, 23, 31, 70:
        cut, origin = Features(values[:, :stop], periods), torch.tensor([stop - 1])
        torch.testing.assert_close(cut.inputs[:, 2:], whole.inputs[:, 2:stop], atol=0.01, rtol=0)
        found, expected = (
            each.centre + each.unit * each.candidates(origin, steps)[0].flatten(1) for each in (cut, whole)
        )
        torch.testing.assert_close(found, expected, atol=0.01, rtol=1e-3)


@pytest.mark.parametrize("periods", PERIODS, ids=str)
@pytest.mark.parametrize("steps", [4, 50, 300])
def test_padding_units_horizon_and_other_rows_change_nothing(network, random, periods, steps):
    history = generated(random, periods, steps)
    expected = network(history, periods, 20)
    assert expected.quantiles.isfinite().all()
    assert expected.mean.isfinite().all()
    assert (expected.quantiles.diff() >= 0).all()
    padded = torch.nn.functional.pad(history, (157, 0), value=torch.nan)
    width = expected.quantiles[..., -1:] - expected.quantiles[..., :1] + expected.scale[..., None]
    for found in [
        network(padded, periods, 20).quantiles,
        network(history * 2.0**500, periods, 20).quantiles / 2.0**500,
        network(history, periods, 1000).quantiles[:, :20],
        torch.cat([network(part, periods, 20).quantiles for part in history.split(7)]),
    ]:
        assert ((found - expected.quantiles).abs() <= 0.01 * width + 1e-12).all()


def test_only_the_context_is_read(network, random):
    history = generated(random, (12,), 900)
    expected = network(history[:, -context_length((12,)) :], (12,), 5)
    assert torch.equal(network(history, (12,), 5).quantiles, expected.quantiles)


def test_constant_and_empty_rows(network):
    found = forecast(network, [[7, 7, np.inf, 7], [np.nan] * 3 + [-2], [np.nan] * 4], (4,), 3)
    assert (found.quantiles[0] == 7).all()
    assert (found.quantiles[1] == -2).all()
    assert found.quantiles[2].isnan().all()


def test_quantiles_at_any_level(network, random):
    found = forecast(network, random.normal(size=60), (), 4)
    for index, level in enumerate(QUANTILES):
        torch.testing.assert_close(found.quantile(level), found.quantiles[..., index])
    assert (torch.stack([found.quantile(q) for q in np.linspace(0.001, 0.999, 50)], 2).diff() > 0).all()


def test_intervals_hold_their_share_of_a_random_walk(network, random):
    values = 200 + random.normal(size=(400, 106)).cumsum(1)
    found = forecast(network, values[:, :100], (), 6)
    inside = (found.quantile(0.1).numpy() < values[:, 100:]) & (values[:, 100:] < found.quantile(0.9).numpy())
    assert 0.75 < inside.mean() < 0.87


@pytest.mark.parametrize(("period", "steps"), [(12, 27), (12, 46), (52, 110), (52, 150)])
def test_a_peak_seen_twice_comes_again(network, random, period, steps):
    values = 1000 + random.normal(0, 20, (8, steps)) + 900 * (np.arange(steps) % period == period - 1)
    median = forecast(network, values, (period,), period).median.numpy()
    expected = 1000 + 900 * (np.arange(steps, steps + period) % period == period - 1)
    assert np.abs(median - expected).mean(0).max() < 150


@pytest.mark.parametrize("back", [1, 2, 5, 20])
def test_an_outlier_hardly_moves_the_forecast(network, random, back):
    clean = 1000 + 400 * np.sin(np.arange(724) * np.pi / 12)
    values = clean[:700] + random.normal(0, 30, (8, 700))
    values[:, -back] *= 10
    assert np.abs(forecast(network, values, (24, 168), 24).median.numpy() - clean[700:]).mean() < 60


def test_a_lasting_change_of_level_is_followed(network, random):
    values = random.normal(0, 1, (8, 200)) - 20 * (np.arange(200) >= 188)
    assert (forecast(network, values, (), 5).median + 20).abs().mean() < 2


def test_a_jump_in_a_price_lasts(network, random):
    prices = 100 * np.exp(random.normal(0, 0.01, (16, 200)).cumsum(1))
    prices[:, -1] *= 0.8
    assert (forecast(network, prices, (5, 261), 1).median.numpy() / prices[:, -1:]).mean() < 1.06


def test_two_periods_at_once(network, random):
    time = np.arange(1200)
    clean = 50 + 10 * np.sin(time * np.pi / 12) - 15 * (time // 24 % 7 > 4)
    median = forecast(network, clean[:1032] + random.normal(0, 1, (4, 1032)), (24, 168), 168).median
    assert np.abs(median.numpy() - clean[1032:]).mean() < 1


@pytest.mark.parametrize("length", [3, 10, 23, 50])
def test_the_cycle_candidates_continue_a_pattern_on_a_slope(random, length):
    values = torch.from_numpy(np.resize(random.normal(size=length), 330) + 0.05 * np.arange(330)).float()[
        None
    ]
    cycle = cycles.find(values[:, :300], torch.ones(1, 300), torch.arange(300)[None])
    found = cycle.candidates(torch.tensor([filters.WINDOW - 1]), torch.arange(1, 31)[None])
    torch.testing.assert_close(found[0, 0], values[0, 300:, None].expand(-1, 2), atol=0.02, rtol=0)


@pytest.mark.parametrize("period", [4, 12, 365])
def test_the_harmonic_candidates_keep_the_smooth_part_of_a_season(period):
    time = torch.arange(7 * period + 300, dtype=torch.float64)
    smooth = 20 + 3 * (2 * torch.pi * time / period + 1).sin()
    features = Features(
        (smooth + (period > 12) * (6 * torch.pi * time / period).cos())[None, :-20], (period,)
    )
    found = features.seasons[0].smooth.candidates(
        torch.tensor([filters.WINDOW - 1]), torch.arange(1, 21)[None]
    )
    found = features.centre + features.unit * found[:, 0, :, -1]
    torch.testing.assert_close(found[0], smooth[-20:], atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("length", "periods"), [(10, (7, 365)), (23, (24, 168)), (12.42, (24, 168)), (17, ())]
)
def test_a_cycle_that_the_calendar_lacks_is_continued(network, random, length, periods):
    angle = 2 * np.pi * np.arange(424) / length
    clean = 50 + 10 * np.sin(angle) + 4 * np.cos(2 * angle)
    median = forecast(network, clean[:400] + random.normal(0, 1, (8, 400)), periods, 24).median
    assert np.abs(median.numpy() - clean[400:]).mean() < 1.5


def test_intermittent_demand_has_a_median_of_zero_and_the_right_mean(network, random):
    found = forecast(network, random.poisson(3, (64, 400)) * (random.random((64, 400)) < 0.2), (7, 365), 28)
    assert found.median.abs().mean() < 0.05
    assert found.mean.mean() == pytest.approx(0.6, rel=0.1)


def test_fine_tuning_lowers_the_error(random):
    network = load_pretrained()
    values = torch.from_numpy(random.normal(size=(16, 44)) + 1.0 * (np.arange(44) >= 40))
    values[0, 41], values[1] = torch.nan, 3  # an unknown outcome and a constant row count for nothing
    optimiser, errors = torch.optim.Adam(network.parameters(), 1e-3), []
    for _ in range(12):
        found = network(values[:, :40], (), 4)
        optimiser.zero_grad()
        pinball_loss(found, values[:, 40:]).backward()
        optimiser.step()
        errors.append((found.median - values[:, 40:]).abs().nanmean().item())
    assert errors[-1] < 0.85 * errors[0]


def test_training_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "SAVE_EVERY", 2)
    monkeypatch.setattr(training, "TOKENS", 128)
    networks = []
    for _ in range(3):
        torch.manual_seed(0)
        networks.append(PretrainedNetwork())
    unbroken, stopped, resumed = networks
    assert [step for step, _ in training.train(unbroken, 4, 0, tmp_path / "a")] == [2, 4]
    next(training.train(stopped, 4, 0, tmp_path / "b"))
    assert [step for step, _ in training.train(resumed, 4, 0, tmp_path / "b")] == [4]
    assert not torch.equal(stopped.head.weight, resumed.head.weight)
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), atol=0, rtol=0)
    with pytest.raises(SystemExit, match="other --steps or --seed"):
        next(training.train(resumed, 4, 1, tmp_path / "b"))


def test_every_kind_of_batch_is_finite():
    for seed in range(100):
        batch = training.draw_batch(
            np.random.default_rng(seed), ("usual", "usual", "eventful", "jumpy")[seed % 4]
        )
        assert not batch.history.isinf().any()
        assert not batch.actual.isinf().any()
        assert batch.actual.isnan().float().mean() < 0.3


def test_the_weights_are_small_and_loading_keeps_the_random_state():
    assert len((resources.files("gatework.tasks.forecast.pretrained") / WEIGHTS).read_bytes()) < 4_000_000
    state = torch.get_rng_state()
    load_pretrained()
    assert torch.equal(torch.get_rng_state(), state)
