"""For each library, a function from (case, threads) to the call that is timed."""

import io
import os
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.kernels.case import GATES


def module_for(home, case, **options):
    if case.cell_modules:
        return getattr(home, f"{case.kind}Cell")(case.inputs, case.hidden, **options)
    options |= {"proj_size": case.projection} if case.projection else {}
    return getattr(home, case.kind)(
        case.inputs, case.hidden, case.layers, bidirectional=case.directions == 2, **options
    )


def _torch_call(case, module, threads, takes_lengths, traced=False):
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    torch.set_num_threads(threads)
    x, lengths = torch.randn(case.steps, case.batch, case.inputs), torch.from_numpy(case.lengths())
    if case.precision == "fp64" or case.narrowed_by == "weights":
        dtype = torch.float64 if case.precision == "fp64" else torch.bfloat16
        x, module = x.to(dtype), module.to(dtype)
    flags = torch.rand(case.steps, case.batch) < 0.05
    given = {"lengths": {"lengths": lengths}, "mask": {"mask": ~flags}, "reset": {"reset": flags}}.get(
        case.ragged, {}
    )
    if case.ragged == "packed":
        x = pack_padded_sequence(x, lengths, enforce_sorted=False)

    if case.has_state:
        shape = (case.layers * case.directions, case.batch, case.hidden)
        states = [torch.randn(shape, dtype=x.dtype) for _ in range(2)]
        state = tuple(states) if case.kind == "LSTM" else states[0]
        return torch.no_grad()(lambda: module(x, state))

    def forward():
        if case.cell_modules:
            state, outputs = None, []
            for row, resets in zip(x, flags, strict=True) if given else ((row, None) for row in x):
                if given and state is not None:
                    state = tuple(each * ~resets[:, None] for each in state)
                state = module(row, state)
                outputs.append(state[0] if case.kind == "LSTM" else state)
            return torch.stack(outputs)
        if given and not takes_lengths:
            return pad_packed_sequence(module(pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]
        output = module.trace(x).output if traced else module(x, **given)[0]
        return output.data if case.ragged == "packed" else output

    torch.set_float32_matmul_precision("medium" if case.narrowed_by == "medium" else "highest")
    if case.narrowed_by == "autocast":
        forward = torch.autocast("cpu")(forward)
    if case.mode != "train":
        return torch.no_grad()(forward)
    gradient, parameters = torch.randn_like(forward()), list(module.parameters())

    def train():
        for parameter in parameters:
            parameter.grad = None
        forward().backward(gradient)

    return train


def gatework(case, threads):
    import torch

    import gatework

    options = {"init": "torch"} | case.options
    traced = options.pop("trace", False)
    if options.pop("custom", False):

        @gatework.cell(gates=4)
        def lstm(step, h, c):
            i, f, g, o = step.gates
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            return o.sigmoid() * c.tanh(), c

        module = gatework.Recurrent(lstm, case.inputs, case.hidden, **options)
    else:
        module = module_for(gatework, case, **options)
    if case.mode == "infer" and case.precision in ("bf16", "int8") and not case.narrowed_by:
        module = gatework.accelerate(module, precision=case.precision)
    if case.mode in ("train", "infer"):
        return _torch_call(case, module, threads, takes_lengths=True, traced=traced)
    torch.set_num_threads(threads)
    stream, x = gatework.Stream(module, case.batch, case.precision), _input(case)
    first = x[0]
    return (lambda: stream.step(first)) if case.mode == "step" else (lambda: stream.run(x))


def torch(case, threads):
    from torch import ao, nn

    if not case.is_in_torch:
        return _loop_in_torch(case, threads)
    module = module_for(nn, case)
    if case.precision == "int8":
        module = ao.quantization.quantize_dynamic(nn.Sequential(module), {type(module)})[0]
    return _torch_call(case, module, threads, takes_lengths=False)


def _loop_in_torch(case, threads):
    """For a cell that torch lacks: Gatework's reference, a loop of torch's operations."""
    call = None

    def looped():
        nonlocal call
        os.environ["GATEWORK_BACKEND"] = "reference"
        call = call or gatework(case, threads)
        call()
        del os.environ["GATEWORK_BACKEND"]

    looped()
    return looped


def jax(case, threads):
    """A compiled scan, with the input projection outside it. Its threads are set by the process's cores."""
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    def lstm(weights, state, from_input):
        i, f, g, o = jnp.split(from_input + state[0] @ weights["hh"] + weights["b_hh"], 4, -1)
        c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
        h = sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    def gru(weights, state, from_input):
        (xr, xz, xn), (hr, hz, hn) = (
            jnp.split(v, 3, -1) for v in (from_input, state[0] @ weights["hh"] + weights["b_hh"])
        )
        z = sigmoid(xz + hz)
        h = (1 - z) * jnp.tanh(xn + sigmoid(xr + hr) * hn) + z * state[0]
        return (h,), h

    def forward(weights, x):
        step, states = (lstm, 2) if case.kind == "LSTM" else (gru, 1)
        start = (jnp.zeros((case.batch, case.hidden)),) * states
        return jax.lax.scan(lambda *args: step(weights, *args), start, x @ weights["ih"] + weights["b_ih"])[1]

    rows, random = GATES[case.kind] * case.hidden, np.random.default_rng(0)
    shapes = {"ih": (case.inputs, rows), "hh": (case.hidden, rows), "b_ih": rows, "b_hh": rows}
    weights = {
        name: jnp.asarray(random.uniform(-1, 1, shape) / case.hidden**0.5) for name, shape in shapes.items()
    }
    x, gradient = (
        jnp.asarray(_input(case)),
        jnp.asarray(random.normal(size=(case.steps, case.batch, case.hidden))),
    )
    if case.mode == "train":
        compiled = jax.jit(lambda weights, x, g: jax.vjp(lambda weights: forward(weights, x), weights)[1](g))
    else:
        compiled = jax.jit(lambda weights, x, g: forward(weights, x))
    return lambda: jax.block_until_ready(compiled(weights, x, gradient))


def _input(case):
    return np.random.default_rng(0).normal(size=(case.steps, case.batch, case.inputs)).astype(np.float32)


def as_onnx(layer, x, precision="fp32"):
    """torch's layer as an ONNX model with its state as input and output, and a feed for it."""
    import torch

    count = layer.num_layers * (1 + layer.bidirectional)
    states = [torch.zeros(count, x.shape[1], layer.hidden_size)] * (2 if layer.mode == "LSTM" else 1)
    names, file = ["x", "h", "c"][: 1 + len(states)], io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        arguments = (torch.from_numpy(x), tuple(states) if len(states) > 1 else states[0])
        torch.onnx.export(layer, arguments, file, input_names=names, dynamo=False)
    model = file.getvalue()
    if precision == "int8":
        from onnxruntime.quantization import quantize_dynamic

        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "exact").write_bytes(model)
            quantize_dynamic(Path(folder, "exact"), Path(folder, "int8"))
            model = Path(folder, "int8").read_bytes()
    return model, dict(zip(names, [x, *(state.numpy() for state in states)], strict=True))


def _onnx_case(case):
    from torch import nn

    return as_onnx(module_for(nn, case), _input(case), case.precision)


def onnxruntime(case, threads):
    import onnxruntime

    (model, feed), options = _onnx_case(case), onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, feed)


def openvino(case, threads):
    import openvino

    (model, feed), core = _onnx_case(case), openvino.Core()
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
    }
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)
