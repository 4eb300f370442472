"""`export_native`: a `Stream` as an object file and a C header."""

from collections.abc import Mapping

from gatework.base.overwriting import FilePath
from gatework.engine.cpu.native import targets
from gatework.engine.cpu.native.files import Files, Interface, header
from gatework.engine.cpu.native.layers import layer_stage
from gatework.engine.cpu.native.module import object_code
from gatework.engine.cpu.native.stage import Pipeline
from gatework.layers.stream import Stream


def export_native(
    stream: Stream,
    path: FilePath,
    target: str | None = None,
    *,
    isa: str | None = None,
    extras: Mapping[str, int] | None = None,
) -> Files:
    """Write a stream's layers, head and weights as machine code that needs no library. No compiler is used.

    The code has the stream's batch size and precision. Its state starts from zeros.

    Args:
        stream: what to export.
        path: such as "build/amp", for amp.o and amp.h with `amp_state_size`, `amp_reset` and `amp_run`.
        target: an LLVM triple for x86-64, 64-bit Arm or WebAssembly. By default, this machine.
        isa: the instruction set, such as "avx2" or "neon+dotprod". By default it is this machine's or, with
            a `target`, the one that all of its processors have.
        extras: the floats that a side input has for each row and step: H, the default, or 1.

    Returns:
        The paths of the `object` and of the `header`.
    """
    if not isinstance(stream, Stream):
        raise TypeError(
            f"expected a gatework.Stream(layer), got {type(stream).__name__}. "
            "A trained task takes gatework.export(model, path, native=True)"
        )
    files, layers, batch = Files.at(path), stream._runner.stack.layers, stream.batch
    chosen, first = targets.choose(target, isa, stream.precision), layers[0].setup
    if not isinstance(extras, Mapping | None):
        raise ValueError(
            f"extras must be a dict such as {{'dt': 1}}, of each side input's width; got {extras!r}"
        )
    widths = dict.fromkeys(first.program.extras, first.hidden) | dict(extras or {})
    if len(widths) > len(first.program.extras) or not set(widths.values()) <= {1, first.hidden}:
        raise ValueError(
            f"extras must give 1 or {first.hidden} for side inputs that the cell reads, "
            f"which are {[*first.program.extras]}; got {extras}"
        )
    stages = [layer_stage(chosen, layer, batch, [*widths.values()] * layer.has_state) for layer in layers]
    pipeline = Pipeline(files.name, chosen, stages, [batch * width for width in widths.values()])
    about = "Reads x, (steps, $BATCH, $INPUTS), and writes y, (steps, $BATCH, $OUTPUTS)."
    if widths:
        shapes = ", ".join(f"(steps, $BATCH, {width})" for width in widths.values())
        about += f" The side inputs that follow are, in order: {shapes}."
    macros = {"BATCH": batch, "INPUTS": first.inputs, "OUTPUTS": layers[-1].setup.width}
    text = header(
        pipeline, chosen.precision_for(stream.precision), Interface(about, macros, extras=[*widths])
    )
    files.write(object_code(pipeline), text)
    return files
