#!/usr/bin/env bash
# Cross-builds the wheel for 64-bit Arm, and runs the kernels' tests and the table under QEMU.
set -euo pipefail
. platforms/common.sh
prefix=$PWD/build/arm
site=$prefix/lib/python$version/site-packages

need aarch64-linux-gnu-g++ g++-aarch64-linux-gnu
need qemu-aarch64 qemu-user
foreign_python "$prefix" linux-aarch64
packages "$site" aarch64-manylinux_2_28 numpy scipy pytest pytest-timeout pytest-xdist
cross_wheel arm linux-aarch64 \
    CMAKE_SYSTEM_NAME=Linux CMAKE_SYSTEM_PROCESSOR=aarch64 CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
    Python_INCLUDE_DIR="$prefix/include/python$version" \
    KUSARI_NUMPY_INCLUDE="$site/numpy/_core/include"
packages "$site" aarch64-manylinux_2_28 --no-deps --reinstall "$wheel"
"$tools/bin/python" platforms/spills.py build/arm-objects/CMakeFiles/baseline.dir

# Python takes this script for itself, so the processes that it starts are emulated too. The
# Cortex-A72 has NEON and nothing later.
cat >"$prefix/bin/emulated" <<END
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu -0 "\$0" "$prefix/bin/python" "\$@"
END
chmod +x "$prefix/bin/emulated"
# QEMU ignores limits on memory, and aborts when a forked child starts a thread.
[ $# = 0 ] && set -- -n auto "${kernel_tests[@]}" -k 'not find_no_memory and not forked_child'
"$prefix/bin/emulated" -m pytest -q --timeout 1800 "$@"
