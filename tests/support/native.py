"""Runs exported code as its users would: linked into a C program, under qemu, and in wasmtime.

Each runner takes the export's files, x with steps first, and the side inputs, and gives y, flat. The
state starts at an odd address.
"""

import re
import shutil
import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest


def tool(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"needs {names[0]}")


def macro(files, name):
    return int(re.search(rf"#define {files.name.upper()}_{name} (\d+)", files.header.read_text())[1])


# It runs one step, moves the state, and runs the rest. A write past the state or y fails it.
C_PROGRAM = """
#include <stdio.h>
#include <string.h>
#include "{name}.h"
static char first[{size} + 1], second[{size} + 9];
static float y[{steps} * {outputs} + 1];
{arrays}
int main(void) {{
    {reads}
    memset(first, 255, sizeof first), memset(second, 255, sizeof second), y[{steps} * {outputs}] = 7;
    {name}_reset(first + 1);
    {name}_run(first + 1, (void *)in0[0], y, 1{extras_first});
    memcpy(second + 8, first + 1, {name}_state_size());
    {name}_run(second + 8, 0, 0, 0{extras_first});
    {name}_run(second + 8, (void *)in0[1], y + {outputs}, {steps} - 1{extras_rest});
    fwrite(y, 4, {steps} * {outputs}, stdout);
    return second[sizeof second - 1] != (char)255 || y[{steps} * {outputs}] != 7;
}}
"""


def run_in_c(files, outputs, *inputs):
    source, program = files.object.with_name("main.c"), files.object.with_name("main")
    numbers = range(len(inputs))
    source.write_text(
        C_PROGRAM.format(
            name=files.name,
            size=f"{files.name.upper()}_STATE_SIZE",
            steps=len(inputs[0]),
            outputs=outputs,
            arrays="".join(f"static float in{n}[{len(a)}][{a[0].size}];" for n, a in enumerate(inputs)),
            reads="\n    ".join(f"if (!fread(in{n}, sizeof in{n}, 1, stdin)) return 2;" for n in numbers),
            extras_first="".join(f", in{n}[0]" for n in numbers[1:]),
            extras_rest="".join(f", in{n}[1]" for n in numbers[1:]),
        )
    )
    flags = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([tool("cc"), *flags, source, files.object, "-o", program], check=True)
    given = b"".join(array.tobytes() for array in inputs)
    return np.frombuffer(subprocess.run([program], input=given, capture_output=True, check=True).stdout, "f")


# There is no C library for Arm here. `@call` is a system call: mov x8, x3; svc 0; ret.
ARM_PROGRAM = """
@state = global [{size} x i8] zeroinitializer
@y = global [{result} x i8] zeroinitializer, align 4
@call = constant [3 x i32] [i32 u0xaa0303e8, i32 u0xd4000001, i32 u0xd65f03c0], section ".text.call"
{arrays}
declare void @{name}_reset(ptr)
declare void @{name}_run(ptr, ptr, ptr, i64{kinds})
define void @_start() {{
  %state = getelementptr i8, ptr @state, i64 1
  call void @{name}_reset(ptr %state)
  call void @{name}_run(ptr %state, ptr @in0, ptr @y, i64 {steps}{extras})
  call void @call(i64 1, ptr @y, i64 {result}, i64 64)  ; write
  call void @call(i64 0, ptr null, i64 0, i64 93)  ; exit
  unreachable
}}
"""


def run_in_qemu(files, outputs, *inputs):
    linker, qemu, slash = tool("ld.lld"), tool("qemu-aarch64-static", "qemu-aarch64"), "\\"
    text = ARM_PROGRAM.format(
        name=files.name,
        size=macro(files, "STATE_SIZE") + 1,
        result=4 * len(inputs[0]) * outputs,
        steps=len(inputs[0]),
        arrays="\n".join(
            f'@in{n} = constant [{a.nbytes} x i8] c"\\{a.tobytes().hex(slash)}", align 4'
            for n, a in enumerate(inputs)
        ),
        kinds=", ptr" * (len(inputs) - 1),
        extras="".join(f", ptr @in{n}" for n in range(1, len(inputs))),
    )
    machine = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(codemodel="small")
    start, program = files.object.with_name("start.o"), files.object.with_name("main")
    start.write_bytes(machine.emit_object(llvm.parse_assembly(text)))
    subprocess.run([linker, start, files.object, "-o", program], check=True)
    return np.frombuffer(subprocess.run([qemu, program], capture_output=True, check=True).stdout, "f")


def run_in_wasmtime(files, outputs, *inputs, linked=False):
    """Unless it is `linked`, the object itself is the module, and imports its memory and its stack."""
    wasmtime, path = pytest.importorskip("wasmtime"), files.object
    if linked:
        path = path.with_suffix(".wasm")
        subprocess.run([tool("wasm-ld"), "--no-entry", files.object, "-o", path], check=True)
    store = wasmtime.Store()
    module, pages = wasmtime.Module.from_file(store.engine, path), path.stat().st_size // 2**16 + 2
    offered = {
        "__linear_memory": wasmtime.Memory(store, wasmtime.MemoryType(wasmtime.Limits(pages, None))),
        "__stack_pointer": wasmtime.Global(
            store, wasmtime.GlobalType(wasmtime.ValType.i32(), True), pages * 2**16
        ),
    }
    exports = wasmtime.Instance(store, module, [offered[each.name] for each in module.imports]).exports(store)
    memory = exports["memory"] if linked else offered["__linear_memory"]

    def allocate(size):
        return memory.grow(store, size // 2**16 + 1) * 2**16

    state, size = allocate(exports[f"{files.name}_state_size"](store) + 1) + 1, 4 * len(inputs[0]) * outputs
    y, x, *extras = [allocate(each) for each in (size, *(array.nbytes for array in inputs))]
    for address, array in zip([x, *extras], inputs, strict=True):
        memory.write(store, array.tobytes(), address)
    exports[f"{files.name}_reset"](store, state)
    exports[f"{files.name}_run"](store, state, x, y, len(inputs[0]), *extras)
    return np.frombuffer(memory.read(store, y, y + size), "f")
