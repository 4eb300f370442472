import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import gatework
from gatework.reports import forecast, write_forecast_report
from tests.tasks.forecast.samples import fit, noise, table, weekly, weekly_model

HOSTILE = '</script><script>alert(1)</script><img src=x onerror="alert(2)">{{7*7}}'


class Page(HTMLParser):
    """The tags, the visible text, and each chart's traces by name."""

    def __init__(self, model, data, folder, **options):
        super().__init__()
        self.tags, self.text, self.charts = [], "", []
        write_forecast_report(model, data, folder / "report.html", **options)
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.cdata_elem not in ("script", "style"):
            self.text += data
        elif self.tags[-1][1].get("type") == "application/json":
            figure = json.loads(data, parse_constant=pytest.fail)
            self.charts.append({trace["name"]: trace for trace in figure["data"]})


def test_the_page_draws_the_models_own_figures(tmp_path):
    model, frame = weekly_model(), weekly(600)
    page, expected = Page(model, frame, tmp_path), model.predict(frame)
    ahead, backtest, errors, learning = page.charts
    for name, column in (
        ("Forecast", "forecast"),
        ("Lower bound", "lower"),
        ("80% prediction interval", "upper"),
    ):
        np.testing.assert_allclose(ahead[name]["y"], expected[column])
        np.testing.assert_allclose(backtest[name]["y"], model.backtest_table_[column])
    np.testing.assert_allclose(ahead["History"]["y"], frame["y"])
    assert list(errors) == ["Gatework LSTM", "Linear", "Last value", "Seasonal naive (7)"]
    np.testing.assert_allclose(learning["Validation"]["y"], model.history_.validation)
    assert all(line in page.text for line in [*model.backtest_.findings, *model.notes_])
    assert all(words in page.text for words in ("What each part adds", "Pretrained LSTM"))
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


def test_hostile_names_stay_text_and_no_skill_is_said_plainly(tmp_path, monkeypatch):
    monkeypatch.setattr(forecast, "MOST_VIEWS", 2)
    frame = pd.concat([table(noise(200, i).cumsum(), shop=f"{HOSTILE}{i}") for i in range(3)])
    frame.loc[195, "y"] = np.nan
    frame = frame.rename(columns={"y": HOSTILE})
    page = Page(fit(frame), frame, tmp_path, title=HOSTILE)
    assert f"{HOSTILE}1 · {HOSTILE}" in page.text
    assert "alert" not in json.dumps(page.charts)
    assert [tag for tag, _ in page.tags].count("script") == len(page.charts) + 2
    assert "img" not in dict(page.tags)
    assert "The first 2 of 3" in page.text
    assert "no better than repeating the last value" in page.text


def test_a_loaded_model_and_a_long_history(tmp_path):
    weekly_model().save(tmp_path / "model")
    page = Page(gatework.load(tmp_path / "model"), weekly(5000), tmp_path)
    assert len(page.charts) == 3
    assert len(page.charts[0]["History"]["y"]) == forecast.MOST_POINTS


@pytest.mark.parametrize(("rows", "charts"), [(5, 1), (60, 3)])
def test_a_short_series_has_no_learning_curve(tmp_path, rows, charts):
    page = Page(fit(weekly(rows)), weekly(rows), tmp_path)
    assert len(page.charts) == charts
    assert ("too few rows for a backtest" in page.text) == (rows == 5)


def test_the_page_never_replaces_the_data(tmp_path):
    weekly(100).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(gatework.InputError, match="is an input"):
        write_forecast_report(weekly_model(), tmp_path / "data.csv", tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("time", "values", "row"),
    [
        (pd.Timestamp("2024-03-01"), [1234567.8, 1e6, 2e6], "2024-03-01 1,234,568 1,000,000 2,000,000"),
        (
            pd.Timestamp("2024-03-01 06:00", tz="Asia/Tokyo"),
            [-1e-9, -2, 2],
            "2024-03-01 06:00 0.000 -2.000 2.000",
        ),
        (7, [1013.25, 1013.21, 1013.29], "7 1,013.250 1,013.210 1,013.290"),
        (7, [2e-9, 1e-9, 3e-9], "7 2e-09 1e-09 3e-09"),
    ],
)
def test_values_have_the_digits_that_tell_them_apart(time, values, row):
    ahead = pd.DataFrame([[time, *values]], columns=["time", "forecast", "lower", "upper"])
    assert " ".join(forecast._value_rows(ahead)[0]) == row
