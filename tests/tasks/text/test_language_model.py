import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gatework
from gatework import InputError, LanguageModel
from gatework.tasks.model_file import ModelFile
from gatework.tasks.text.alphabet import UNKNOWN, Alphabet
from gatework.tasks.text.sampling import draw
from gatework.tasks.text.training import hold_out
from tests.support.tasks import GOLDEN
from tests.tasks.text.samples import lines

TEXT = lines(200)
SAVED = GOLDEN / "text.gw"
pytestmark = pytest.mark.filterwarnings("ignore:The model was")


@pytest.fixture(scope="module")
def model():
    return LanguageModel(hidden_size=32).fit(TEXT)


@pytest.fixture(scope="module")
def wide():
    """With an alphabet so large that the output layer is tied, and trained on samples."""
    rare = "".join(map(chr, range(0x4E00, 0x4E00 + 1700)))
    return LanguageModel(hidden_size=16, layers=2, epochs=1, cell="gru").fit(TEXT + rare)


def log_chances(model, text):
    """From the network in one call: (len(text) + 1, V)."""
    tokens = torch.tensor([UNKNOWN, *model.alphabet_.encode(text).tolist()])
    with torch.no_grad():
        return model.network_(tokens[:, None])[0][:, 0].log_softmax(-1)


def test_it_learns_both_scripts(model):
    assert model.predict(["\nthe cat", "\n春眠"]) == [" sat on the mat.", "不觉晓，处处闻啼鸟。"]
    scores = model.evaluate(TEXT)
    assert scores["loss"] < 0.3 < 2.5 < scores["baseline_loss"]


@pytest.mark.parametrize("cell", ["gru", "rnn"])
def test_other_cells_learn(cell):
    other = LanguageModel(hidden_size=32, cell=cell).fit(TEXT)
    assert type(other.network_.recurrent) is getattr(gatework, cell.upper())
    assert other.predict("\n春眠") == "不觉晓，处处闻啼鸟。"


@pytest.mark.parametrize("prompt", ["", "Ωüß", "👩‍👩‍👧", "\ud83d", "the " * 2000], ids=len)
@pytest.mark.parametrize("temperature", [0, 1e-300, 1e-6, 1e-5, 100, 1e300])
def test_any_prompt_and_temperature_give_valid_repeatable_text(model, prompt, temperature):
    first, second = (
        model.generate(prompt, 30, temperature=temperature, top_p=0.99, seed=1) for _ in range(2)
    )
    assert first == second
    assert len(first) == 30
    assert set(first) <= set(TEXT)


def test_seeds_differ_and_streams_do_not_disturb_each_other(model):
    texts = [model.generate(temperature=2, seed=seed) for seed in (1, 2)]
    assert texts[0] != texts[1]
    side_by_side = zip(*(model.stream(temperature=2, seed=seed) for seed in (1, 2)), strict=True)
    assert list(map("".join, zip(*side_by_side, strict=True))) == texts


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1, 1, [0.3, 0.1, 0.6]),
        (1, 0.8, [1 / 3, 0, 2 / 3]),
        (1, 1e-9, [0, 0, 1]),
        (0.5, 1, [9 / 46, 1 / 46, 36 / 46]),
    ],
)
def test_draws_follow_the_distribution(temperature, top_p, expected):
    logits = np.log(np.float32([0.3, 0.1, 0.6]))
    drawn = [draw(logits.copy(), temperature, top_p, chance) for chance in np.linspace(0, 1, 1000).tolist()]
    assert np.bincount(drawn) / 1000 == pytest.approx(expected, abs=0.003)


@settings(max_examples=25)
@given(edits=st.lists(st.tuples(st.integers(0, 50), st.text("the ca春Ω\n", max_size=50)), max_size=5))
def test_suggestions_match_the_network_after_any_edits(model, wide, edits):
    typed = ""
    for deleted, added in edits:
        typed = typed[: max(len(typed) - deleted, 0)] + added
        for each in (model, wide):
            chances, found = log_chances(each, typed)[-1].exp(), each.suggest(typed, 3)
            assert [p for _, p in found] == pytest.approx(chances[1:].topk(3).values.tolist(), abs=1e-4)
            assert found[0].probability == pytest.approx(
                chances[each.alphabet_.token(found[0].text)].item(), abs=1e-4
            )


