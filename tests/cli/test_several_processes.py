"""Two processes on loopback, against one."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import gatework
from gatework.cli import main
from gatework.tasks.model_file import ModelFile

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback device")
ENVIRONMENT = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}


def rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}


def start(folders, *arguments):
    """A process in each folder, as on two machines that share no disk. Checkpoints come at every step."""
    program = (
        "import gatework.tasks.training.loop as l, gatework.cli as c; l.CHECKPOINT_SECONDS = 0.05; c.main()"
    )
    command, shared = (
        [sys.executable, "-c", program, "train", *map(str, arguments), "--model", "model"],
        rendezvous(),
    )
    options = {"stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | shared | {"RANK": str(rank)}, **options)
        for rank, folder in enumerate(folders)
    ]


def finish(processes):
    with ThreadPoolExecutor() as pool:
        messages = list(pool.map(lambda process: process.communicate(timeout=1200)[1], processes))
    return [process.returncode for process in processes], messages


@pytest.fixture
def folders(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return [tmp_path / "a", tmp_path / "b"]


def write_data(task, path):
    random, steps = np.random.default_rng(0), np.arange(1500)
    wave = np.sin(steps / 5) + random.normal(0, 0.1, len(steps))
    words = random.choice(["red", "green", "blue", "one", "two"], (300, 4))
    lines = [" ".join(row) for row in words]
    if task == "text":
        path.write_text("\n".join(lines))
    else:
        tables = {
            "forecast": {"value": wave[:400]},
            "classify": {"text": lines, "label": (words == "red").any(1).astype(int)},
            "tag": {"value": wave, "label": np.where(np.sin(steps / 5) > 0, "up", "down")},
            "translate": {"source": lines, "target": [line.upper() for line in lines]},
        }
        pd.DataFrame(tables[task]).to_csv(path, index=False)
    return path


OPTIONS = {
    "forecast": ["--horizon", "4"],
    "classify": ["--epochs", "3", "--members", "1"],
    "tag": ["--epochs", "20"],
    "text": ["--epochs", "3", "--hidden-size", "32"],
    "translate": ["--epochs", "3", "--hidden-size", "32"],
}


@pytest.mark.parametrize("task", OPTIONS)
def test_two_processes_learn_as_one_does_and_only_the_first_writes(task, tmp_path, folders):
    data = write_data(task, tmp_path / "data.csv")
    processes = start(folders, task, data, *OPTIONS[task])
    with pytest.raises(SystemExit):
        main(["train", task, str(data), "--model", str(tmp_path / "alone"), *OPTIONS[task]])
    codes, messages = finish(processes)
    assert (codes, messages[1]) == ([0, 0], ""), messages
    assert [[path.name for path in folder.iterdir()] for folder in folders] == [["model"], []]
    together, alone = (gatework.load(path).history_ for path in (folders[0] / "model", tmp_path / "alone"))
    assert together.steps[1] == alone.steps[1]
    # The batches are the same, and only the dropout differs.
    assert together.training[1] == pytest.approx(alone.training[1], rel=0.25)
    if alone.validation[0] is not None:
        assert together.validation[0] == pytest.approx(alone.validation[0], rel=1e-4)
        assert min(together.validation) == pytest.approx(min(alone.validation), rel=0.25, abs=0.02)


def test_killing_one_stops_the_other_and_both_resume_to_the_same_time_limit(tmp_path, folders):
    arguments = ["text", write_data("text", tmp_path / "data.txt"), "--epochs", 1000, "--hidden-size", 16]
    processes, checkpoint = start(folders, *arguments), folders[0] / "model.checkpoint"
    while not checkpoint.exists():
        assert processes[0].poll() is None
        time.sleep(0.05)
    processes[1].kill()
    codes, messages = finish(processes)
    assert codes == [2, -signal.SIGKILL]
    assert "--resume" in messages[0]
    assert "Traceback" not in messages[0]
    (stage,) = ModelFile.read(checkpoint).settings["stages"].values()
    codes, messages = finish(start(folders, *arguments, "--resume", "--max-time", 1))
    assert (codes, "Resuming" in messages[0]) == ([0, 0], True)
    history = gatework.load(folders[0] / "model").history_
    assert history.ended_by == "time"
    assert history.steps[-1] > stage["position"]["step"] > 0


def test_torchrun_and_a_process_with_other_data(tmp_path, folders):
    write_data("text", folders[0] / "data.txt")
    (folders[1] / "data.txt").write_text("something else " * 50)
    codes, messages = finish(start(folders, "text", "data.txt"))
    assert codes == [2, 2]
    assert "other data or options" in messages[1]
    place = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={rendezvous()['MASTER_PORT']}"]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *place,
        *("-m", "--", "gatework", "train", "tag", write_data("tag", folders[0] / "data.csv")),
        *("--start", "100"),  # without the `--`, torchrun takes it for its own --start-method
    ]
    subprocess.run(
        [*command, "--model", "model", *OPTIONS["tag"]], cwd=folders[0], env=ENVIRONMENT, check=True
    )
    assert gatework.load(folders[0] / "model").class_counts_.sum() == 1400
