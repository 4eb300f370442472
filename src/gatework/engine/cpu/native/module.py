"""From a `Pipeline` to an object file: each stage is specialised alone, and three entries join them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir as llvm_ir

from gatework.engine.cpu import threads
from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.compiler import ahead_of_time
from gatework.engine.cpu.codegen.ir import ADDRESS, I8, I32, I64, VOID, Pointer, Value, loop
from gatework.engine.cpu.codegen.target import Target
from gatework.engine.cpu.kernels import rows
from gatework.engine.cpu.native.stage import Pipeline, Stage
from gatework.engine.cpu.native.targets import is_wasm

MOST_STEPS = 96  # that go through the stages together
_BUFFER_FLOATS = 1 << 14  # fewer steps go together if their values between two stages would be more
_ALIGNMENT = 64


class Memory(NamedTuple):
    """The caller's bytes. The stages' states come first, at any alignment, so that a copy is a fork."""

    states: list[int]  # the offset of each stage's, and their end
    buffer: int  # then a count of calls and, aligned, two buffers of this many bytes and the scratch
    size: int
    steps: int  # that a buffer holds

    @classmethod
    def of(cls, stages: Sequence[Stage]) -> "Memory":
        states = [*accumulate((_rounded(len(stage.initial_state)) for stage in stages), initial=0)]
        widest = max((stage.outputs for stage in stages[:-1]), default=0)
        steps = max(1, min(MOST_STEPS, _BUFFER_FLOATS // max(widest, 1)))
        buffer, scratch = _rounded(4 * steps * widest), max(stage.scratch_bytes for stage in stages)
        return cls(states, buffer, states[-1] + 2 * _ALIGNMENT + 2 * buffer + scratch, steps)


def _rounded(size: int) -> int:
    return size + -size % _ALIGNMENT


def object_code(pipeline: Pipeline) -> bytes:
    target = pipeline.target
    with ahead_of_time(target):  # which also starts LLVM
        machine = llvm.Target.from_triple(target.triple).create_target_machine(
            target.cpu,
            target.features,
            opt=2,
            reloc="static" if is_wasm(target) else "pic",
            codemodel="small",
        )
    names: dict[Any, str] = {}
    parts = []
    for stage in pipeline.stages:
        if stage[:3] not in names:
            names[stage[:3]] = f"stage{len(names)}"
            parts.append(_specialized(stage, names[stage[:3]], machine))
    with ahead_of_time(target):
        module = _new_module(target, machine)
        entries = _write_entries(module, pipeline, [names[stage[:3]] for stage in pipeline.stages])
    whole = _optimized(module, entries, machine)
    for part in parts:
        whole.link_in(part)
    for name in names.values():
        whole.get_function(name).linkage = "internal"
    if foreign := [f.name for f in whole.functions if f.is_declaration and not f.name.startswith("llvm.")]:
        raise RuntimeError(f"the exported code would call {', '.join(foreign)}")
    return machine.emit_object(whole)


def _new_module(target: Target, machine: llvm.TargetMachine) -> llvm_ir.Module:
    module = llvm_ir.Module()
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    return module


def _specialized(stage: Stage, name: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    module = _new_module(stage.target, machine)
    with ahead_of_time(stage.target) as library:
        entry = library.name_of(stage.code, stage.fixed, module)
    parsed = _optimized(module, [entry], machine)
    parsed.get_function(entry).name = name
    return parsed


def _optimized(module: llvm_ir.Module, entries: list[str], machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Everything is inlined, which removes what these sizes do not need: packing, threads, and most tiles."""
    for function in module.functions:
        if not function.is_declaration:
            _add_attribute(function, '"no-builtins"')  # or a loop that clears memory would become memset
            if function.name not in entries:
                function.linkage = "internal"
                function.attributes.add("alwaysinline")
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    options = llvm.create_pipeline_tuning_options(2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.add_lower_atomic_pass()  # there is one thread
    passes.run(parsed, builder)
    return parsed


def _add_attribute(function: llvm_ir.Function, text: str) -> None:
    set.add(function.attributes, text)  # llvmlite's own `add` takes only those that it knows


@contextmanager
def _entry(
    module: llvm_ir.Module, target: Target, name: str, returns: Any, *kinds: Any
) -> Iterator[list[Any]]:
    function = llvm_ir.Function(module, llvm_ir.FunctionType(returns, kinds), name)
    function.attributes.add("nounwind")
    if is_wasm(target):  # so that the object is a module that runs without a linker too
        _add_attribute(function, f'"wasm-export-name"="{name}"')
    prologue, start = llvm_ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
    ir.scopes.append(ir.Scope(target, llvm_ir.IRBuilder(start), prologue))
    try:
        yield [Pointer(raw) if raw.type == ADDRESS else Value(raw) for raw in function.args]
        if returns == VOID:
            ir.builder().ret_void()
        prologue.branch(start)
    finally:
        ir.scopes.pop()


def constant(content: bytes) -> Pointer:
    """Read-only data in the module that is being written."""
    module = ir.builder().module
    kind = llvm_ir.ArrayType(I8, len(content) + _ALIGNMENT)  # a register may be read past the last value
    variable = llvm_ir.GlobalVariable(module, kind, module.get_unique_name("constants"))
    escaped = (content + bytes(_ALIGNMENT)).hex("\\")
    variable.initializer = llvm_ir.FormattedConstant(kind, f'c"\\{escaped}"')
    variable.global_constant, variable.linkage, variable.align = True, "private", _ALIGNMENT
    return Pointer(llvm_ir.FormattedConstant(ADDRESS, variable.get_reference()))


def _write_entries(module: llvm_ir.Module, pipeline: Pipeline, functions: list[str]) -> list[str]:
    name, target, stages, extras = pipeline
    names, memory = [f"{name}_{entry}" for entry in ("state_size", "reset", "run")], Memory.of(stages)
    size_type = I32 if is_wasm(target) else I64
    with _entry(module, target, names[0], size_type):
        ir.builder().ret(size_type(memory.size))
    with _entry(module, target, names[1], VOID, ADDRESS) as (state,):
        rows.clear(state, (memory.states[-1] + _ALIGNMENT) // 4)
        for stage, offset in zip(stages, memory.states, strict=False):
            if any(stage.initial_state):
                rows.put(state + offset // 4, constant(stage.initial_state), len(stage.initial_state) // 4)
    kinds = [ADDRESS, ADDRESS, ADDRESS, I64, *[ADDRESS] * len(extras)]
    # WebAssembly has no flag for denormals.
    with _entry(module, target, names[2], VOID, *kinds) as arguments:
        with nullcontext() if is_wasm(target) else threads.denormals_flushed():
            _run(pipeline, memory, functions, *arguments)
    return names


def _run(
    pipeline: Pipeline, memory: Memory, functions: list[str], state: Pointer, x: Pointer, y: Pointer,
    steps: Value, *extras: Pointer,
) -> None:  # fmt: skip
    stages, calls = pipeline.stages, (state.to(I8) + memory.states[-1]).to(I64)
    end = calls.to(I8) + _ALIGNMENT
    aligned = end + ((0 - Value(ir.builder().ptrtoint(end.raw, I64))) & (_ALIGNMENT - 1))
    *buffers, scratch = ((aligned + index * memory.buffer).to(ir.F32) for index in range(3))
    call = ir.stack(1 + len(extras), I64)
    call[0] = calls[0] = calls[0] + 1
    with loop(0, steps, memory.steps) as done:
        count, source = ir.at_most(steps - done, memory.steps), x + done * stages[0].inputs
        for index, (extra, floats) in enumerate(zip(extras, pipeline.extras, strict=True)):
            ir.builder().store((extra + done * floats).raw, (call + (1 + index)).raw)
        for index, (stage, function) in enumerate(zip(stages, functions, strict=True)):
            result = y + done * stage.outputs if index + 1 == len(stages) else buffers[index % 2]
            own = constant(stage.constants), state + memory.states[index] // 4, scratch
            # Without `y`, the last stages have nothing to do unless they keep a state.
            with nullcontext() if memory.states[index] < memory.states[-1] else ir.when(y.given):
                ir.call(function, VOID, *own, source, result, count, call)
            source = result
