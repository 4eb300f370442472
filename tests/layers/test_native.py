import platform
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import gatework
from gatework.engine.cpu.codegen.target import host, runnable
from tests.cells.test_operations import EXPRESSIONS
from tests.cells.test_structure import two_phases
from tests.support.native import run_in_c, run_in_qemu, run_in_wasmtime, tool
from tests.support.parity import assert_close, randomized

X86, ARM = "x86_64-linux-gnu", "aarch64-linux-gnu"
pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="the programs are linked for Linux")


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f")


def assert_needs_nothing(files):
    """No symbol from elsewhere, no writable data, and no atomic instruction."""
    symbols = subprocess.check_output([tool("nm"), files.object], text=True).splitlines()
    assert {line.split()[-2] for line in symbols} <= {"T", "t", "r"}
    assert [line.split()[-1] for line in symbols if " T " in line] == [
        "amp_reset",
        "amp_run",
        "amp_state_size",
    ]
    if platform.machine() == "x86_64" and "x86_64" in files.header.read_text():
        assert "\tlock " not in subprocess.check_output([tool("objdump"), "-d", files.object], text=True)


def check(folder, stream, run, *target, tolerance=1e-6, extras=None, **options):
    """Over more steps than go through the stages together."""
    x, extras = noise(110, stream.batch, stream._shape[1]), extras or {}
    expected = stream.fork().run(x, extras=extras)
    widths = {name: value.shape[-1] for name, value in extras.items()}
    files = gatework.export_native(stream, folder / "amp", *target, extras=widths, **options)
    found = run(files, expected[0].size, x, *extras.values())
    assert_close(torch.tensor(found), torch.tensor(expected).flatten(), tolerance)
    if run in (run_in_c, run_in_qemu):
        assert_needs_nothing(files)
    return files


@gatework.cell(gates=3)
def everything(step, h, c):
    """Further products, side inputs, a layer norm, and the primitives that a library would supply."""
    h, c = two_phases.function(step, h, c)
    a, b = h * step.extra("gain"), step.normalize("c", c).tanh()
    others = [EXPRESSIONS[name](a, b) for name in ("sin cos atan erf expm1", "log log1p abs sqrt square")]
    whole = (step.extra("gain") * 3).round() + step.extra("gain").floor()
    return 0.5 * h + 0.02 * (sum(others) + whole), c


@pytest.mark.parametrize(
    ("run", "target"),
    [(run_in_c, X86), (run_in_qemu, ARM), (run_in_wasmtime, "wasm32")],
    ids=["x86", "arm", "wasm"],
)
def test_a_cell_with_every_feature_on_each_architectures_baseline(tmp_path, run, target):
    if target == X86 and "sse2" not in runnable():
        pytest.skip("needs x86")
    layer = randomized(gatework.Recurrent(everything, 3, 38, heads=2, layer_norm=True, zoneout=0.1))
    extras = {"gap": np.abs(noise(110, 2, 1)), "gain": noise(110, 2, 38)}
    check(tmp_path, gatework.Stream(layer, 2), run, target, extras=extras, tolerance=3e-6)


def test_this_machine_gives_the_streams_numbers_from_the_weights_and_little_else(tmp_path):
    layer, head = randomized(gatework.LSTM(1, 256, 3, proj_size=100, peephole=True)), nn.Linear(100, 1)
    files = check(tmp_path, gatework.Stream(layer, head=head), run_in_c)
    weights = sum(each.nbytes for each in (*layer.parameters(), *head.parameters()))
    assert weights < files.object.stat().st_size < weights + 100_000


@pytest.mark.parametrize(
    ("run", "target", "isa"),
    [
        (run_in_c, None, None),
        (run_in_c, X86, "avx2"),
        (run_in_qemu, "aarch64-linux-android", "neon+dotprod"),
        (run_in_qemu, ARM, None),
        (partial(run_in_wasmtime, linked=True), "wasm32-unknown-unknown", None),
    ],
)
def test_int8_with_and_without_its_instructions(tmp_path, run, target, isa):
    if target == X86 and "avx2" not in runnable():
        pytest.skip("needs AVX2")
    layer = randomized(gatework.GRU(190, 208))
    stream = gatework.Stream(layer, precision="int8")
    # A sum that rounds the other way moves a value by a step of int8.
    files = check(tmp_path, stream, run, target, isa=isa, tolerance=5e-3 if host().int8_dot else 3e-2)
    assert "int8 products" in " ".join(files.header.read_text().split())
    assert files.object.stat().st_size < sum(each.numel() for each in layer.parameters()) + 100_000


def test_apples_object_links_and_an_export_is_reproducible(tmp_path):
    layer = gatework.MinGRU(3, 5)
    first, second = (
        gatework.export_native(
            gatework.Stream(layer), tmp_path / "amp.o", "arm64-apple-ios"
        ).object.read_bytes()
        for _ in range(2)
    )
    assert first == second
    assert b"\0_amp_run\0" in first
    system = ["-arch", "arm64", "-platform_version", "ios", "14", "14"]
    subprocess.run([tool("lld"), "-flavor", "darwin", "-dylib", *system, "amp.o"], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("my-amp", {}, "only letters, digits"),
        ("absent/amp", {}, "folder does not exist"),
        ("mine", {}, "mine.h: it exists and is not a header that Gatework wrote"),
        ("amp", {"target": "armv7-linux-gnueabihf"}, "no native code for the target"),
        ("amp", {"target": "aarch64-linux-gnu", "isa": "avx2"}, r"neon, neon\+dotprod"),
        ("amp", {"extras": {"dt": 1}}, "side inputs that the cell reads"),
        ("amp", {"extras": ["dt"]}, "extras must be a dict"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(tmp_path, name, options, message):
    (tmp_path / "mine.h").write_text("int mine;")
    with pytest.raises(ValueError, match=message):
        gatework.export_native(gatework.Stream(gatework.GRU(3, 5)), tmp_path / name, **options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("mine.h", "int mine;")]


def test_the_manual_takes_a_cell_from_training_to_c_and_to_javascript(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/native.md").read_text("utf-8").partition("## Trained models")[0]
    code = {
        name: "".join(re.findall(f"```{name}\n(.*?)```", page, re.DOTALL)) for name in ("python", "c", "js")
    }
    monkeypatch.chdir(tmp_path)
    exec(code["python"], {"__name__": "__main__"})
    Path("main.c").write_text(code["c"])
    tool("cc")
    assert subprocess.check_output(re.search("cc main.c .*", page)[0], shell=True) == b"0.2\n0.8\n0.5\n"
    if shutil.which("node"):
        assert subprocess.check_output(["node", "-e", code["js"]]) == b"0.8\n"
