"""Every page in headless Chromium: charts are drawn, controls work, and nothing is fetched, logged or run."""

import os
import shutil
from contextlib import contextmanager
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import gatework
from gatework.reports import write_forecast_report
from tests.tasks.forecast.samples import fit, noise, weekly
from tests.tasks.test_common import CASES

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
HOSTILE = "</script><img src=x onerror=alert(1)><a href=//x>中"
PATIENCE = 120_000  # milliseconds
DESKTOP = {"viewport": {"width": 1200, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
# What is wrong at first sight: labels that overprint, and content that is out of sight with no cue.
FLAWS = """async () => {
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  const flaws = document.documentElement.scrollWidth > screen.width ? ["The page is too wide"] : [];
  for (const chart of document.querySelectorAll(".js-plotly-plot")) {
    const labels = [...chart.querySelectorAll("[class$=tick] text, text[class$=title], .legendtext")]
      .map((label) => [label.textContent, label.getBoundingClientRect(), label.getAttribute("transform")])
      .filter(([, box, transform]) => box.width && !/rotate\\(30/.test(transform));  // slanted boxes overlap
    labels.forEach(([text, a], n) => labels.slice(0, n).forEach(([other, b]) => {
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (across > 1 && down > 2) flaws.push(`${text} overprints ${other}`);
    }));
  }
  for (const box of document.querySelectorAll(".scrolling")) {
    const cued = box.nextElementSibling.textContent.includes("sideways") && box.querySelector("#attention");
    if (box.scrollWidth > box.clientWidth + 1 && !cued) flaws.push(`Hidden: ${box.textContent.slice(0, 40)}`);
  }
  return flaws;
}"""

pytestmark = [
    pytest.mark.skipif(not CHROMIUM and "CI" not in os.environ, reason="needs Chromium"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]


@pytest.fixture(scope="module")
def visit():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, timeout=0)

        @contextmanager
        def visit(path, device=DESKTOP):
            page, events = browser.new_page(offline=True, **device), []
            page.set_default_timeout(PATIENCE)
            for name in ("console", "pageerror", "dialog", "request"):
                page.on(
                    name, lambda event, name=name: events.append((name, getattr(event, "url", str(event))))
                )
            page.goto(path.as_uri())
            assert "; ".join(page.evaluate(FLAWS)) == ""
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


def steps_shown(page):
    """The range of the heat maps, which the unit's curve must share."""
    maps, curve = page.evaluate("['maps', 'curve'].map(id => $(id).layout.xaxis.range)")
    assert maps == pytest.approx(curve)
    return maps


def choice(page):
    return [page.input_value(f"#{name}") for name in ("layer", "quantity", "unit")]


def middle(page, selector, index=0):
    """The centre of a chart's panel, once it is in the middle of the screen."""
    panel = page.locator(f"{selector} .nsewdrag").nth(index)
    panel.evaluate("panel => panel.scrollIntoView({block: 'center'})")
    box = panel.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def swipe(page, x, y, right=0, down=0):
    session = page.context.new_cdp_session(page)
    for step in range(7):
        points = [{"x": x + right * step / 5, "y": y + down * step / 5}] if step < 6 else []
        kind = {0: "touchStart", 6: "touchEnd"}.get(step, "touchMove")
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    top = None
    while top != (top := page.evaluate("scrollY")):  # a tap during a fling would only stop it
        page.wait_for_timeout(500)  # longer than a click waits for its double


def tooltip(page, selector, index=0):
    page.mouse.move(*middle(page, selector, index))
    page.locator(f"{selector} .hoverlayer .legendtext").first.wait_for()
    return page.locator(f"{selector} .hoverlayer .legendtext").all_text_contents()


def test_a_layers_page_keeps_the_choices_through_zooms_and_examples(visit, tmp_path):
    layer, x = gatework.LSTM(3, 5, 2), torch.randn(70, 2, 3)
    tokens = ["红", "楼", HOSTILE[:40], "\n", "<b>"] * 14
    gatework.inspect(layer, x, tokens=tokens).save(tmp_path / "page.html")
    trace = layer.trace(x[:, 0])
    with visit(tmp_path / "page.html") as page:
        assert (drawn(page), page.locator("#maps .hm image").count()) == (3, 6)
        assert page.text_content("#text") == page.text_content("#evidence-text") == "".join(tokens)
        assert {"红", "<b>"} <= set(page.locator("#maps .xtick").all_text_contents())
        for name, label in (("layer", "layer 2"), ("quantity", "forget"), ("unit", "unit 3")):
            page.select_option(f"#{name}", label=label)
        shown = page.locator("#text span").evaluate_all("spans => spans.map(span => Number(span.title))")
        np.testing.assert_allclose(shown, trace["forget"][1, :, 3].detach(), atol=0.01)

        x, y = middle(page, "#maps", 5)
        page.mouse.move(x, y)
        page.mouse.down()
        page.mouse.move(x + 150, y, steps=2)
        page.mouse.up()
        page.wait_for_timeout(500)
        assert np.ptp(steps_shown(page)) < 15
        # A busy machine can part two real clicks, so the page gets all of their events in one go.
        page.evaluate(
            """([clientX, clientY]) => {
              const panel = document.elementFromPoint(clientX, clientY);
              const at = {clientX, clientY, bubbles: true};
              panel.dispatchEvent(new MouseEvent("mousemove", at));
              const click = ["pointerdown", "mousedown", "mouseup"];
              for (const type of [...click, ...click]) panel.dispatchEvent(new MouseEvent(type, at));
            }""",
            [x, y],
        )
        page.wait_for_timeout(600)
        assert (steps_shown(page), choice(page)) == ([-0.5, 69.5], ["layer 2", "forget", "3"])
        page.select_option("#example", label="Row 1")
        assert choice(page) == ["layer 2", "forget", "3"]
        page.mouse.click(*middle(page, "#maps", 6))
        expect(page.locator("#quantity")).to_have_value("cell", timeout=PATIENCE)


def test_on_a_phone_a_swipe_scrolls_and_a_tap_picks(visit, tmp_path):
    tokens = list("The quick brown fox, 满纸荒唐言。" * 8)
    gatework.inspect(gatework.GRU(3, 9), torch.randn(len(tokens), 3), tokens=tokens).save(
        tmp_path / "page.html"
    )
    with visit(tmp_path / "page.html", PHONE) as page:
        before = steps_shown(page), choice(page)
        assert "".join(page.locator("#maps .xtick").all_text_contents()).endswith("fox,␣满纸荒唐言。")
        swipe(page, *middle(page, "#maps", 1), right=-100)
        x, y = middle(page, "#maps", 1)
        top = page.evaluate("scrollY")
        swipe(page, x, y, right=20, down=-200)
        assert page.evaluate("scrollY") > top + 100
        assert (steps_shown(page), choice(page)) == before
        page.touchscreen.tap(*middle(page, "#maps", 1))
        expect(page.locator("#quantity")).to_have_value("reset", timeout=PATIENCE)
        page.fill("#position", "0")
        assert "".join(page.locator("#curve .xtick").all_text_contents()).startswith("The␣quick")
        page.tap("#zoom-all")
        assert (steps_shown(page), page.evaluate(FLAWS)) == ([-0.5, len(tokens) - 0.5], [])


def test_in_a_notebook(visit, tmp_path):
    found = gatework.inspect(torch.nn.GRU(3, 5), torch.randn(30, 2, 3))
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{found._repr_html_()}', "utf-8")
    with visit(tmp_path / "notebook.html") as page:
        assert drawn(page.frames[1]) == 3


@cache
def forecaster():
    """One target has a season, and the other is a random walk."""
    data = weekly(200).rename(columns={"y": HOSTILE}).assign(b=5000 + 100 * noise(200, 1).cumsum())
    return fit(data, 4), data


def text_classifier():
    texts = [f"{word} {HOSTILE} {number}" for number in range(20) for word in ("good", "bad")]
    return gatework.Classifier(epochs=1, members=1).fit(texts, [HOSTILE, "b"] * 20), [
        *texts[:3],
        "",
        "a " * 500,
    ]


def tagger():
    wave = np.sin(np.arange(1000) / 20)
    data = pd.DataFrame({HOSTILE: wave, "label": np.where(wave > 0, "up", "down")})
    return gatework.Tagger(epochs=1).fit(data), data


def language_model():
    return gatework.LanguageModel(hidden_size=16, epochs=1).fit(f"{HOSTILE}\n" * 30), HOSTILE * 20


def translator():
    pairs = [(f"<b> number {number}", f"<img> 第{number}个") for number in range(40)]
    return gatework.Translator(hidden_size=16, epochs=1).fit(pairs), [HOSTILE, "number 3"]


@pytest.mark.parametrize("train", [forecaster, text_classifier, tagger, language_model, translator])
def test_a_users_text_stays_text(visit, tmp_path, train):
    found = gatework.inspect(*train())
    found.save(tmp_path / "page.html")
    with visit(tmp_path / "page.html") as page:
        assert page.locator("#text").is_visible() == (train in (text_classifier, language_model, translator))
        if train is translator:
            pieces = page.locator("#attention tbody th").all_text_contents()
            assert (pieces[0] != "␣", pieces[-1]) == (True, "[end]")
            assert "[end] is the token" in page.text_content("#attending")
        if page.is_visible("#example"):
            page.select_option("#example", index=page.locator("#example option").count() - 1)
        assert drawn(page) >= 3


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_task_can_be_inspected_on_a_phone(visit, tmp_path, case):
    data = case.write(tmp_path, 0)
    found = gatework.inspect(case.new().fit([data]), data)
    found.save(tmp_path / "page.html")
    signed = next((each for each in found.sequences if each.attribution is not None), None)
    with visit(tmp_path / "page.html", PHONE) as page:
        assert page.text_content(".verdict") == found.findings[0]
        assert drawn(page) == 2 + len(found.units) + (signed is not None and signed.tokens is None)
        assert all(ticks.locator(".ytick").count() >= 2 for ticks in page.locator(".half-life").all())
        if signed is not None:
            key = page.locator("#drivers .key span:visible").all_text_contents()
            assert key == [f"For {signed.prediction}", f"Against {signed.prediction}"]
        if signed is not None and signed.tokens is not None:
            shown = page.locator("#evidence-text span").evaluate_all(
                "spans => spans.map(span => +span.title)"
            )
            np.testing.assert_allclose(shown, signed.attribution / abs(signed.attribution).max(), atol=0.01)


def test_the_forecast_report_follows_the_choice_of_target(visit, tmp_path):
    model, data = forecaster()
    write_forecast_report(model, data, tmp_path / "page.html", title=HOSTILE)
    forecast, view = model.predict(data), "[data-view]:visible"
    with visit(tmp_path / "page.html") as page:
        assert HOSTILE in page.text_content("h1")
        for target, verdict in ((HOSTILE, "beats repeating"), ("b", "repeating the last value")):
            page.select_option("#choice", label=target)
            scores, own = model.backtest_.targets[target], forecast[forecast["target"] == target]
            assert (drawn(page), page.text_content(".verdict:visible small")) == (4, target)
            assert verdict in page.text_content(".verdict:visible")
            figures = page.locator(".figure:visible strong").all_text_contents()
            gains = [scores.against_naive, model.backtest_of(target).against_linear]
            assert figures == [
                *(str(gain).capitalize() for gain in gains),
                f"{scores.coverage:.0%} of outcomes",
            ]
            errors = page.locator(f"{view} .chart").last.evaluate("chart => chart.data[0].y")
            assert np.mean(errors) == pytest.approx(scores.methods["model"].mae, rel=0.1)
            cells = np.reshape(page.locator(f"{view} .values td").all_text_contents(), (4, 4))
            assert cells[:, 0].tolist() == own["time"].astype(str).tolist()
            values = np.char.replace(cells[:, 1:], ",", "").astype(float)
            np.testing.assert_allclose(values, own[["forecast", "lower", "upper"]], rtol=1e-3)
        assert model.backtest_.verdict in page.text_content("#together")
        page.locator(f"{view} .chart").first.evaluate(
            "chart => Plotly.relayout(chart, {'xaxis.range': [chart.data[3].x[0], chart.data[3].x[2]]})"
        )
        names = {line.split(" : ")[0] for line in tooltip(page, view)}
        assert names == {"Forecast", "Lower bound", "Upper bound"}


def test_a_report_of_several_series_on_a_phone(visit, tmp_path):
    shops = {"North": weekly(90), "A shop whose name is far too long for one line": weekly(90, 1)}
    data = pd.concat([frame.assign(shop=name) for name, frame in shops.items()])
    data.loc[data["shop"] != "North", "y"] = 2e6 + 1e4 * noise(90).cumsum()
    write_forecast_report(fit(data, 14, series="shop"), data, tmp_path / "page.html")
    with visit(tmp_path / "page.html", PHONE) as page:
        for name in shops:
            page.select_option("#choice", label=f"{name} · y")
            assert (page.text_content(".verdict:visible small"), page.evaluate(FLAWS)) == (f"{name} · y", [])
            assert ("repeating the last 7" in page.text_content(".verdict:visible")) == (name == "North")
        assert page.text_content(".values:visible .cue") == "For more, scroll down ↓"
        chart = page.locator(".chart:visible").first
        x, y = middle(page, "[data-view]:visible")
        top, times = page.evaluate("scrollY"), chart.evaluate("chart => chart.layout.xaxis.range")
        swipe(page, x, y, right=60, down=-200)
        assert page.evaluate("scrollY") > top + 100
        assert chart.evaluate("chart => chart.layout.xaxis.range") == times


def test_the_gradients_command(visit, tmp_path, run):
    assert "LSTM, chrono" in run("gradients", "--steps", 30, "--seeds", 1, "--out", tmp_path / "page.html")
    with visit(tmp_path / "page.html", PHONE) as page:
        assert (drawn(page), page.locator(".scatterlayer .js-line").count()) == (2, 6 + 10)
        for section, curves in ((1, 6), (2, 10)):
            lines = [line.split(" : ") for line in tooltip(page, f"section:nth-of-type({section})")]
            assert len({name for name, _ in lines}) == curves
            assert all(0 < float(value) < 100 for _, value in lines)


def test_the_compare_and_inspect_commands(visit, tmp_path, run):
    text, model, page_path = tmp_path / "<b>.txt", tmp_path / "model", tmp_path / "page.html"
    text.write_text("".join(f"{number} squared is {number**2}.\n" for number in range(200)))
    assert "For a small device: the " in run(
        "compare", "text", text, "--max-time", 0.5, "--seeds", 2, "--out", page_path
    )
    with visit(page_path, PHONE) as page:
        assert (drawn(page), page.locator("h1").text_content()) == (6, "LSTM, GRU and RNN on <b>.txt")
        parameters = [
            int(cell.replace(",", "")) for cell in page.locator("td:nth-child(3)").all_text_contents()
        ]
        assert parameters[0] > parameters[1] > parameters[2]
    run("train", "text", text, "--model", model, "--epochs", 1, "--hidden-size", 16)
    assert "of its 400 steps" in run("inspect", model, text, "--out", page_path)
    assert "Inside model on &lt;b&gt;.txt" in page_path.read_text("utf-8")
