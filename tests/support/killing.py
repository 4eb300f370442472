"""Kill training and saving at random moments, and check that nothing is lost.

    python -m tests.support.killing FOLDER KILLS [TASK...]

Each run is a fork of this process, which has imported torch and compiled the kernels, so it starts at once.
"""

import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import gatework
from gatework.cli import main
from gatework.tasks.model_file import ModelFile
from gatework.tasks.training import loop
from tests.tasks.classify.samples import reviews
from tests.tasks.forecast.samples import weekly
from tests.tasks.tag.samples import switches

MODEL, CHECKPOINT = Path("model.gw"), Path("model.gw.checkpoint")
TEXTS, LABELS = reviews(60)
TASKS = {
    "forecast": ("--horizon 3", weekly(320).to_csv(index=False)),
    "classify": (
        "--epochs 4 --members 2",
        pd.DataFrame({"text": TEXTS, "label": LABELS}).to_csv(index=False),
    ),
    "tag": (
        "--epochs 30",
        pd.DataFrame(np.c_[switches(1500)], columns=["a", "b", "label"]).to_csv(index=False),
    ),
    "text": ("--epochs 3 --hidden-size 16", "\n".join(TEXTS)),
    "translate": ("--epochs 3 --hidden-size 16", "".join(f"{text}\t{text[::-1]}\n" for text in TEXTS)),
}


def train(task, seed=0):
    try:
        main(
            f"train {task} data --model {MODEL} --seed {seed} --device cpu --resume {TASKS[task][0]}".split()
        )
    except SystemExit as end:
        if end.code:
            raise


def in_child(work, seconds=0, timer=signal.ITIMER_PROF):
    """Whether `work` was killed before it ended. A timer's signal ends it as abruptly as SIGKILL does.

    By default it counts CPU time, so that on a busy machine the kills still fall all through the run.
    """
    if not (child := os.fork()):
        try:
            signal.setitimer(timer, seconds)
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGPROF, -signal.SIGALRM)
    return code != 0


def kill_repeatedly(task, kills, chance):
    Path("data").write_text(TASKS[task][1], "utf-8")
    train(task, seed=1)
    previous, seen = MODEL.read_bytes(), Counter()
    began = time.process_time()
    train(task)
    seconds, unbroken, model = time.process_time() - began, MODEL.read_bytes(), gatework.load(MODEL)
    model.save(MODEL)
    saved_again = MODEL.read_bytes()
    assert previous not in (unbroken, saved_again)

    def keep_saving():
        while True:
            model.save(MODEL)

    while seen["kills"] < kills:
        MODEL.write_bytes(previous)
        if chance.random() < 0.3:
            killed = in_child(keep_saving, chance.uniform(0, 0.05), signal.ITIMER_REAL)
        else:
            killed = in_child(lambda: train(task), chance.uniform(0, 1.2 * seconds))
        assert MODEL.read_bytes() in ((previous, unbroken, saved_again) if killed else (unbroken,))
        if CHECKPOINT.exists():
            assert ModelFile.read(CHECKPOINT).task == "checkpoint"
        drafts = len([*Path().glob("*.tmp")])
        assert drafts <= 2  # one for the model, and one for the checkpoint
        seen.update(kills=killed, finished=not killed, in_a_write=drafts > 0, resumable=CHECKPOINT.exists())
    in_child(lambda: train(task))
    assert MODEL.read_bytes() == unbroken
    assert sorted(os.listdir()) == ["data", MODEL.name]
    return dict(seen)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    torch.set_num_threads(1)  # a fork has only the thread that made it
    loop.CHECKPOINT_SECONDS = 0.005  # so that many kills fall within a write
    for name in sys.argv[3:] or TASKS:
        print(name, kill_repeatedly(name, int(sys.argv[2]), random.Random(0)), flush=True)
