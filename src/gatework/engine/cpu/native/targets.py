"""The processors and systems that code can be exported for."""

import llvmlite.binding as llvm

from gatework.base.errors import InputError
from gatework.engine.cpu.codegen.target import PORTABLE, Target, describe, required_host

# For each architecture, its instruction sets, of which the first runs everywhere, and their int8 extension.
_CHOICES = {
    "x86_64": {"sse2": "", "avx2": "avxvnni", "avx512": "avx512vnni"},
    "aarch64": {"neon": "dotprod"},
    "wasm32": {"simd128": ""},
}
_ALIASES = {"arm64": "aarch64", "amd64": "x86_64"}


def choose(triple: str | None, isa: str | None, precision: str) -> Target:
    """With neither a triple nor an instruction set, all that this machine has."""
    target = required_host() if triple is None and isa is None else _named(triple, isa)
    if precision == "bf16" and (triple or isa):
        raise InputError("bfloat16 is exported only for this machine. Use precision 'fp32' or 'int8'.")
    return target._replace(int8_dot=target.int8_dot or PORTABLE)


def _named(triple: str | None, isa: str | None) -> Target:
    architecture, *rest = str(triple or llvm.get_process_triple()).lower().split("-")
    architecture = _ALIASES.get(architecture, architecture)
    if architecture not in _CHOICES or not (rest or architecture == "wasm32"):
        raise InputError(
            f"There is no native code for the target {triple!r}. Give an LLVM triple for x86-64, 64-bit Arm "
            "or WebAssembly, such as x86_64-linux-gnu, aarch64-linux-android, arm64-apple-ios or wasm32."
        )
    # LLVM reads the parts by position: architecture, vendor, system, environment.
    vendor = ["unknown"] * (
        not rest or rest[0].startswith(("linux", "windows", "none", "wasi", "emscripten"))
    )
    triple = "-".join([architecture, *vendor, *(rest or ["unknown"])])
    choices = _CHOICES[architecture]
    names = [*choices, *(f"{name}+{extension}" for name, extension in choices.items() if extension)]
    if isa is None:  # every Mac with an Arm processor has the extension
        is_mac = architecture == "aarch64" and ("macos" in triple or "darwin" in triple)
        isa = "neon+dotprod" if is_mac else names[0]
    if isa not in names:
        raise InputError(f"{architecture} has no instruction set {isa!r}. Choose from {', '.join(names)}.")
    name, *extensions = isa.split("+")
    return describe(name, triple, frozenset(extensions))


def stand_in(target: Target) -> Target:
    """This machine with `target`'s layout of weights, which is enough to pack them."""
    return required_host()._replace(lanes=target.lanes, panel=target.panel)


def is_wasm(target: Target) -> bool:
    return target.triple.startswith("wasm")
