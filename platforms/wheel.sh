#!/usr/bin/env bash
# Builds and audits the manylinux wheel, and runs the kernels' tests and the table on it.
set -euo pipefail
. platforms/common.sh

build_wheel linux
auditwheel repair -w build/linux-wheel/repaired "$wheel" 2>/dev/null
wheel=$(echo build/linux-wheel/repaired/*.whl)
auditwheel show "$wheel"
abi3audit --strict "$wheel"
publish

install_wheel linux numpy scipy pytest pytest-timeout pytest-xdist
[ $# = 0 ] && set -- -n auto "${kernel_tests[@]}"
pytest -q "$@"
