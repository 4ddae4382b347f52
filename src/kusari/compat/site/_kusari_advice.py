"""Adds a line of advice to an uncaught error that comes of a program's age.

Any Python 3 that a program starts may read this file, so it keeps to old syntax.
"""

import sys

_FLAG = "That is Chainer 1's API: start the program with `kusari run --chainer 1`."
_PYTHON_2 = (
    "This looks like Python 2. Convert a copy of the program: `pip install fissix`, then "
    "`python -m fissix -w FOLDER`. Check each `/` between integers, which it leaves alone."
)
_PYTHON_2_LINE = (
    r"\b(print|exec)\s+[^\s(=]|\bexcept\s+[\w.]+\s*,|\braise\s+\w+\s*,|`|<>|\b\d+L\b|\bur['\"]"
    r"|\blambda\s*\(|\bdef\s+\w+\(.*[(,]\s*\(|\bdef\s+\w+\(\("
)
_NUMPY = "NumPy 2 has changed this. "
_FLOAT64 = (
    "If this ran under NumPy 1: under NumPy 2, a float32 array becomes float64 when it meets a "
    "NumPy scalar such as np.sqrt(2). Wrap such a scalar, as in x * float(np.sqrt(2))."
)

# Patterns for "ErrorType: message". The first that matches gives the line.
_ADVICE = (
    (r"^TabError|Missing parentheses in call|leading zeros in decimal", _PYTHON_2),
    (r"^NameError: name '(xrange|unicode|basestring|long|raw_input|reduce|unichr)'", _PYTHON_2),
    (r"No module named '(cPickle|c?StringIO|urllib2|Queue|ConfigParser|__builtin__)'", _PYTHON_2),
    (r"object has no attribute '(iteritems|itervalues|iterkeys|has_key)'", _PYTHON_2),
    (r"keyword argument.* '(use_cudnn|volatile|wscale|invoke_before_training)'", _FLAG),
    (r"(convolution_2d|normalization)\(\) .*keyword argument '(deterministic|train)'", _FLAG),
    (r"(dropout|zoneout)\(\) takes .* positional arguments but", _FLAG),
    (r"BatchNormalization\.forward\(\) takes 2 positional", _FLAG),
    (r"snapshot(_object)?\(\) got an unexpected keyword argument 'trigger'", _FLAG),
    (r"'(int|tuple|str|\S*DType)' object has no attribute 'eval'", _FLAG),
    (r"cannot import name '(FunctionSet|Flag|ON|OFF|AUTO|init_weight)' from 'chainer", _FLAG),
    (r"cannot import name '(Linear|Convolution2D|EmbedID)' from 'chainer.functions'", _FLAG),
    (r"unhashable type: '(Variable|Parameter)'|^ValueError: GRU keeps its own state", _FLAG),
    (
        r"Input \d+ of \w+ is a memoryview|holds a NumPy or CuPy array, not memoryview",
        "The program reads `.data` of an array. Chainer 1's Trainer handed Variables to the model. "
        + _FLAG,
    ),
    (r"InvalidType.*Likely fix: float64 is mixed with float(32|16)", _FLOAT64),
    (r"The gradient is float(64, but .* is float32|32, but .* is float64)", _FLOAT64),
    (
        r"`itemset` was removed|no attribute 'itemset'",
        _NUMPY + "Write a[index] = value for a.itemset(index, value).",
    ),
    (
        r"`newbyteorder` was removed|ndarray' object has no attribute 'newbyteorder'",
        _NUMPY + "Write a.view(a.dtype.newbyteorder(order)) for a.newbyteorder(order).",
    ),
    (
        r"inhomogeneous shape",
        _NUMPY + "For rows of different lengths, pass np.array(rows, dtype=object).",
    ),
    (
        r"Python integer -?\d+ out of bounds for",
        _NUMPY + "The array is no longer widened: convert it first, as in a.astype(int).",
    ),
    (
        r"Unable to avoid copy while creating an array",
        _NUMPY + "Write np.asarray(x) for np.array(x, copy=False).",
    ),
    (
        r"threshold must be (non-NAN|numeric)",
        _NUMPY + "Write np.set_printoptions(threshold=sys.maxsize).",
    ),
    (
        r"Object arrays cannot be loaded when allow_pickle=False",
        _NUMPY + "If you trust the file, pass allow_pickle=True to np.load.",
    ),
    (
        r"^IndexError: only integers, slices",
        "If the index is a list of slices or a float, NumPy 2 no longer takes it: write "
        "a[tuple(slices)], or use // and int() to compute it.",
    ),
)


def _frames(error):
    traceback = error.__traceback__
    while traceback is not None:
        yield traceback.tb_frame
        traceback = traceback.tb_next


def advice_for(error):
    """Return the line for `error`, or None."""
    import re

    if isinstance(error, SyntaxError) and re.search(_PYTHON_2_LINE, error.text or ""):
        return _PYTHON_2
    if isinstance(error, UnicodeDecodeError) and error.encoding == "ascii":
        called = {name for frame in _frames(error) for name in frame.f_code.co_names}
        if called & {"pickle", "cPickle"}:
            return "For a pickle that Python 2 wrote, pass encoding='latin1' to pickle.load."
    text = type(error).__name__ + ": " + str(error)
    for pattern, line in _ADVICE:
        if re.search(pattern, text, re.DOTALL):
            is_in_force = getattr(sys.modules.get("chainer"), "__version__", "").startswith("1.")
            is_idle = _FLAG in line and (is_in_force or _FLAG in text)
            return None if is_idle else line
    return None


def install():
    previous = sys.excepthook

    def excepthook(kind, error, traceback):
        previous(kind, error, traceback)
        line = advice_for(error) if isinstance(error, Exception) else None
        if line and sys.stderr is not None:
            sys.stderr.write(line + "\n")

    sys.excepthook = excepthook
