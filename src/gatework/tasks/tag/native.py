"""A tagger as native code: raw frames in, and as many labels out, for the steps `DELAY` earlier."""

from functools import partial
from math import inf

import numpy as np

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import routine
from gatework.engine.cpu.codegen.ir import F32, I32, Pointer, Value, Variable, loop, select, when
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import rows
from gatework.engine.cpu.native.blocks import Ring, delays_stage, softmax_stage
from gatework.engine.cpu.native.files import Interface
from gatework.engine.cpu.native.layers import layer_stage
from gatework.engine.cpu.native.stage import Stage
from gatework.layers.freezing import frozen_layers
from gatework.tasks.export.graph import largest_gap
from gatework.tasks.export.native import NativeModel, Run, linear_stage
from gatework.tasks.export.signals import signal_like
from gatework.tasks.labelling.scaling import CLIP
from gatework.tasks.tag.export import labels_gap
from gatework.tasks.tag.model import PEAK_THRESHOLD, Model
from gatework.tasks.tag.network import DELAY, TAPS, WINDOW
from gatework.tasks.tag.tagger import Tagger
from gatework.tasks.tag.timing import Events

_ABOUT = (
    "`steps` counts frames of $FRAME samples. Reads x, (steps * $FRAME, $INPUTS): the raw channels below, "
    "with NaN for a gap. Writes y, (steps * $FRAME, $OUTPUTS), about the sample $DELAY earlier: its class, "
    "which is -1 before the first sample; the confidence in that; and the probability of each class below. "
    "To label a recording's end, repeat its last sample $DELAY times."
)


def build(model: Tagger, target: Target, precision: str) -> NativeModel:
    source, network, classes = model.model_, model.model_.network, [*map(str, model.classes_)]
    scaling, frame, channels = source.scaling, network.shape.frame, len(source.scaling.mean)
    moments = np.array([scaling.mean, scaling.std, scaling.diff_std], "<f4").tobytes()
    window, margin = WINDOW * frame * 2 * channels, source.events.margin if source.events else 0
    remembered = 1 + Ring.floats(2 * margin + 1, len(classes)) + Ring.floats(2 * margin + 1, 1)
    convolution = network.convolution.weight.transpose(1, 2).flatten(1)
    stages = [
        Stage(target, _window, (frame, channels), frame * channels, window, moments, bytes(4 * (1 + window))),
        # Differences can be far larger than values, so one int8 scale would not suit both.
        linear_stage(target, convolution, network.convolution.bias, "fp32", relu=True),
        *(layer_stage(target, layer, 1) for layer in frozen_layers(network.recurrent, precision)),
        delays_stage(target, network.shape.hidden, [DELAY - tap for tap in TAPS]),
        linear_stage(target, network.mixer.weight, network.mixer.bias, precision, relu=True),
        linear_stage(target, network.output.weight, network.output.bias, precision),
        softmax_stage(target, len(classes), frame),
        Stage(
            target,
            _label,
            (frame, len(classes), source.events),
            frame * len(classes),
            frame * (2 + len(classes)),
            (source.events.pulse if source.events else np.ones(1)).astype("<f4").tobytes(),
            bytes(4 * remembered),
        ),
    ]
    macros = {"FRAME": frame, "INPUTS": channels, "CLASSES": len(classes), "OUTPUTS": 2 + len(classes)}
    macros |= {"DELAY": network.lag + margin} | (
        {"BACKGROUND": source.events.background} if source.events else {}
    )
    tables = {"classes": classes, "channels": [*map(str, model.schema_.channels or range(channels))]}
    return NativeModel(
        stages, Interface(_ABOUT, macros, tables=tables), partial(_difference, source, macros["DELAY"])
    )


