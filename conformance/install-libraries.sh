#!/bin/sh
# Install the four libraries into an environment, by the steps of docs/migration.md,
# and leave ChainerCV's own tests in FOLDER/chainercv/tests.
# Usage: install-libraries.sh FOLDER
set -eu
cd "$1"
pip="bin/python -m pip -q"
# The environment's own NumPy stays: Chainer needs an old one.
numpy="numpy==$(bin/python -c 'import numpy; print(numpy.__version__)')"

$pip install "$numpy" 'setuptools<81' wheel cython six filelock requests pillow scipy \
    gym==0.22.0 pygame cached-property future pandas scikit-learn joblib tqdm rdkit \
    pytest mock matplotlib opencv-python-headless
$pip install --no-deps chainercv2==0.0.62 chainerrl==0.8.0 chainer-chemistry==0.7.1

$pip download --no-deps --no-build-isolation chainercv==0.13.1
tar xzf chainercv-0.13.1.tar.gz
sed -i.orig /ext_modules=/d chainercv-0.13.1/setup.py
echo '_nms_gpu_post = None' > chainercv-0.13.1/chainercv/utils/bbox/_nms_gpu_post.py
$pip install --no-deps --no-build-isolation ./chainercv-0.13.1
mkdir -p chainercv
cp -R chainercv-0.13.1/tests chainercv/
