# What the scripts in this folder share. They run on Linux x86-64, from the root of the project.

# need PROGRAM_OR_FILE PACKAGE...: installs Debian's packages unless that is there.
need() {
    if command -v "$1" >/dev/null || [ -f "$1" ]; then return; fi
    shift
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's counterpart of Debian's $*, and try again." >&2
        exit 1
    fi
    local sudo=sudo
    [ "$(id -u)" = 0 ] && sudo=
    $sudo apt-get update -qq
    $sudo apt-get install -qq -y --no-install-recommends "$@"
}

# foreign_python FOLDER PLATFORM: unpacks conda-forge's Python for another platform.
foreign_python() {
    [ -d "$1/conda-meta" ] && return
    local conda
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
        echo "Python for $2 comes from conda-forge: install micromamba, mamba or conda." >&2
        exit 1
    fi
    CONDA_SUBDIR=$2 "$conda" create -q -y -p "$1" -c conda-forge python=$version
}

# packages FOLDER PLATFORM ARGUMENTS...: installs packages for that Python.
packages() {
    uv pip install -q --python "$tools/bin/python" --python-version $version --only-binary :all: \
        --target "$1" --python-platform "${@:2}"
}

# build_wheel NAME CMAKE_VARIABLE=VALUE...: builds a wheel, and names it in $wheel.
build_wheel() {
    local name=$1 folder=build/$1-wheel
    shift
    echo "Building Kusari; the first time takes a few minutes."
    rm -rf "$folder"
    pip wheel -q --no-deps --no-build-isolation -w "$folder" -Cbuild-dir="build/$name-objects" \
        "${options[@]}" "${@/#/-Ccmake.define.}" .
    wheel=$(echo "$folder"/*.whl)
}

# cross_wheel NAME PLATFORM CMAKE_VARIABLE=VALUE...: the same, for another platform.
cross_wheel() {
    local options=(-Ccmake.python-hints=false -Cinstall.strip=false)
    _PYTHON_HOST_PLATFORM=$2 build_wheel "$1" Python_EXECUTABLE="$tools/bin/python" \
        CMAKE_MODULE_LINKER_FLAGS=-s "${@:3}"
}

# install_wheel NAME ARGUMENTS...: puts $wheel and more into an environment, and activates that.
install_wheel() {
    uv venv -q --allow-existing --python "$tools/bin/python" "build/$1"
    export PATH=$PWD/build/$1/bin:$PATH VIRTUAL_ENV=$PWD/build/$1
    uv pip install -q --compile-bytecode "${@:2}"
    uv pip install -q --compile-bytecode --no-deps --reinstall "$wheel"
}

# publish: copies $wheel to dist/, if it is small enough.
publish() {
    local bytes
    bytes=$(wc -c <"$wheel")
    echo "dist/${wheel##*/}: $bytes bytes"
    [ "$bytes" -lt 10000000 ] || { echo "A wheel must stay under 10 MB." >&2; exit 1; }
    mkdir -p dist
    cp "$wheel" dist
}

kernel_tests=(tests/kernels tests/test_operations.py)
options=()
version=3.12
tools=$PWD/.venv-platforms
export PATH=$tools/bin:$PATH
# A foreign Python comes without bytecode, and each process of the tests would compile NumPy again.
unset PYTHONDONTWRITEBYTECODE
