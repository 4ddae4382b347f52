"""Writes down what the installed CuPy offers, for the stand-in. It needs CuPy, but no GPU.

Run ``python tests/device/survey.py > tests/device/standin/offered.txt`` for each new CuPy.
"""

import ast
import inspect
import re


def parameters(function, name):
    """Return the parameters' names, or None if neither Python nor the docstring gives them."""
    try:
        text = str(inspect.signature(function))
    except (TypeError, ValueError):
        found = re.match(rf"\s*(?:\w+\.)?{name}(\(.*\))", function.__doc__ or "")
        if not found:
            return None
        text = found[1]
    text = re.sub(r"<.*?>", "None", text.partition(" -> ")[0])
    text = re.sub(r"(?<=[(,]) ?\w+ (?=\w)", "", text)  # Cython's types
    try:
        spec = ast.parse(f"def f{text}: pass").body[0].args
    except SyntaxError:
        return None
    names = [arg.arg for arg in spec.posonlyargs + spec.args if arg.arg != "self"]
    names += ["*args"] if spec.vararg else ["*"] if spec.kwonlyargs else []
    return names + [arg.arg for arg in spec.kwonlyargs] + ["**"] * bool(spec.kwarg)


def main():
    import cupy
    import cupyx.scipy.special

    print(f"# CuPy {cupy.__version__}: each name, then 'ufunc', or its parameters if known.")
    spaces = {
        "cupy": cupy,
        "cupy.ndarray": cupy.ndarray,
        "cupy.fft": cupy.fft,
        "cupy.linalg": cupy.linalg,
        "cupy.random": cupy.random,
        "cupyx.scipy.special": cupyx.scipy.special,
    }
    for title, space in spaces.items():
        print(f"[{title}]")
        for name in dir(space):
            value = getattr(space, name)
            if name.startswith("_") or inspect.ismodule(value):
                continue
            if isinstance(value, cupy.ufunc):
                print(name, "ufunc")
            elif inspect.isroutine(value) and (names := parameters(value, name)) is not None:
                print(name, f"({','.join(names)})")
            else:
                print(name)


if __name__ == "__main__":
    main()
