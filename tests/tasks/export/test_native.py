import platform
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec import structs

import gatework
from gatework.engine.cpu.native.files import Files
from gatework.tasks.tag.network import TagNetwork
from gatework.tasks.text.network import Shape, TextNetwork
from tests.support.native import macro, run_in_c, run_in_wasmtime, tool
from tests.support.tasks import GOLDEN
from tests.tasks.export.samples import WRITER, shaken
from tests.tasks.tag.samples import beats

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="the programs are linked for Linux")

SUGGEST = r"""
#include <stdio.h>
#include "words.h"
int main(void) {
    static char state[WORDS_STATE_SIZE];
    static float y[WORDS_OUTPUTS];
    int32_t text[] = {TEXT};
    int last = sizeof text / sizeof *text - 1;
    words_reset(state);
    words_run(state, text, NULL, last);
    words_run(state, text + last, y, 1);
    for (int n = 0; n < WORDS_OUTPUTS; n++) printf("%d %.8f\n", words_alphabet[n], y[n]);
}
"""


def test_the_command_gives_a_language_model_to_c(run):
    model = gatework.load(WRITER)
    prompt = f"{model.generate(length=150, seed=0)}🙂{model.alphabet_.characters[:3]}"
    assert run("export", WRITER, "--native", "--out", "words") == ""
    Path("main.c").write_text(SUGGEST.replace("TEXT", ",".join(str(ord(each)) for each in prompt)))
    subprocess.run([tool("cc"), "-Wall", "-Werror", "main.c", "words.o"], check=True)
    found = {
        chr(int(code)): share for code, share in np.loadtxt(subprocess.check_output("./a.out").splitlines())
    }
    assert found == pytest.approx(dict(model.suggest(prompt, len(found))), abs=1e-5)


def test_a_tied_language_model_in_int8_for_webassembly(tmp_path):
    model = gatework.load(WRITER)
    torch.manual_seed(0)
    model.network_ = shaken(TextNetwork(Shape("slstm", len(model.alphabet_), 20, 48, tied=True)), 0.2)
    written = gatework.export(model, tmp_path / "words", native=True, int8=True, target="wasm32")
    assert 0 < written.difference < 0.02
    text, size = model.alphabet_.characters[::-1], len(model.alphabet_.characters)
    found = run_in_wasmtime(Files.at(written.object), size, np.array([*map(ord, text)], np.int32))
    offers = dict(model.suggest(text, size))
    np.testing.assert_allclose(found[-size:], [offers[each] for each in text[::-1]], rtol=0.1)


@pytest.mark.parametrize("events", [True, False])
def test_a_tagger_labels_a_recording_with_gaps_as_predict_does(tmp_path, events):
    model = gatework.load(GOLDEN / "tag.gw")
    if not events:
        torch.manual_seed(0)
        shape = structs.replace(model.model_.network.shape, cell="mingru", frame=1, layers=1)
        network = shaken(TagNetwork(shape), 0.2)
        network.output.bias.data -= network(torch.zeros(1, 99, 1))[0][0, -1].detach()  # so that labels vary
        model.model_ = replace(model.model_, network=network, events=None)
        model.classes_ = np.array([f'*/ "é\\{n}??/\n' for n in range(len(model.classes_))])  # text, in C too
    files = Files.at(gatework.export(model, tmp_path / "beats", native=True).object)
    frame, delay = macro(files, "FRAME"), macro(files, "DELAY")
    signal = np.array(beats(1500, seed=3)[0], np.float32).reshape(-1, macro(files, "INPUTS"))
    signal[[0, 1, 700]] = np.nan
    held = np.pad(signal, ((0, delay + -(len(signal) + delay) % frame), (0, 0)), "edge")
    found = run_in_c(files, frame * macro(files, "OUTPUTS"), held.reshape(len(held) // frame, -1))
    labels = found.reshape(len(held), -1)[:, 0].astype(int)
    assert (labels[:delay] == -1).all()
    assert len(set(labels[delay:])) > 1
    assert model.classes_[labels[delay:][: len(signal)]].tolist() == [*model.predict(signal)]
