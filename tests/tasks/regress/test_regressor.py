"""What is particular to regression. `test_common.py` has the rest."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import mean_absolute_error, r2_score

import gatework
from gatework import InputError
from gatework.data.regression.types import RegressionSchema
from gatework.tasks.labelling.scaling import Scaling
from gatework.tasks.regress.calibration import Calibration
from gatework.tasks.regress.inputs import FIRST_STEPS, WINDOWS, inputs_of, prepared, starting_levels
from gatework.tasks.regress.network import StepModel
from gatework.tasks.regress.regressor import Regressor
from gatework.tasks.regress.training import Steps, assign_folds
from tests.tasks.regress.samples import engines, reviews, river, waves


@pytest.fixture(scope="module")
def for_river():
    table = river(1000)
    table.loc[100:200, "flow"] = np.nan
    return Regressor(target="flow", members=1, epochs=120).fit(table)


def test_it_learns_what_takes_memory_and_scores_as_scikit_learn_does(for_river):
    later = river(600, 1)
    scores, predicted = for_river.evaluate(later), for_river.predict(later)
    assert scores["r2"] == pytest.approx(r2_score(later["flow"], predicted))
    assert scores["mae"] == pytest.approx(mean_absolute_error(later["flow"], predicted))
    assert scores["r2"] > 0.8 > 0.1 > scores["baseline"]["r2"]
    assert for_river.held_out_.value > 0.7
    assert predicted.min() >= 0


def test_it_reads_neither_the_target_nor_the_future(for_river):
    later = river(200, 1)
    whole = for_river.predict(later)
    np.testing.assert_array_equal(for_river.predict(later.drop(columns="flow")), whole)
    np.testing.assert_allclose(for_river.predict(later[:120]), whole[:120], atol=1e-4)
    np.testing.assert_array_equal(for_river.predict(later[::-1]), whole[::-1])


def test_series_do_not_affect_each_other(for_river):
    parts = [river(days, days)[["rain", "temperature"]].to_numpy(copy=True) for days in (50, 90, 20)]
    parts[1][[0, 5], 0] = np.nan
    for together, part in zip(for_river.predict(parts), parts, strict=True):
        np.testing.assert_allclose(together, for_river.predict(part), atol=1e-4)


def test_other_units_get_a_warning(for_river):
    with pytest.warns(UserWarning, match="'temperature' mostly lies far"):
        for_river.predict(river(50).assign(temperature=lambda table: table["temperature"] + 273))


def test_intervals_hold_their_share_of_small_and_of_large_values():
    random = np.random.default_rng(0)
    expected = random.uniform(1, 10, (2, 8000, 1))
    truth = expected * random.lognormal(0, 0.2, expected.shape)
    calibration = Calibration.of(truth[0])
    calibration.learn_errors(calibration.scaled(expected[0]), calibration.scaled(truth[0]))
    for share in (0.5, 0.9):
        _, lower, upper = calibration(
            torch.from_numpy(calibration.scaled(expected[1])), calibration.offsets(share)
        )
        inside = (lower.numpy() <= truth[1]) & (truth[1] <= upper.numpy())
        assert [inside[expected[1] < 3].mean(), inside[expected[1] > 8].mean()] == pytest.approx(
            [share] * 2, abs=0.04
        )


def test_folds_are_whole_series_or_the_same_period_of_each(for_river):
    def folds(series):
        recordings = prepared([np.ones((20, 2))] * series, for_river.model_.encoder)
        return assign_folds(Steps(recordings, np.ones((20 * series, 1))), 10, 0).reshape(series, 20)

    assert folds(3).tolist() == [np.arange(10)[::-1].repeat(2).tolist()] * 3
    assert (np.ptp(folds(20), axis=1) == 0).all()
    assert np.bincount(folds(20)[:, 0]).tolist() == [2] * 10


def test_remaining_life_on_the_command_line(run):
    engines(20).to_csv("old.txt", sep=" ", header=False, index=False)
    (later := engines(3, 1)).to_csv("new.txt", sep=" ", header=False, index=False)
    run("train", "regress", "old.txt", "--remaining-life", 30, "--members", 1, "--epochs", 80, "--model", "m")
    found = pd.read_csv(io.StringIO(run("predict", "m", "new.txt")))
    assert list(found) == ["column 1", "column 2", "prediction", "lower", "upper"]
    assert r2_score(later.groupby("unit").cumcount(ascending=False).clip(upper=30), found["prediction"]) > 0.8
    assert 0 <= found["lower"].min() < found["upper"].max() <= 30
    with pytest.warns(UserWarning, match="stop before they fail"):
        gatework.load("m").evaluate("new.txt")


def test_several_targets_for_texts_with_some_missing():
    table, later = reviews(120), reviews(40, 1)
    y = pd.DataFrame({"stars": table["stars"], "price": 1e6 * table["review"].str.contains("soup")})
    y.loc[::3, "price"] = np.nan
    model = Regressor(members=1, epochs=10).fit(table["review"].tolist(), y)
    stars, price = model.predict(later["review"].tolist()).T
    assert model.targets_ == ("stars", "price")
    assert (
        min(r2_score(later["stars"], stars), r2_score(1e6 * later["review"].str.contains("soup"), price))
        > 0.7
    )


def test_a_number_for_each_signal(tmp_path):
    model = Regressor(members=1, epochs=40).fit(*waves(60))
    assert model.score(*waves(30, 1)) > 0.8
    assert gatework.export(model, tmp_path / "m.onnx").outputs["upper"].shape == ("batch", 1)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.ones(30), "always 1"),
        (np.full(30, np.nan), "blank"),
        (np.arange(29), "30 steps"),
        (["a"] * 30, "Classifier"),
        (np.arange(30) * 1e200, "limit"),
        (np.arange(3030).reshape(30, 101), "limit is 100"),
    ],
)
def test_unusable_targets_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        Regressor().fit(np.arange(60.0).reshape(30, 2), y)


def test_moving_averages_and_starting_levels_do_not_depend_on_the_pieces():
    x = torch.randn(1, 700, 1, generator=torch.Generator().manual_seed(0))
    pieces = torch.cat([inputs_of(x, True, start, start + 150) for start in range(0, 700, 150)], 1)
    expected = [pd.Series(x.numpy().ravel()).rolling(size, min_periods=1).mean() for size in (1, *WINDOWS)]
    levels = expected[-1].where(np.arange(700) < FIRST_STEPS).ffill()
    np.testing.assert_allclose(pieces[0].T, [*expected, levels], atol=1e-6)
    np.testing.assert_allclose(inputs_of(x, True, 7, 50), pieces[:, 7:50], atol=1e-6)
    in_a_stream = starting_levels(
        torch.cat([x[:, 600:], x], 1), torch.cat([torch.arange(100), torch.arange(700)])[None] + 1
    )
    np.testing.assert_allclose(in_a_stream[0, 100:, 0], levels, atol=1e-6)


def test_drift_is_read_where_it_helps_and_survives_export(tmp_path):
    def worn(count, seed):
        """Twelve noisy sensors drift together, each from a level of its own in each series."""
        random, times = np.random.default_rng(seed), np.linspace(0, 1, 60) ** 3
        wear = random.uniform(1, 4, (count, 1)) * times
        levels = random.normal(0, 2, (count, 1, 1))
        return [*(wear[..., None] + levels + random.normal(size=(count, 60, 12)))], [*wear]

    model = Regressor(members=1, epochs=60, per="step").fit(*worn(24, 0))
    assert model.model_.network.shape.drift
    model.save(tmp_path / "m.gw")
    assert gatework.load(tmp_path / "m.gw").score(*worn(20, 1)) > 0.8
    assert gatework.export(model, tmp_path / "m.onnx").difference < 1e-3


def test_a_cause_that_looks_like_noise_is_not_filtered_out():
    x = np.random.default_rng(0).normal(size=(40, 40, 2))
    model = Regressor(members=1, epochs=60, per="step").fit([*x[:24]], [*x[:24, :, 0]])
    assert model.score([*x[24:]], [*x[24:, :, 0]]) > 0.9


@pytest.mark.parametrize("count", [1, 2, 8])
def test_intervals_from_a_few_series_hold_for_new_ones(count):
    random, shares = np.random.default_rng(count), []
    for _ in range(60):
        old, new = (random.normal(size=(n, 1)) + random.normal(0, 0.2, (n, 30)) for n in (count, 100))
        calibration, truth = Calibration.of(np.array([[-1.0], [1.0]])), old.reshape(-1, 1)
        calibration.learn_errors(0 * truth, truth, np.arange(count).repeat(30))
        _, lower, upper = calibration(torch.zeros(1), calibration.offsets(0.8))
        shares.append(((lower.item() <= new) & (new <= upper.item())).mean())
    assert np.mean(shares) == pytest.approx(0.8, abs=0.08)


def test_series_that_lack_their_start_are_pointed_out():
    schema = RegressionSchema("step", ("life",), ("wear", "cycle"), ("unit",), ("cycle",))
    whole = [np.column_stack([np.zeros(100), np.arange(100.0)])] * 3
    model = StepModel(Scaling.of(whole), SimpleNamespace(shape=SimpleNamespace(drift=True)))
    assert model.doubts(whole, schema) == []
    (note,) = model.doubts([whole[0], whole[1][:9], whole[2][70:]], schema)
    assert note.text.startswith("1 of 3 series begin late in 'cycle'")
