"""Runs an exported object in this process, to check it before it is written."""

import ctypes

import llvmlite.binding as llvm
import numpy as np

from gatework.engine.cpu.native.stage import Pipeline


def run_object(code: bytes, pipeline: Pipeline, blocks: list[np.ndarray]) -> np.ndarray:
    """(steps, outputs) from a fresh state. `blocks` are contiguous, with steps first."""
    machine = llvm.Target.from_triple(pipeline.target.triple).create_target_machine(jit=True)
    with llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine) as engine:
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        size, reset, run = (
            ctypes.CFUNCTYPE(*kinds)(engine.get_function_address(f"{pipeline.name}_{entry}"))
            for entry, *kinds in (
                ("state_size", ctypes.c_size_t),
                ("reset", None, ctypes.c_void_p),
                ("run", None, *[ctypes.c_void_p] * 3, ctypes.c_int64),
            )
        )
        state = ctypes.create_string_buffer(size())
        reset(state)
        results = [np.empty((len(block), pipeline.stages[-1].outputs), np.float32) for block in blocks]
        for block, result in zip(blocks, results, strict=True):
            run(state, block.ctypes.data, result.ctypes.data, len(block))
    return np.concatenate(results)
