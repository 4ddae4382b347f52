#!/usr/bin/env bash
# Comes as near to macOS as Linux can: links the sources for Apple silicon, then builds them with
# Clang and libc++ and runs the kernels' tests and the table.
set -euo pipefail
. platforms/common.sh
prefix=$PWD/build/macos

need clang++-19 clang-19
need /usr/lib/llvm-19/lib/libc++abi.so libc++-19-dev libc++abi-19-dev
foreign_python "$prefix" osx-arm64
packages "$prefix/site" aarch64-apple-darwin numpy
echo "Compiling for macOS."
for source in native/*/*.cpp; do
    # Threads other than the first have 512 KiB of stack there.
    python -m ziglang c++ -target aarch64-macos.11.0 -std=c++17 -O1 -Wall \
        -Wframe-larger-than=131072 -Werror=frame-larger-than \
        -DKUSARI_INIT=PyInit_baseline -DPy_LIMITED_API=0x030b0000 \
        -Inative -isystem "$prefix/include/python$version" \
        -isystem "$prefix/site/numpy/_core/include" -c "$source" -o "$prefix/${source//\//-}.o"
done
python -m ziglang c++ -target aarch64-macos.11.0 -shared -undefined dynamic_lookup \
    "$prefix"/*.o -o "$prefix/baseline.abi3.so"
rm "$prefix"/*.o

# glibc ends a thread with GCC's unwinder, and libc++abi crashes if it then calls LLVM's.
CXX=clang++-19 CXXFLAGS=-stdlib=libc++ build_wheel clang CMAKE_MODULE_LINKER_FLAGS=-lgcc_s
install_wheel clang numpy scipy pytest pytest-timeout pytest-xdist
[ $# = 0 ] && set -- -n auto "${kernel_tests[@]}"
pytest -q "$@"
