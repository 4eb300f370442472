"""Turns routines into machine code, each once per process."""

from __future__ import annotations

import ctypes
import gc
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir as llvm_ir

from gatework.engine.cpu.codegen import ir
from gatework.engine.cpu.codegen.target import Target

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compile that is half done
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Routine:
    """A kernel function. Calling it from another routine emits a call.

    Parameters before `/` are Python values, and each choice of them is compiled separately. The
    others are annotated `Pointer` or `Value` (64 bits), and exist at run time.
    """

    def __init__(self, body: Callable[..., Any]) -> None:
        self.body = body
        parameters = inspect.signature(body).parameters.values()
        self.returns = ir.VOID if inspect.signature(body).return_annotation is not ir.Value else ir.I64
        self.fixed = sum(each.kind is each.POSITIONAL_ONLY for each in parameters)
        self.is_pointer = [each.annotation in (ir.Pointer, "Pointer") for each in parameters][self.fixed :]

    def __call__(self, *arguments: Any) -> ir.Value:
        return ir.call(self.symbol(*arguments[: self.fixed]), self.returns, *arguments[self.fixed :])

    def symbol(self, *fixed: Any) -> str:
        """Its name, for the routine that is being written to call or to take the address of."""
        return _library(ir.target()).name_of(self, fixed, ir.builder().module)

    def address(self, target: Target, *fixed: Any) -> int:
        """Compile this routine, and those that it calls, unless that was done before."""
        with _lock:
            return _library(target).address_of(self, fixed)

    def function(self, target: Target, *fixed: Any) -> Callable[..., Any]:
        """The compiled routine, for Python to call. Calls release the GIL."""
        kinds = [ctypes.c_void_p if pointer else ctypes.c_int64 for pointer in self.is_pointer]
        return ctypes.CFUNCTYPE(None if self.returns == ir.VOID else ctypes.c_int64, *kinds)(
            self.address(target, *fixed)
        )

    def assembly(self, target: Target, *fixed: Any) -> str:
        """Assembly for any target, whether or not this processor can run it."""
        with ahead_of_time(target) as library:
            return library.machine.emit_assembly(library.build(self, fixed))


routine = Routine


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A module's many objects would set off a full collection, which with torch loaded takes 0.1 s."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Library:
    """The routines compiled so far for one target."""

    def __init__(self, target: Target) -> None:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        self.target = target
        self.names: dict[tuple[Routine, tuple[Any, ...]], str] = {}
        self.engine: llvm.ExecutionEngine | None = None

    @cached_property
    def machine(self) -> llvm.TargetMachine:
        return llvm.Target.from_triple(self.target.triple).create_target_machine(
            self.target.cpu, self.target.features, opt=2, jit=True
        )

    def address_of(self, entry: Routine, fixed: tuple[Any, ...]) -> int:
        if self.engine is None:
            self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self.machine)
        if (entry, fixed) not in self.names:
            earlier = dict(self.names)
            try:
                with _collector_paused():
                    self.engine.add_module(self.build(entry, fixed))
            except BaseException:  # Ctrl-C, say: forget the routines that never got their code
                self.names = earlier
                raise
        self.engine.finalize_object()
        return self.engine.get_function_address(self.names[entry, fixed])

    def build(self, entry: Routine, fixed: tuple[Any, ...]) -> llvm.ModuleRef:
        module = llvm_ir.Module()
        module.triple, module.data_layout = self.target.triple, str(self.machine.target_data)
        name = self.name_of(entry, fixed, module)
        parsed = llvm.parse_assembly(str(module))
        parsed.verify()
        # The generator has unrolled and vectorised already. LLVM's full pipeline would add only time.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, llvm.create_pass_builder(self.machine, llvm.create_pipeline_tuning_options(2)))
        if folder := os.environ.get("GATEWORK_DUMP"):
            Path(folder).mkdir(parents=True, exist_ok=True)
            Path(folder, f"{name}.s").write_text(self.machine.emit_assembly(parsed.clone()))
        return parsed

    def name_of(self, callee: Routine, fixed: tuple[Any, ...], module: llvm_ir.Module) -> str:
        """The routine's symbol. Its code goes into `module` if no earlier module has it."""
        if (callee, fixed) in self.names:
            return self.names[callee, fixed]
        name = self.names[callee, fixed] = f"{callee.body.__name__.strip('_')}_{len(self.names)}"
        kinds = [ir.ADDRESS if pointer else ir.I64 for pointer in callee.is_pointer]
        function = llvm_ir.Function(module, llvm_ir.FunctionType(callee.returns, kinds), name)
        function.attributes.add("nounwind")
        prologue, start = llvm_ir.IRBuilder(function.append_basic_block()), function.append_basic_block()
        ir.scopes.append(ir.Scope(self.target, llvm_ir.IRBuilder(start), prologue))
        try:
            arguments = [(ir.Pointer if raw.type == ir.ADDRESS else ir.Value)(raw) for raw in function.args]
            result = callee.body(*fixed, *arguments)
            ir.builder().ret_void() if result is None else ir.builder().ret(result.raw)
            prologue.branch(start)
        finally:
            ir.scopes.pop()
        return name


_library = cache(Library)


@contextmanager
def ahead_of_time(target: Target) -> Iterator[Library]:
    """A library with nothing compiled yet, so that a module gets the code of every routine that it calls."""
    with _lock:
        library = _library(target)
        earlier, library.names = library.names, {}
        try:
            yield library
        finally:
            library.names = earlier