@routine
def _window(
    frame: int, channels: int, /, constants: Pointer, state: Pointer, scratch: Pointer, x: Pointer,
    y: Pointer, steps: Value, call: Pointer,
) -> None:  # fmt: skip
    """What the convolution reads: the last frames, as (samples, scaled values and then their differences)."""
    started, window, earlier = state.to(I32), rows.Rows(state + 1, 2 * channels), (WINDOW - 1) * frame
    mean, std, diff_std = (constants + index * channels for index in range(3))
    with loop(0, steps) as step:
        rows.put(window.start, window.row(frame), earlier * window.stride)
        with loop(0, frame) as sample:
            now, before = window.row(earlier + sample), window.row(earlier + sample - 1)
            with loop(0, channels) as channel:
                raw = x[(step * frame + sample) * channels + channel]
                scaled = ir.at_least(ir.at_most((raw - mean[channel]) / std[channel], CLIP), -CLIP)
                now[channel] = select((raw > -inf) & (raw < inf), scaled, before[channel])
                with when(started[0] == 0), loop(0, earlier) as row:  # as if it had always been there
                    window.row(row)[channel] = now[channel]
                now[channels + channel] = (now[channel] - before[channel]) / diff_std[channel]
            started[0] = 1
        rows.put(y + step * (WINDOW * frame * window.stride), window.start, WINDOW * frame * window.stride)


@routine
def _label(
    frame: int, classes: int, events: Events | None, /, pulse: Pointer, state: Pointer, scratch: Pointer,
    x: Pointer, y: Pointer, steps: Value, call: Pointer,
) -> None:  # fmt: skip
    """The likeliest class, or the peaks that `model.peaks` finds, a sample at a time."""
    lag, margin, seen = DELAY * frame, events.margin if events else 0, state.to(I32)
    recent = Ring(state + 1, 2 * margin + 1, classes)
    strengths, reach = Ring(recent.end, 2 * margin + 1, 1), events.reach if events else 0

    def votes(delay: int) -> tuple[Value, Value, Value]:
        """Under a pulse so long ago: the class with the most, how many it has, and their total."""
        best, most, total = Variable(0), Variable(ir.constant(-1, F32)), Variable(ir.constant(0, F32))
        with loop(0, classes) as label, when(label != (events.background if events else -1)):
            own = Variable(ir.constant(0, F32))
            with loop(0, 2 * reach + 1) as offset:
                own.add(pulse[offset] * recent.back(offset + (delay - reach))[label])
            best.set(select(own.get() > most.get(), label, best.get()))
            most.set(ir.at_least(own.get(), most.get()))
            total.add(own.get())
        return best.get(), most.get(), total.get()

    def judge(result: Pointer) -> None:
        label, most, total = votes(margin)
        result[0], result[1] = label.cast("sitofp", F32), most / total

    with loop(0, steps * frame) as sample:
        newest, result = recent.advance(), y + sample * (2 + classes)
        with loop(0, classes) as label:
            newest[label] = select(seen[0] < lag, 0.0, x[sample * classes + label])
            result[2 + label] = recent.back(margin)[label]
        if events:
            strengths.advance()[0] = votes(reach)[2] / float(events.pulse @ events.pulse)
            strength = strengths.back(events.apart + 1)[0]
            highest = Variable(ir.constant(PEAK_THRESHOLD, F32))
            with loop(1, 2 * events.apart + 2) as delay:
                highest.set(ir.at_least(strengths.back(delay)[0], highest.get()))
            rises = strength > (strengths.back(events.apart + 2)[0] if events.apart else 0.0)
            result[0], result[1] = events.background, 1.0 - ir.at_most(strength, 1.0)
            with when((strength >= highest.get()) & rises):
                judge(result)
                result[1] = result[1] * ir.at_most(strength, 1.0)
        else:
            judge(result)
        with when(seen[0] < lag + margin):
            result[0], result[1], seen[0] = -1, 0, seen[0] + 1


def _difference(source: Model, delay: int, run: Run, random: np.random.Generator) -> float:
    frame = source.network.shape.frame
    signal = signal_like(source.scaling, 500 * frame, random).astype(np.float32)
    found = run(np.split(signal.reshape(500, -1), [1, 4, 100])).reshape(len(signal), -1)
    if (found[:delay, 0] != -1).any():
        return inf
    labels, confidence, probabilities = found[delay:, 0].astype(int), found[delay:, 1], found[delay:, 2:]
    expected = np.concatenate([*source.probabilities([signal])])[: len(labels)]
    unsure = delay - source.network.lag  # the steps at the end whose peaks depend on later ones
    gap = labels_gap(labels[: len(labels) - unsure], confidence, [probabilities], source.events)
    return max(gap, largest_gap(probabilities, expected))
