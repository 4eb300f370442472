#!/bin/sh
# Runs the kernels' tests on 64-bit Arm under qemu, from a Debian machine with qemu-user-static.
#   tests/arm/run.sh FOLDER [pytest's arguments]
# The first run puts an Arm Python and the Arm wheels into FOLDER, about 1 GB, and needs no root.
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
shift

if [ ! -e "$folder/ready" ]; then
    mkdir -p "$folder/apt/lists/partial" "$folder/apt/archives/partial"
    : > "$folder/apt/status"
    apt="apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
        -o Dir::State=$folder/apt -o Dir::State::status=$folder/apt/status -o Dir::Cache=$folder/apt
        -o Dir::Cache::archives=$folder/apt/archives"
    $apt update
    $apt install --download-only --no-install-recommends --yes python3 libstdc++6
    for package in "$folder"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$folder/root"; done
    version=$(readlink "$folder/root/usr/bin/python3" | sed s/python//)
    pip="${PYTHON:-python3} -m pip install --quiet --no-compile --upgrade --target $folder/site
        --only-binary :all: --python-version $version --platform manylinux_2_28_aarch64
        --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64"
    $pip --no-deps torch==2.10.0  # the last release whose Arm wheel does not need CUDA's libraries
    $pip --constraint constraints.txt llvmlite numpy pytest hypothesis typer \
        filelock fsspec jinja2 networkx sympy typing-extensions
    touch "$folder/ready"
fi

if [ $# -eq 0 ]; then
    set -- -q tests/arm/check_features.py tests/engine/test_float64.py tests/engine/test_functions.py \
        tests/engine/test_narrow_layers.py tests/layers/test_parity.py::test_awkward_sizes_on_every_instruction_set \
        tests/layers/test_transforms.py::test_per_sample_gradients_of_uneven_sizes_from_a_zero_state \
        tests/engine/test_schedules.py::test_without_openmp_kernels_run_on_python_threads \
        tests/cells/test_structure.py::test_a_nan_stays_in_its_head \
        tests/engine/test_schedules.py::test_few_units_over_a_wide_input \
        "tests/engine/test_schedules.py::test_heads_of_any_width_under_any_team[7-10-Schedule(groups=1, team=2, side_by_side=False)]" \
        "tests/engine/test_schedules.py::test_every_schedule_with_every_feature[Schedule(groups=1, team=2, side_by_side=False)]"
fi
# `max` has the bfloat16 and int8 instructions. QEMU_CPU=cortex-a76 has only int8's.
export QEMU_CPU="${QEMU_CPU:-max,sve=off,pauth=off}" PYTHONPATH="$PWD/src:$PWD:$folder/site"
exec qemu-aarch64-static -L "$folder/root" "$folder/root/usr/bin/python3" -m pytest -p no:cacheprovider "$@"
