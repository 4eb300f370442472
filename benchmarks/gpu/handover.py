"""Times the Triton kernels beside cuDNN over a grid of sizes, from which the rule for handing over is drawn.

    PYTHONPATH=src python -m benchmarks.gpu.handover

A cell is cuDNN's time over the kernels'. Where the default is cuDNN, it also gives, in brackets, torch's own
layer's time over that of Gatework's.
"""

import warnings

import torch

import gatework
from benchmarks.gpu.timing import Case, Training, compile_all, forced, seconds
from benchmarks.kernels.table import heading, row

STEPS = 1, 4, 16, 64, 256
HIDDEN = {
    ("LSTM", "float32"): (32, 64, 128, 256, 512, 1024, 1536),
    ("LSTM", "float16"): (32, 64, 128, 256, 768, 1024),
    ("LSTM", "bfloat16"): (128, 1024, 2048),
    ("LSTM", "autocast"): (64, 256),
    ("GRU", "float32"): (64, 128, 256, 1024),
    ("RNN", "float32"): (64, 256, 1024),
}
CASES = [
    Case((1, batch, min(hidden, 256), hidden), dtype, kind)
    for (kind, dtype), sizes in HIDDEN.items()
    for hidden in sizes
    for batch in (1, 32, 512, 4096)
    if batch * hidden <= 1 << 20 and (hidden <= 1024 or batch <= 32)
]


def timed(call, steps):
    call()
    return seconds(call, 15 if steps < 16 else 3)[0]


def ratios(case, steps):
    """In training, and in inference."""
    case = case._replace(sizes=(steps, *case.sizes[1:]))
    ours, theirs = Training(case, gatework, "cuda"), Training(case, torch.nn, "cuda")
    for own, other in [(ours, theirs), (ours.infer, theirs.infer)]:
        with forced():
            kernels = timed(own, steps)
        cudnn = timed(other, steps)
        with torch.set_grad_enabled(own is ours), torch.autocast("cuda", enabled=case.dtype == "autocast"):
            is_fused = gatework.explain(ours.layer, ours.x).startswith("Triton")
        yield f"{cudnn / kernels:.2f}" + ("" if is_fused else f" ({cudnn / timed(own, steps):.2f})")


def main():
    warnings.filterwarnings("ignore", "RNN module weights")  # torch does not flatten those in bfloat16
    compile_all(CASES, infers=True)
    columns = [f"{mode}, T={steps}" for mode in ("Training", "Inference") for steps in STEPS]
    heading(f"On {torch.cuda.get_device_name()}", "Layer", "dtype", "B, I, H", *columns)
    for case in CASES:
        try:
            training, inference = zip(*(ratios(case, steps) for steps in STEPS), strict=True)
        except RuntimeError as error:
            training, inference = str(error).splitlines()[:1], ()
        row(case.kind, case.dtype, ", ".join(map(str, case.sizes[1:])), *training, *inference)


if __name__ == "__main__":
    main()
