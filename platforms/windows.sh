#!/usr/bin/env bash
# Cross-builds the Windows wheel, installs it under Wine, and runs pytest there with the arguments.
set -euo pipefail
. platforms/common.sh
root=$PWD/build/windows
prefix=$root/python
site=$prefix/Lib/site-packages

need wine wine wine64
foreign_python "$prefix" win-64
packages "$site" windows pip -r pyproject.toml --extra test
cross_wheel windows win-amd64 \
    CMAKE_SYSTEM_NAME=Windows CMAKE_SYSTEM_PROCESSOR=AMD64 ZIG_TARGET=x86_64-windows-gnu \
    Python_INCLUDE_DIR="$prefix/include" Python_SABI_LIBRARY="$prefix/libs/python3.lib" \
    KUSARI_NUMPY_INCLUDE="$site/numpy/_core/include"
publish

# Wine's own C library lacks functions that NumPy needs, and its C++ library crashes onnxruntime, so
# Microsoft's go first. Wine 8's WMI crashes Python's platform module, which does without it.
microsoft=ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1
export WINEPREFIX=$root/wine WINEDEBUG=-all
export WINEDLLOVERRIDES="$microsoft=n,b;wbemprox=;winedbg.exe=;mscoree=;mshtml="
export WINEPATH="Z:$prefix;Z:$prefix/Scripts"
[ -d "$WINEPREFIX" ] || wine winecfg -v win10
random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
if [ ! -f "$random" ]; then
    : >"$root/empty.c"  # without an object, the linker makes no library
    python -m ziglang cc -target x86_64-windows-gnu -c "$root/empty.c" -o "$root/empty.obj"
    python -m ziglang lld-link -dll -noentry -noimplib -machine:x64 "$root/empty.obj" \
        -def:platforms/bcryptprimitives.def -out:"$random"
fi
python() { wine "$prefix/python.exe" "$@" </dev/null 2>&1 | cat; }
python -m pip install -q --no-index --no-deps --force-reinstall "$wheel"
[ $# = 0 ] && set -- -n auto tests
python -m pytest -q --timeout 600 "$@"
