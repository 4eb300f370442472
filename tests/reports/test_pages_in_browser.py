"""Every page in headless Chromium: charts are drawn, controls work, and nothing is fetched, logged or run."""

import os
import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import sync_playwright

import gatework
from gatework.reports import write_forecast_report

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = "</script><img src=x onerror=alert(1)><a href=//x>中"

pytestmark = [
    pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.fixture(scope="module")
def visit():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, timeout=0)

        @contextmanager
        def visit(path):
            page, events = browser.new_page(offline=True), []
            page.set_default_timeout(0)
            for name in ("console", "pageerror", "dialog", "request"):
                page.on(
                    name, lambda event, name=name: events.append((name, getattr(event, "url", str(event))))
                )
            page.goto(path.as_uri())
            yield page
            assert [event for event in events if not event[1].startswith(("data:", "blob:"))] == [
                ("request", path.as_uri())
            ]
            assert page.locator("main img, main a").count() == 0
            page.close()

        yield visit
        browser.close()


def drawn(page):
    """The number of visible charts that hold a line, a point, a bar or a heat map."""
    return page.locator(".js-plotly-plot:visible", has=page.locator(".js-line, .point, .hm image")).count()


def test_a_layers_page_and_its_controls(visit, tmp_path):
    layer, x, tokens = (
        gatework.LSTM(3, 5, 2),
        torch.randn(70, 3),
        ["红", "楼", HOSTILE[:40], "\n", "<b>"] * 14,
    )
    gatework.inspect(layer, x, tokens=tokens).save(tmp_path / "page.html")
    trace = layer.trace(x)
    with visit(tmp_path / "page.html") as page:
        assert (drawn(page), page.locator("#maps .hm image").count()) == (3, 6)
        assert (
            page.locator("#text").text_content()
            == page.locator("#influence").text_content()
            == "".join(tokens)
        )
        assert {"红", "<b>"} <= set(page.locator("#maps .xtick").all_text_contents())
        page.select_option("#view", label="Row 0 · layer 2")
        page.select_option("#quantity", label="forget")
        page.select_option("#unit", label="unit 3")
        shown = page.locator("#text span").evaluate_all("spans => spans.map(span => Number(span.title))")
        np.testing.assert_allclose(shown, trace["forget"][1, :, 3].detach(), atol=0.01)
        page.locator("#maps .nsewdrag").nth(5).click(force=True)
        page.wait_for_function("document.getElementById('quantity').value === '4'")


def test_in_a_notebook(visit, tmp_path):
    found = gatework.inspect(torch.nn.GRU(3, 5), torch.randn(30, 2, 3))
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{found._repr_html_()}', "utf-8")
    with visit(tmp_path / "notebook.html") as page:
        assert drawn(page.frames[1]) == 3


def forecaster():
    wave = np.sin(np.arange(200) / 2) + np.random.default_rng(0).normal(0, 0.1, 200)
    data = pd.DataFrame({HOSTILE: wave, "b": wave[::-1]})
    return gatework.Forecaster(4, max_time=2).fit(data), data


def text_classifier():
    texts = [f"{word} {HOSTILE} {number}" for number in range(20) for word in ("good", "bad")]
    return gatework.Classifier(epochs=1, members=1).fit(texts, [HOSTILE, "b"] * 20), [
        *texts[:3],
        "",
        "a " * 500,
    ]


def signal_classifier():
    signals = list(np.random.default_rng(0).normal(size=(20, 45, 2)))
    return gatework.Classifier(epochs=1, members=1).fit(signals, [0, 1] * 10), signals


def tagger():
    wave = np.sin(np.arange(1000) / 20)
    data = pd.DataFrame({HOSTILE: wave, "label": np.where(wave > 0, "up", "down")})
    return gatework.Tagger(epochs=1).fit(data), data


def language_model():
    return gatework.LanguageModel(hidden_size=16, epochs=1).fit(f"{HOSTILE}\n" * 30), HOSTILE * 20


def translator():
    pairs = [(f"<b> number {number}", f"<img> 第{number}个") for number in range(40)]
    return gatework.Translator(hidden_size=16, epochs=1).fit(pairs), [HOSTILE, "number 3"]


@pytest.mark.parametrize(
    "train", [forecaster, text_classifier, signal_classifier, tagger, language_model, translator]
)
def test_every_task_can_be_inspected(visit, tmp_path, train):
    found = gatework.inspect(*train())
    found.save(tmp_path / "page.html")
    with visit(tmp_path / "page.html") as page:
        assert page.locator(".verdict").text_content() == found.findings[0]
        assert drawn(page) == 2 + len(found.units) + (train is translator)
        assert page.locator("#text").is_visible() == (train in (text_classifier, language_model, translator))
        page.select_option("#view", index=page.locator("#view option").count() - 1)
        assert drawn(page) >= 3


def test_the_forecast_report(visit, tmp_path):
    write_forecast_report(*forecaster(), tmp_path / "page.html", title=HOSTILE)
    with visit(tmp_path / "page.html") as page:
        assert HOSTILE in page.locator("h1").text_content()
        assert drawn(page) == 4
        page.select_option("select", label="b")
        assert (drawn(page), page.locator(".js-plotly-plot").count()) == (4, 6)


def test_the_gradients_command(visit, tmp_path, run):
    assert "LSTM, chrono" in run("gradients", "--steps", 30, "--seeds", 1, "--out", tmp_path / "page.html")
    with visit(tmp_path / "page.html") as page:
        assert (drawn(page), page.locator(".scatterlayer .js-line").count()) == (2, 6 + 10)


def test_the_compare_and_inspect_commands(visit, tmp_path, run):
    text, model, page_path = tmp_path / "<b>.txt", tmp_path / "model", tmp_path / "page.html"
    text.write_text("".join(f"{number} squared is {number**2}.\n" for number in range(200)))
    assert "For a small device: the " in run(
        "compare", "text", text, "--max-time", 0.5, "--seeds", 2, "--out", page_path
    )
    with visit(page_path) as page:
        assert (drawn(page), page.locator("h1").text_content()) == (6, "LSTM, GRU and RNN on <b>.txt")
        parameters = [
            int(cell.replace(",", "")) for cell in page.locator("td:nth-child(3)").all_text_contents()
        ]
        assert parameters[0] > parameters[1] > parameters[2]
    run("train", "text", text, "--model", model, "--epochs", 1, "--hidden-size", 16)
    assert "of its 400 steps" in run("inspect", model, text, "--out", page_path)
    assert "Inside model on &lt;b&gt;.txt" in page_path.read_text("utf-8")
