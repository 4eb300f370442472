"""Instruction sets: what the generator needs to know about each, and which one to use."""

import ctypes
import os
import platform
import sys
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from gatework.engine.environment import forced_isa

PORTABLE = "portable"  # int8 products from ordinary instructions, for exports that are to be small


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    features: str
    lanes: int  # floats in a register
    panel: int  # registers across a tile, and across a panel of packed weights
    tile_rows: int
    bf16_dot: str = ""  # LLVM intrinsics; empty where the processor has none
    int8_dot: str = ""  # or PORTABLE
    itemsize: int = 4  # bytes in a float

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def with_itemsize(self, itemsize: int) -> "Target":
        """The same registers, holding floats of this size. float64 has no narrow products."""
        if itemsize == self.itemsize:
            return self
        lanes = self.lanes * self.itemsize // itemsize
        return self._replace(lanes=lanes, itemsize=itemsize, bf16_dot="", int8_dot="")

    def precision_for(self, wanted: str) -> str:
        """`wanted`, or "fp32" without its instruction: emulation would be slower and less exact.

        "fp32" stands for products that are not narrowed, in float64 too.
        """
        return wanted if {"bf16": self.bf16_dot, "int8": self.int8_dot}.get(wanted) else "fp32"

    def summary(self, wanted: str) -> str:
        if self.itemsize == 8:
            return f"{self.name}, float64 products"
        used, names = self.precision_for(wanted), {"fp32": "float32", "bf16": "bfloat16", "int8": "int8"}
        lacking = "" if used == wanted else f", since there are no {names[wanted]} dot-product instructions"
        return f"{self.name}, {names[used]} products{lacking}"


# name: (features needed, lanes, panel, tile rows). A tile's sums, one row of weights and one
# broadcast value must fit in 32 registers, or in 16 for AVX2 and SSE2.
_SHAPES = {
    "avx512": (("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx2", "fma"), 16, 4, 6),
    "avx2": (("avx2", "fma"), 8, 2, 6),
    "sse2": (("sse2",), 4, 2, 5),
    "neon": (("neon",), 4, 4, 6),
    "simd128": (("simd128",), 4, 2, 4),  # WebAssembly, for export
}
_DOT_PRODUCTS = {
    ("avx512", "avx512bf16"): ("bf16_dot", "llvm.x86.avx512bf16.dpbf16ps.512"),
    ("avx512", "avx512vnni"): ("int8_dot", "llvm.x86.avx512.vpdpbusd.512"),
    ("avx2", "avxvnni"): ("int8_dot", "llvm.x86.avx512.vpdpbusd.256"),
    ("neon", "bf16"): ("bf16_dot", "llvm.aarch64.neon.bfdot.v4f32.v8bf16"),
    ("neon", "dotprod"): ("int8_dot", "llvm.aarch64.neon.sdot.v4i32.v16i8"),
}


def describe(name: str, triple: str, extras: frozenset[str] = frozenset()) -> Target:
    """The instruction set `name`, with those of its dot products whose features are in `extras`."""
    needed, *shape = _SHAPES[name]
    dots = {
        feature: dot for (isa, feature), dot in _DOT_PRODUCTS.items() if isa == name and feature in extras
    }
    features = ",".join(f"+{feature}" for feature in (*needed, *dots))
    cpu = "generic" if name in ("neon", "simd128") else "x86-64"
    return Target(name, triple, cpu, features, *shape, **dict(dots.values()))  # type: ignore[arg-type]


@cache
def _host_features() -> frozenset[str]:
    if platform.machine().lower() in ("arm64", "aarch64"):
        features = {"neon": True, **_arm_dot_products()}
    else:
        features = llvm.get_host_cpu_features()
    return frozenset(name for name, present in features.items() if present)


def _arm_dot_products() -> dict[str, int]:
    """Asks the system. LLVM (to version 22) reports no feature on macOS, and neither of these elsewhere."""
    if sys.platform == "win32":
        is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        return {"dotprod": is_present(43), "bf16": is_present(68)}  # PF_ARM_V82_DP and PF_ARM_V86_BF16
    system = ctypes.CDLL(None)
    if sys.platform == "darwin":

        def flag(name: bytes) -> int:
            value, size = ctypes.c_int(0), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
            system.sysctlbyname(name, ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
            return value.value

        return {"dotprod": flag(b"hw.optional.arm.FEAT_DotProd"), "bf16": flag(b"hw.optional.arm.FEAT_BF16")}
    if sys.platform == "linux":  # ASIMDDP in AT_HWCAP, and BF16 in AT_HWCAP2
        return {"dotprod": system.getauxval(16) & 1 << 20, "bf16": system.getauxval(26) & 1 << 14}
    return {}


def runnable() -> list[str]:
    """The instruction sets that this processor executes, widest first."""
    return [name for name, shape in _SHAPES.items() if _host_features().issuperset(shape[0])]


def host() -> Target | None:
    """The widest instruction set here, or the one that GATEWORK_ISA names."""
    return _host(forced_isa())


def required_host() -> Target:
    if (target := _host(forced_isa())) is None:
        raise RuntimeError("there are no fused kernels for this processor")
    return target


@cache
def _host(setting: bytes | str | None) -> Target | None:
    choices, forced = runnable(), os.fsdecode(setting or "").lower()
    if forced and forced not in choices:
        raise RuntimeError(f"GATEWORK_ISA={forced} cannot run here; this processor has {', '.join(choices)}")
    if not choices:
        return None
    return describe(
        forced or choices[0], llvm.get_process_triple(), frozenset() if forced else _host_features()
    )
