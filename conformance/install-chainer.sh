#!/bin/sh
# Make an environment with Chainer 7.8.1, which needs NumPy 1.23 and so Python 3.11.
# Usage: install-chainer.sh FOLDER
set -eu
"${CHAINER_PYTHON:-python3.11}" -m venv "$1"
"$1/bin/pip" install -q numpy==1.23.5 'setuptools<70' wheel 'protobuf<3.21' 'scipy<1.12' h5py pillow
"$1/bin/pip" install -q --no-build-isolation chainer==7.8.1
