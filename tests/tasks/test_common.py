"""What every task in the registry must do."""

import copy
import json
import pickle
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch

import gatework
from gatework import InputError
from gatework.cli.tasks import module_of
from gatework.layers.sequence import SequenceLayer
from gatework.tasks.cells import LAYERS
from gatework.tasks.model_file import ModelFile
from gatework.tasks.registry import TASKS
from tests.support.interrupting import CtrlC
from tests.support.tasks import Recorder

CASES = [case for task in TASKS for case in import_module(f"tests.tasks.{task}.samples").CASES]


class Trained:
    """A case's model, its training file, a file that it has not seen, and where it is saved."""

    def __init__(self, case, folder):
        self.case, self.data, self.later = case, case.write(folder, 0), case.write(folder, 1)
        self.model, self.file = case.new().fit([self.data]), folder / "model.gw"
        self.model.save(self.file)
        self.answers = cache(lambda: answers(self.model, self.later))

    def load(self):
        model = gatework.load(self.file)
        model.progress = Recorder()
        return model


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case.name)
def trained(request, tmp_path_factory):
    return Trained(request.param, tmp_path_factory.mktemp("task"))


def answers(model, path):
    """What `gatework predict` writes."""
    result = module_of(model.task).predict(model, path)
    return result if isinstance(result, list) else result.to_csv(index=False).splitlines()


def scores(model, path):
    found = model.evaluate([path])
    return json.dumps(found if isinstance(found, dict) else found.to_dict(), allow_nan=False)


def assert_same_weights(first, second):
    torch.testing.assert_close(dict(first._record()[1]), dict(second._record()[1]), atol=0, rtol=0)


def test_a_saved_or_pickled_model_is_the_same(trained):
    model = trained.model
    for again in (trained.load(), pickle.loads(pickle.dumps(model))):
        assert answers(again, trained.later) == trained.answers()
        assert (again.get_params(), again.history_, again.held_out_) == (
            model.get_params(),
            model.history_,
            model.held_out_,
        )
    assert scores(trained.load(), trained.later) == scores(model, trained.later)


def test_the_commands_train_predict_and_evaluate(trained, run, capsys):
    task, model = TASKS[trained.case.task], trained.model
    options = [part for name, value in trained.case.options.items() for part in (f"--{name}", value)]
    options = [str(part).replace("_", "-") for part in options]
    with pytest.raises(SystemExit):
        gatework.cli.main(["train", task.under or task.name, str(trained.data), "--model", "m", *options])
    printed = capsys.readouterr()
    assert (printed.out, [path.name for path in Path().iterdir()]) == ("", ["m"])
    assert hasattr(module_of(task.name), "show_training") or str(model.held_out_) in printed.err
    assert model.held_out_.baseline_name
    for _ in range(2):  # a result may replace an earlier one
        assert run("predict", "m", trained.later, "--out", "out") == ""
    assert len(Path("out").read_text("utf-8").splitlines()) == len(trained.answers())
    assert json.loads(run("evaluate", "m", trained.later, "--json")) == json.loads(
        scores(model, trained.later)
    )
    assert run("evaluate", "m", trained.later).strip()


def test_an_untrained_model_says_so(trained, tmp_path):
    model = trained.case.new()
    for use in (
        answers,
        scores,
        gatework.inspect,
        gatework.export,
        lambda model, _: model.save(tmp_path / "m"),
    ):
        with pytest.raises(InputError, match="not trained"):
            use(model, trained.later)


def test_saving_never_replaces_the_training_data(trained):
    with pytest.raises(InputError, match="is an input"):
        trained.model.save(trained.data if trained.data.is_file() else next(trained.data.rglob("*.*")))


