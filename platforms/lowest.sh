#!/usr/bin/env bash
# Runs the tests on the oldest versions that pyproject.toml allows. Those need Python 3.11 or 3.12.
set -euo pipefail
. platforms/common.sh

build_wheel linux
install_wheel lowest --resolution lowest-direct --only-binary :all: -r pyproject.toml --extra test
[ $# = 0 ] && set -- -n auto tests
pytest -q "$@"
