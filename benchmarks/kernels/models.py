"""The recurrent layers of published models, at the sizes at which they are used."""

from dataclasses import replace

from benchmarks.kernels.case import Case
from benchmarks.kernels.peak import bandwidth, peak
from benchmarks.kernels.speed import RUNTIMES, TORCH
from benchmarks.kernels.table import duration, heading, row
from benchmarks.kernels.turns import Entry, arena, at_each_thread_count

MODELS = {
    "DeepFilterNet (GRU)": Case("GRU", 1, 1, 256, 256, "infer", layers=2, has_state=True),
    "RNN-T predictor": Case("LSTM", 1, 1, 640, 640, "infer", has_state=True),
    "RNN-T predictor, beam": Case("LSTM", 1, 16, 640, 640, "infer", has_state=True),
    "Demucs denoiser": Case("LSTM", 100, 1, 768, 768, "infer", layers=2),
    "EnCodec": Case("LSTM", 150, 1, 512, 512, "infer", layers=2),
    "Kokoro": Case("LSTM", 100, 1, 640, 256, "infer", directions=2),
    "EasyOCR": Case("LSTM", 64, 1, 256, 256, "infer", directions=2),
    "pyannote": Case("LSTM", 589, 1, 60, 128, "infer", layers=2, directions=2),
    "DPRNN": Case("LSTM", 100, 82, 128, 128, "infer", directions=2),
    "neuralhydrology": Case("LSTM", 365, 256, 32, 128, "infer"),
    "rsl_rl": Case("LSTM", 24, 1024, 48, 256, "infer"),
    "AWD-LSTM": Case("LSTM", 70, 16, 400, 1152, "infer"),
    "Neural Amp Modeler": Case("LSTM", 8192, 8, 1, 18, "infer", layers=3),
}
NARROW_MODELS = {name: case for name, case in MODELS.items() if case.hidden >= 128}


def _layers(case):
    return f"{case.layers}, both ways" if case.directions == 2 else case.layers


def least_seconds(case):
    """The time of the products alone at the machine's limits, and which limit bounds the recurrent one.

    Each step reads a recurrent matrix, and takes the longer of that and its arithmetic. The other
    products span many steps, so they are bound by arithmetic unless there is just one step.
    """
    recurrent, inputs = case.weight_bytes(recurrent=True), case.weight_bytes(recurrent=False)
    everything, rate = sum(recurrent) + sum(inputs), peak(case.precision)
    arithmetic = case.operations / rate
    if case.steps == 1:
        in_steps, reading = arithmetic, everything / bandwidth(everything)
    else:
        passes = 2 if case.mode == "train" else 1
        forward = replace(case, mode="infer").operations / rate
        in_steps = passes * forward * sum(recurrent) / everything
        # The cores may share one matrix, or take a direction each.
        speed = max(bandwidth(recurrent[0]), bandwidth(recurrent[0] * case.directions))
        reading = (passes * case.steps - case.starts_from_zeros) * sum(recurrent) / speed
    return arithmetic - in_steps + max(in_steps, reading), "cache" if reading > in_steps else "arithmetic"


def _race(timer, case, *peers):
    """Gatework's time, and the best time of each list of entries."""
    ours, *theirs = timer.race([Entry("gatework", case), *(entry for group in peers for entry in group)])
    times = iter(theirs)
    return ours, *(min([next(times) for _ in group]) for group in peers)


def _table(title, cases, peers):
    heading(title, "Model", "T, B, I, H", "Layers", "Gatework", *peers, "Share of limit")
    with arena() as timer:
        for name, case in cases.items():
            ours, *theirs = _race(timer, case, *(at_each_thread_count(each, case) for each in peers.values()))
            least, limit = least_seconds(case)
            share = f"{least / ours:.0%} ({limit})"
            row(
                name,
                case.shape,
                _layers(case),
                duration(ours),
                *(f"{t / ours:.2f}x" for t in theirs),
                share,
            )


def inference():
    _table(
        "Real models: inference",
        MODELS,
        {"torch": TORCH, "onnxruntime": RUNTIMES[:1], "OpenVINO": RUNTIMES[1:]},
    )
    sizes = [1 << power for power in range(19, 25)]
    print(f"\nBandwidth: {', '.join(f'{bandwidth(s) / 1e9:.0f} GB/s at {s / 2**20:g} MiB' for s in sizes)}.")


def training():
    cases = {name: replace(case, mode="train") for name, case in MODELS.items() if case.steps > 1}
    _table("Real models: training", cases, {"torch": TORCH})


def narrow():
    columns = [
        "bfloat16",
        "Against torch's float32",
        "int8",
        "Against torch's float32",
        "Against `quantize_dynamic`",
    ]
    heading("Real models: bfloat16 and int8", "Model", *columns)
    with arena() as timer:
        for name, case in NARROW_MODELS.items():
            bf16, int8 = replace(case, precision="bf16"), replace(case, precision="int8")
            half, exact = _race(timer, bf16, at_each_thread_count(TORCH[1:], case))
            quarter, quantized = _race(timer, int8, at_each_thread_count(TORCH[1:], int8))
            ratios = [f"{ratio:.2f}x" for ratio in (exact / half, exact / quarter, quantized / quarter)]
            row(name, duration(half), ratios[0], duration(quarter), *ratios[1:])
