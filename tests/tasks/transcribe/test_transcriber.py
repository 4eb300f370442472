import itertools
import shutil
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.special import log_softmax

import gatework
from gatework import InputError
from gatework.data.media.clips import ClipOptions, read_clips
from gatework.tasks.transcribe import scores
from gatework.tasks.transcribe.decoding import beam_search, best_path
from gatework.tasks.transcribe.pictures import log_probabilities
from gatework.tasks.transcribe.priors import NgramPrior, RecurrentPrior, count_ngrams
from tests.support.tasks import Recorder
from tests.tasks.transcribe.samples import picture, sound, texts, write_lines, write_sounds

TRIED = ["a", "cb", "bba", "cac"]


def trained(make):
    model = gatework.Transcriber(hidden_size=24, layers=1, epochs=90)
    model.progress = Recorder()
    return model.fit([*map(make, texts(0, 40))], texts(0, 40))


@pytest.fixture(scope="module")
def listener():
    return trained(sound)


@pytest.fixture(scope="module")
def reader():
    return trained(picture)


@pytest.mark.parametrize(
    ("rate", "channels", "suffix"), [(8000, 1, "wav"), (44100, 2, "flac"), (22050, 5, "wav")]
)
def test_any_rate_channels_and_loudness(listener, tmp_path, rate, channels, suffix):
    for text in TRIED:
        samples = 0.2 + 0.1 * sound(text, rate)[0]
        soundfile.write(tmp_path / f"{text}.{suffix}", np.repeat(samples[:, None], channels, 1), rate)
    assert listener.predict(tmp_path) == sorted(TRIED)
    assert listener.predict([(np.stack([sound("cb", rate)[0]] * 2), rate)]) == ["cb"]


def transparent(image):
    return Image.merge("LA", [Image.new("L", image.size), image.point(lambda value: 255 - value)])


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.point(lambda value: 255 - value),
        lambda image: image.resize((5 * image.width, 5 * image.height)).convert("RGB"),
        lambda image: image.point(lambda value: 120 + value // 4).convert("P"),
        lambda image: Image.fromarray(
            np.pad(image, ((90, 3), (40, 200)), constant_values=255).astype("uint16") * 257
        ),
        lambda image: image.convert("1"),
        transparent,
    ],
)
def test_any_size_polarity_and_mode(reader, tmp_path, change):
    for text in TRIED:
        change(Image.fromarray(picture(text))).save(tmp_path / f"{text}.png")
    assert reader.predict(tmp_path) == sorted(TRIED)


def test_a_result_does_not_depend_on_its_batch(reader):
    pictures = [*map(gatework.tasks.transcribe.features.of_line, map(picture, ["a", "abcabc"]))]
    together, alone = (
        log_probabilities(reader.network_, pictures),
        log_probabilities(reader.network_, pictures[:1]),
    )
    np.testing.assert_allclose(together[0], alone[0], atol=1e-4)


def test_silence_and_blank_paper_give_finite_pictures(listener, reader):
    found = [*listener.pictures([(np.zeros(3), 8000)]), *reader.pictures([np.ones((1, 1)), np.eye(2)])]
    assert all(np.isfinite(each).all() for each in found)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.integers(1, 5))
def test_a_wide_beam_finds_the_likeliest_transcript(seed, steps):
    found, totals = log_softmax(np.random.default_rng(seed).normal(size=(steps, 3)), 1), Counter()
    for path in itertools.product(range(3), repeat=steps):
        totals[best_path(np.eye(3)[[*path]], "xy")] += np.exp(found[range(steps), path].sum())
    assert beam_search(found, "xy", 64) == totals.most_common(1)[0][0]


def test_a_language_model_settles_what_the_signal_leaves_open(listener, tmp_path):
    language = gatework.LanguageModel(hidden_size=16, epochs=8)
    language.progress = Recorder()
    language.fit("abc\n" * 1000)
    unsure = np.log([[0.01, 0.97, 0.01, 0.01], [0.01, 0.01, 0.44, 0.54], [0.97, 0.01, 0.01, 0.01]])
    assert beam_search(unsure, "abc", 8) == "ac"
    assert beam_search(unsure, "abc", 8, RecurrentPrior(language, "abc", 0.4)) == "ab"
    assert beam_search(unsure, "abc", 8, NgramPrior(count_ngrams(["abc"] * 3, "abc"), 4, 0.25)) == "ab"
    language.save(tmp_path / "m")
    assert listener.predict([sound("abc")], language_model=tmp_path / "m") == ["abc"]
    with pytest.raises(InputError, match="train text"):
        listener.predict([sound("abc")], language_model=listener)


def test_no_ngram_of_a_single_transcript_is_kept():
    table = count_ngrams(["ab", "ab", "abca", "cccccc"], "abc")
    assert {tuple(row[-2:]) for row in table.tolist()} == {(-1, 1), (-1, 2), (0, 1), (1, 2)}