def test_a_keystroke_reads_one_character(model, monkeypatch):
    model.suggest(TEXT)
    read = []
    step = gatework.Stream.step
    monkeypatch.setattr(gatework.Stream, "step", lambda self, x: read.append(x) or step(self, x))
    monkeypatch.delattr(gatework.Stream, "run")
    for typed in (TEXT + "t", TEXT + "th", TEXT + "t", TEXT + "to"):
        model.suggest(typed)
    assert len(read) == 3


def test_suggestions_grow_into_phrases(model):
    [(text, probability)] = model.suggest("\n春", 1, length=5)
    assert text == "眠不觉晓，"
    tokens = model.alphabet_.encode(text).tolist()
    assert probability == pytest.approx(
        log_chances(model, "\n春" + text)[range(2, 7), tokens].sum().exp().item(), rel=1e-3
    )
    assert len(model.suggest("", 10_000)) == len(set(TEXT))


def test_threads_may_share_a_model(model):
    prefixes = [TEXT[start : start + 20] for start in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(model.suggest, prefixes)) == list(map(model.suggest, prefixes))


def test_the_loss_carries_the_state_and_pays_for_unknown_characters(model):
    text = TEXT[:2500] + "ΩЖ"
    tokens = model.alphabet_.encode(text).tolist()
    known = -log_chances(model, text)[range(len(text)), tokens].sum().item()
    scores = model.evaluate(text)
    assert scores["unknown_characters"] == 2
    assert scores["loss"] * len(text) == pytest.approx(
        known + 2 * math.log(1_112_064 - len(set(TEXT))), rel=1e-4
    )


@given(st.text(min_size=1))
@settings(max_examples=30)
def test_an_alphabet_spells_its_text(text):
    alphabet = Alphabet.of(text)
    assert "".join(map(alphabet.character, alphabet.encode(text))) == text


@pytest.mark.parametrize("length", [100, 2999, 1_000_000])
def test_validation_text_is_not_trained_on(length):
    training, validation = hold_out(np.arange(length))
    assert 0 < validation.size <= length / 20
    assert np.array_equal(np.sort(np.append(training, validation)), np.arange(length))


def test_a_tied_model_that_has_streamed_can_be_saved_and_pickled(wide, tmp_path):
    expected = wide.generate("the", 50, seed=0), wide.evaluate(TEXT[:200]), wide.get_params()
    wide.save(tmp_path / "model")
    for again in (gatework.load(tmp_path / "model"), pickle.loads(pickle.dumps(wide))):
        assert (again.generate("the", 50, seed=0), again.evaluate(TEXT[:200]), again.get_params()) == expected


def test_fitting_again_replaces_the_model():
    model = LanguageModel(hidden_size=8, epochs=1)
    for letter in "ab":
        assert model.fit(letter * 200).generate(length=3) == letter * 3
        assert model.suggest("")[0].text == letter


@pytest.mark.parametrize(
    "change", [{"hidden": 10**9}, {"layers": 10**9}, {"tokens": 5}, {"cell": "os.system"}]
)
def test_absurd_sizes_are_refused(change, tmp_path):
    file = ModelFile.read(SAVED)
    file.settings["shape"] |= change
    file.write(tmp_path / "model")
    with pytest.raises(InputError, match="damaged"):
        gatework.load(tmp_path / "model")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.generate(temperature=-1), "--temperature"),
        (lambda model: model.generate(temperature=math.nan), "--temperature"),
        (lambda model: model.generate(top_p=0), "--top-p"),
        (lambda model: model.generate(length=-1), "--length"),
        (lambda model: model.suggest("a", 0), "--top"),
        (lambda model: model.suggest(None), "must be a string"),
        (lambda model: model.evaluate(""), "empty"),
        (lambda model: model.evaluate("mistyped.txt"), "no file"),
        (lambda _: LanguageModel().fit("too short"), "needs 100"),
        (lambda _: LanguageModel(cell="lsmt").fit(TEXT), "--cell"),
        (lambda _: LanguageModel(epochs=0).fit(TEXT), "--epochs"),
        (lambda _: LanguageModel().suggest("a"), "not trained"),
    ],
)
def test_mistakes_are_named(model, mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(model)