def test_a_damaged_file_is_refused(trained, tmp_path):
    whole = trained.file.read_bytes()
    header = 8 + int.from_bytes(whole[:8], "little")
    damaged = [whole[:size] for size in (0, 5, 100, len(whole) // 2, len(whole) - 1)]
    damaged += [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for at in range(header, len(whole), len(whole) // 7)
    ]
    damaged += [whole[:header] + bytes(len(whole) - header), whole.replace(b'seed\\": 0', b'seed\\": 1')]
    for content in damaged:
        (tmp_path / "m").write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            gatework.load(tmp_path / "m")


def test_absurd_sizes_are_refused_or_harmless(trained, tmp_path):
    """Whoever makes such a file can give it a checksum too. No size may be taken on trust."""
    file, refused = ModelFile.read(trained.file), 0

    def whole_numbers(value):
        for key, item in value.items():
            if isinstance(item, dict):
                yield from whole_numbers(item)
            elif type(item) is int:
                yield value, key

    learned = {
        key: value for key, value in file.settings.items() if key not in ("options", "history", "backtest")
    }
    for place, key in list(whole_numbers(learned)):
        place[key], sound = 10**12, place[key]
        ModelFile(file.task, file.settings | learned, file.tensors).write(tmp_path / "m")
        place[key] = sound
        try:
            assert isinstance(gatework.load(tmp_path / "m"), type(trained.model))
        except InputError:
            refused += 1
    assert refused >= 2


def test_a_resumed_run_equals_an_unbroken_one(trained, tmp_path):
    model, checkpoint = trained.case.new(), tmp_path / "checkpoint"
    with CtrlC(after=3) as model.progress, pytest.raises(KeyboardInterrupt):
        model.fit([trained.data], checkpoint=checkpoint)
    with pytest.raises(InputError, match="other data"):
        trained.case.new().fit([trained.later], checkpoint=checkpoint, resume=True)
    resumed = trained.case.new().fit([trained.data], checkpoint=checkpoint, resume=True)
    assert any("Resuming" in note for note in resumed.progress.notes)
    assert resumed.history_ == trained.model.history_
    assert_same_weights(resumed, trained.model)


@pytest.mark.parametrize("cell", LAYERS)
def test_each_cell_trains_and_says_when_time_ran_out(trained, cell, tmp_path):
    model = trained.case.new(cell=cell, max_time=1e-6).fit([trained.data])
    assert any("Time ran out" in warning for warning in model.progress.warnings)
    assert {type(each) for each in model.network_.modules() if isinstance(each, SequenceLayer)} == {
        LAYERS[cell]
    }
    model.save(tmp_path / "m")
    assert len(answers(gatework.load(tmp_path / "m"), trained.later)) == len(trained.answers())


def test_a_warm_start_goes_on_from_the_saved_weights(trained):
    model = trained.load()
    with pytest.raises(InputError, match="cell= cannot change"):
        copy.copy(model).set_params(cell="rnn").fit([trained.later], warm_start=True)
    model.set_params(seed=5).fit([trained.later], warm_start=True)
    assert model.history_.steps[-1] > 0
    layers = [
        [each for each in m.network_.modules() if isinstance(each, SequenceLayer)]
        for m in (model, trained.model)
    ]
    new, old = (
        torch.cat([weight.flatten() for each in some for weight in each.parameters()]) for some in layers
    )
    assert torch.corrcoef(torch.stack([new, old]))[0, 1] > 0.9  # another seed's weights would be unrelated
    assert model.history_.best_step == 0 or not torch.equal(new, old)
    assert len(answers(model, trained.later)) == len(trained.answers())


def test_the_default_dtype_does_not_matter(trained):
    torch.set_default_dtype(torch.float64)
    try:
        assert answers(trained.load(), trained.later) == trained.answers()
        assert str(gatework.inspect(trained.model, trained.later))
        model = trained.case.new(max_time=1e-6).fit([trained.data])
        assert {weight.dtype for weight in model.network_.parameters()} == {torch.float32}
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_training_data_is_recognised_under_another_name_and_rounded(trained, tmp_path):
    def warned(path):
        model = trained.load()
        model.evaluate([path])
        return any(re.search("was trained on (this|these)", warning) for warning in model.progress.warnings)

    path = trained.case.write(tmp_path, 0).rename(tmp_path / f"other{trained.case.suffix}")
    if path.suffix == ".csv":
        pd.read_csv(path).round(2).to_csv(path, index=False)
    assert warned(path)
    assert not warned(trained.later)


def test_an_awkward_table_reads_as_a_clean_one(trained, tmp_path):
    if trained.case.suffix != ".csv":
        return
    rows = pd.read_csv(trained.later).to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (path := tmp_path / "export.csv").write_text(f"Exported today\r\n\r\n{rows}\r\n", "utf-16", newline="")
    assert scores(trained.model, path) == scores(trained.model, trained.later)


def test_a_named_encoding_serves_training_and_later_files(trained, tmp_path):
    if not trained.data.is_file():
        return
    with pytest.raises(InputError, match="encoding"):
        trained.case.new(encoding="no such").fit([trained.data])
    (path := tmp_path / trained.later.name).write_text(trained.later.read_text("utf-8"), "utf-16-be")
    assert scores(trained.load().set_params(encoding="utf-16-be"), path) == scores(
        trained.model, trained.later
    )


def test_inspect(trained):
    assert "dead" in str(gatework.inspect(trained.model, trained.later)).lower()


def test_export_checks_itself(trained, tmp_path):
    graph = TASKS[trained.case.task].module("export").graph(trained.load())
    assert graph.inputs
    assert graph.outputs
    assert json.dumps(graph.description)
    if trained.case.convert:
        assert gatework.export(trained.file, tmp_path / "m.onnx").difference <= 1e-3


def test_no_shared_code_names_a_task():
    root = Path(gatework.__file__).parent
    names = "|".join(TASKS)
    pattern = re.compile(rf"""(task|command)\w* (==|!=|in|not in) [(\[{{]?["']({names})["']""")
    assert [str(path) for path in root.rglob("*.py") if pattern.search(path.read_text("utf-8"))] == []