def test_error_rates():
    found = scores.score(["the cat", "a"], ["the bat sat", "a"])
    assert (found["cer"], found["wer"], found["accuracy"]) == (5 / 12, 2 / 4, 0.5)


def pairs(data, **options):
    clips = read_clips(data, None, ClipOptions(**options), True)
    return [(clip.name.rpartition("/")[2], clip.transcript) for clip in clips.items], clips.notes


@pytest.mark.parametrize(
    "content",
    [
        "path,text\nclips/0.wav,007\nclips/1.wav,two words\n",
        "clips/0.wav\t007\nclips/1.wav\ttwo words\n",
        "Takes of Monday\n\nSpeaker;File;Sentence\nann;0.wav;007\n\nbob;1.wav; two  words \n",
        "Wort,Datei\n007,clips\\0.wav\ntwo words,clips\\1.wav\n",
    ],
)
def test_tables_of_paths(tmp_path, content):
    (folder := tmp_path / "data" / "clips").mkdir(parents=True)
    for number in range(2):
        soundfile.write(folder / f"{number}.wav", *sound("a"))
    (folder.parent / "list.csv").write_text(content)
    archive = shutil.make_archive(tmp_path / "all", "zip", folder.parent)
    for source in (folder.parent / "list.csv", folder.parent, archive):
        assert [pair for pair in pairs(source)[0] if pair[1]] == [("0.wav", "007"), ("1.wav", "two words")]


def test_partners_are_found_by_name(tmp_path):
    for name in ("a.1", "a.2", "b.bin"):
        soundfile.write(tmp_path / f"{name}.wav", *sound("a"))
    for name in ("a.1", "a.2", "b", "b.gt"):
        (tmp_path / f"{name}.txt").write_text(name)
    assert pairs(tmp_path)[0] == [("a.1.wav", "a.1"), ("a.2.wav", "a.2"), ("b.bin.wav", "b.gt")]
    (tmp_path / "a.2.txt").unlink()
    with pytest.raises(InputError, match=r"no transcript for .*a\.2\.wav"):
        pairs(tmp_path)


def test_a_few_missing_partners_are_named_and_left_out(tmp_path):
    write_lines(0, tmp_path)
    (tmp_path / "7.gt.txt").unlink()
    found, notes = pairs(tmp_path)
    assert len(found) == 23
    assert [note.level for note in notes if "7.bin.png" in note.text] == ["warning"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("3.wav", b"RIFF and nothing else", r"Cannot read the sound .*3\.wav"),
        ("3.txt", b"abc" * 40, r"transcript of .*3\.wav has 120 characters"),
        ("3.png", b"no image", r"Cannot read the image .*3\.png"),
    ],
)
def test_bad_files_are_named(run, tmp_path, name, content, message):
    (folder := tmp_path / "clips").mkdir()
    write_sounds(0, folder, 6)
    (folder / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        gatework.Transcriber().fit(folder)
    assert name.partition(".")[0] in run("train", "transcribe", folder, "--model", "m", status=2)


def test_wrong_inputs_to_a_trained_model(listener, tmp_path):
    for data, message in (
        ([picture("a")], "Item 1 is no sound"),
        ([sound("a")[0]], "pair"),
        ([(np.zeros(601 * 8000, np.int8), 8000)], "limit of 600 seconds"),
        ([(np.full(99, np.nan), 8000)], "not finite"),
        (pd.DataFrame({"path": [str(tmp_path / "gone.wav")]}), "no such file"),
    ):
        with pytest.raises(InputError, match=message):
            listener.predict(data)
    listener.predict([sound("a", 4000)])
    assert "rate is lower" in listener.progress.warnings[-1]


def test_a_row_without_a_path_keeps_its_place(listener, tmp_path):
    soundfile.write(tmp_path / "x.wav", *sound("cb"))
    (tmp_path / "list.csv").write_text("id,path\n1,\n2,x.wav\n")
    assert listener.predict(tmp_path / "list.csv") == ["", "cb"]


@pytest.mark.parametrize("header", ["", "id|text\n"])
def test_a_table_may_leave_out_extensions_and_lie_in_an_archive(tmp_path, header):
    (tmp_path / "set/wavs").mkdir(parents=True)
    for text in TRIED:
        soundfile.write(tmp_path / f"set/wavs/take-{text}.wav", *sound(text))
    (tmp_path / "set/metadata.csv").write_text(header + "".join(f"take-{text}|{text}\n" for text in TRIED))
    shutil.make_archive(str(tmp_path / "set"), "zip", tmp_path, "set")
    for path in ("set", "set/metadata.csv", "set.zip", "set.zip/set/metadata.csv"):
        clips = read_clips(tmp_path / path, None, ClipOptions(), True).items
        assert [(clip.source.path.stem, clip.transcript) for clip in clips] == [
            (f"take-{text}", text) for text in TRIED
        ]
