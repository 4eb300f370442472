"""What bfloat16 and int8 cost in accuracy: on a long run, in real layers, and in a voice detector."""

import argparse
import copy
import logging
import warnings

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from scipy.io import wavfile

import gatework
from benchmarks.kernels.contenders import as_onnx, module_for
from benchmarks.kernels.models import NARROW_MODELS
from benchmarks.kernels.table import heading, row

PRECISIONS = ("fp32", "bf16", "int8")


def long_run():
    heading(
        "Error over 10,000 steps, I=128 and H=256",
        "Products",
        "RMS, first 1,000",
        "RMS, last 1,000",
        "Largest",
    )
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    layer, x = gatework.restore(gatework.LSTM(128, 256)), torch.randn(10_000, 1, 128).numpy()
    outputs = {precision: gatework.Stream(layer, precision=precision).run(x) for precision in PRECISIONS}
    model, feed = as_onnx(layer, x, "int8")
    outputs["onnxruntime's int8"] = onnxruntime.InferenceSession(model).run(None, feed)[0]
    with torch.no_grad():
        exact = layer.double()(torch.from_numpy(x).double())[0].numpy()
    for name, output in outputs.items():
        error = output - exact
        row(name, *(f"{_rms(part):.1e}" for part in (error[:1000], error[-1000:])), f"{abs(error).max():.1e}")


def layers():
    """Root mean square error over that of the output, with torch's initial weights and normal input."""
    heading("Error of the layers", "Model", "bfloat16", "int8", "`quantize_dynamic`")
    torch.manual_seed(0)
    for name, case in NARROW_MODELS.items():
        model = torch.nn.Sequential(module_for(torch.nn, case))
        x = torch.randn(case.steps, min(case.batch, 16), case.inputs)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            exact = copy.deepcopy(model).double()(x.double())[0].numpy()
            narrow = [gatework.accelerate(copy.deepcopy(model), precision=each) for each in PRECISIONS[1:]]
            narrow.append(torch.ao.quantization.quantize_dynamic(model, {type(model[0])}))
            row(name, *(f"{_rms(each(x)[0].numpy() - exact) / _rms(exact):.2%}" for each in narrow))


def voice_detector(weights_file, onnx_file, sound_file):
    """Silero VAD with its LSTM cell in a `Stream`, beside the whole model in onnxruntime."""
    rate, samples = wavfile.read(sound_file)
    if (rate, samples.dtype, samples.ndim) != (16_000, np.int16, 1):
        raise SystemExit(f"{sound_file} must be 16 kHz, 16-bit mono")
    # Each frame is 512 new samples after 64 old ones.
    frames = F.pad(torch.from_numpy(samples / np.float32(32768)), (64, 0)).unfold(0, 576, 512)
    session, state, expected = onnxruntime.InferenceSession(onnx_file), np.zeros((2, 1, 128), np.float32), []
    for frame in frames.numpy():
        speech, state = session.run(None, {"input": frame[None], "state": state, "sr": np.array(rate)})
        expected.append((speech.item(), state[0, 0]))
    speech, hidden = (np.array(column) for column in zip(*expected, strict=True))

    weights = load_file(weights_file)
    spectrum = F.conv1d(F.pad(frames[:, None], (0, 64), "reflect"), weights["stft_conv.weight"], stride=128)
    features = torch.hypot(*spectrum.chunk(2, 1))
    for number, stride in enumerate((1, 2, 2, 1), 1):
        features = F.conv1d(
            features, weights[f"conv{number}.weight"], weights[f"conv{number}.bias"], stride, 1
        ).relu()
    cell = gatework.LSTMCell(128, 128)
    cell.load_state_dict({name: weights[f"lstm_cell.{name}"] for name in cell.state_dict()})

    title = f"Silero VAD against onnxruntime: {len(frames):,} frames, {np.mean(speech > 0.5):.0%} speech"
    heading(title, "Products", "Hidden state, RMS", "Speech probability, RMS", "Largest", "Decisions changed")
    for precision in PRECISIONS:
        ours = gatework.Stream(cell, precision=precision).run(features[..., 0])
        found = F.conv1d(ours.relu()[..., None], weights["final_conv.weight"], weights["final_conv.bias"])
        found = found.sigmoid().flatten().numpy()
        errors = (_rms(ours.numpy() - hidden), _rms(found - speech), abs(found - speech).max())
        row(precision, *(f"{error:.1e}" for error in errors), np.sum((found > 0.5) != (speech > 0.5)))


def _rms(error):
    return np.sqrt(np.mean(error**2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.kernels.accuracy", description=__doc__)
    parser.add_argument(
        "--voice", nargs=3, metavar=("SAFETENSORS", "ONNX", "WAV"), help="Silero VAD, and speech"
    )
    files = parser.parse_args().voice
    long_run()
    layers()
    if files:
        voice_detector(*files)
