#!/bin/sh
# Make an environment with NNabla 1.39.0, which installs on Python 3.10 at most.
# Usage: install-nnabla.sh FOLDER
set -eu
python="${NNABLA_PYTHON:-python3.10}"
if "$python" -c '' 2>/dev/null; then
    "$python" -m venv "$1"
elif conda="$(command -v micromamba || command -v mamba || command -v conda)"; then
    "$conda" create -q -y -p "$(cd "$(dirname "$1")" && pwd)/$(basename "$1")" \
        -c conda-forge python=3.10 pip
else
    echo "NNabla needs Python 3.10: name one in NNABLA_PYTHON, or install micromamba." >&2
    exit 1
fi
"$1/bin/python" -m pip install -q nnabla==1.39.0
