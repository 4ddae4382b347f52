#!/bin/sh
# Run the four libraries on Kusari, beside Chainer. install-libraries.sh prepares both folders.
# Usage: check-libraries.sh CHAINER_ENVIRONMENT KUSARI_ENVIRONMENT
set -eu
chainer=$(cd "$1" && pwd)
kusari=$(cd "$2" && pwd)
cd "$(dirname "$0")/.."
here=$PWD/conformance

"$kusari/bin/python" -m conformance.compare "$chainer/bin/python" architectures
"$kusari/bin/kusari" run -m conformance.onnx_models
"$kusari/bin/kusari" run conformance/chainerrl_dqn.py
"$kusari/bin/kusari" run conformance/chainerrl_recurrent.py
"$kusari/bin/kusari" run conformance/chainer_chemistry_graphs.py

# Some of ChainerCV's tests fail on Chainer too, so only the comparison decides.
chainercv_tests() {
    (cd "$1/chainercv" && shift && PYTHONPATH=$here MPLBACKEND=Agg "$@" -m pytest -q --tb=line \
        -c /dev/null --rootdir . --confcutdir . -p chainercv_plugin --continue-on-collection-errors \
        --outcomes=outcomes.json tests) || true
}
rm -f "$chainer/chainercv/outcomes.json" "$kusari/chainercv/outcomes.json"
chainercv_tests "$chainer" "$chainer/bin/python"
chainercv_tests "$kusari" "$kusari/bin/kusari" run
"$kusari/bin/python" "$here/chainercv_plugin.py" \
    "$chainer/chainercv/outcomes.json" "$kusari/chainercv/outcomes.json"
