"""The tables of times beside peers, and of what each feature costs."""

from dataclasses import replace

from benchmarks.kernels.case import Case
from benchmarks.kernels.peak import peak
from benchmarks.kernels.table import duration, heading, row
from benchmarks.kernels.turns import Entry, arena, at_each_thread_count

SHAPES = [
    (100, 1, 32, 64),
    (96, 32, 8, 64),
    (1000, 16, 2, 32),
    (200, 64, 16, 128),
    (100, 32, 128, 256),
    (100, 64, 128, 512),
]
BETWEEN = [(100, 10, 20, 50), (60, 5, 100, 300)]  # shapes that fill no tile evenly
TORCH = ["torch", "torch, tuned malloc"]
RUNTIMES = ["onnxruntime", "openvino"]
COLUMNS = ("T, B, I, H", "Gatework", "Fastest peer", "Ratio", "Share of peak", "torch as installed")


def _jax(case):
    return [Entry("jax", case), Entry("jax, one core", case)]


def _compare(timer, label, case, peers):
    ours, *theirs = timer.race([Entry("gatework", case), *peers])
    best, fastest = min(zip(theirs, (peer.process for peer in peers), strict=True))
    installed = [seconds for seconds, peer in zip(theirs, peers, strict=True) if peer.process == "torch"]
    share = f"{case.operations / ours / peak(case.precision):.0%}"
    last = duration(min(installed)) if installed else ""
    row(label, case.shape, duration(ours), f"{duration(best)}, {fastest}", f"{best / ours:.2f}x", share, last)


def training():
    heading("Training", "Cell", *COLUMNS)
    with arena() as timer:
        for case in (Case(kind, *shape) for kind in ("LSTM", "GRU") for shape in SHAPES + BETWEEN):
            _compare(timer, case.kind, case, at_each_thread_count(TORCH, case) + _jax(case))


def cases():
    heading("Training: other cases", "LSTM with", *COLUMNS)
    resets, large = Case("LSTM", 128, 8, 64, 128, ragged="reset"), Case("LSTM", *SHAPES[-1])
    narrow, medium, half = (
        replace(large, precision="bf16", narrowed_by=way) for way in ("autocast", "medium", "weights")
    )
    with arena() as timer:
        for label, case, theirs in [
            (
                "packed input, two directions",
                Case("LSTM", 120, 64, 128, 128, directions=2, ragged="packed"),
                None,
            ),
            ("`proj_size=64`", Case("LSTM", 100, 32, 32, 128, projection=64), None),
            ("resets, against a loop of cells", resets, replace(resets, cell_modules=True)),
            ("bfloat16, against float32", narrow, large),
            ("bfloat16, against torch's autocast", narrow, None),
            ('matmul precision "medium" on both sides', medium, None),
            ("bfloat16 weights on both sides", half, None),
            ("float64", Case("LSTM", *SHAPES[1], precision="fp64"), None),
            ("float64", Case("LSTM", *SHAPES[4], precision="fp64"), None),
        ]:
            _compare(timer, label, case, at_each_thread_count(TORCH, theirs or case))


def features():
    shapes = [(96, 32, 8, 64), (128, 8, 64, 128), (200, 64, 16, 128), (100, 32, 128, 256)]
    heading("Cost of each feature in training", "Feature", *(", ".join(map(str, shape)) for shape in shapes))
    changes = {f"`{name}`": {"ragged": name} for name in ("lengths", "mask", "reset")}
    changes |= {f"`{name}`": {"options": {name: 0.2}} for name in ("recurrent_dropout", "zoneout")}
    changes |= {
        f"`{name}`": {"options": {name: True}} for name in ("peephole", "layer_norm", "trace", "recompute")
    }
    changes["the same LSTM as a user's cell"] = {"options": {"custom": True}}
    with arena() as timer:
        for label, change in changes.items():
            plain = [Case("LSTM", *shape) for shape in shapes]
            pairs = [
                timer.race([Entry("gatework", c) for c in (case, replace(case, **change))], 5, 0.04)
                for case in plain
            ]
            row(label, *(f"{changed / base:.2f}" for base, changed in pairs))


def inference():
    heading("Inference", "Cell and call", *COLUMNS)
    calls = [
        ("step", (1, 1, 32, 64)),
        ("step", (1, 1, 128, 128)),
        ("block", (64, 1, 1, 32)),
        ("block", SHAPES[0]),
    ]
    calls += [("infer", shape) for shape in SHAPES[:-1] + BETWEEN]
    names = {"step": "`Stream.step`", "block": "`Stream.run`", "infer": "layer"}
    with arena() as timer:
        for case in (Case(kind, *shape, mode) for kind in ("LSTM", "GRU") for mode, shape in calls):
            peers = at_each_thread_count(TORCH + RUNTIMES, case) + _jax(case)
            _compare(timer, f"{case.kind}, {names[case.mode]}", case, peers)
        exact = Case("LSTM", *SHAPES[4], "block")
        int8, bf16 = replace(exact, precision="int8"), replace(exact, precision="bf16")
        _compare(timer, "LSTM, `Stream.run`, int8", int8, at_each_thread_count(["onnxruntime"], int8))
        _compare(
            timer, "LSTM, `Stream.run`, bfloat16 against float32", bf16, at_each_thread_count(RUNTIMES, exact)
        )
