"""Writes a page for each public module from its ``__all__``, and links names to their entries."""

import functools
import importlib
import inspect
import re
from collections import defaultdict

from docutils import nodes
from pages import ROOT, write
from sphinx import addnodes
from sphinx.util import logging

from kusari.utils.docstrings import arguments_of, parsed

# The modules that most readers want. The others follow, by name.
FIRST = "functions links optimizers optimizer_hooks initializers training training.extensions"
FAMILIES = {
    "activation": "Activations",
    "array": "Shapes and indexing",
    "connection": "Layers",
    "evaluation": "Scores",
    "image": "Images",
    "loss": "Losses",
    "math": "Mathematics",
    "noise": "Noise",
    "normalization": "Normalization",
    "pooling": "Pooling",
    "rnn": "Recurrence",
}
SHORT_FORMS = {"F": "kusari.functions", "L": "kusari.links"}
_QUOTED = re.compile(r"(?<!`)`([^`]+)`(?!`)")
_AS_CODE = r"``\1``\\ "  # the escaped space lets a letter follow


@functools.cache
def _listed():
    listing = (ROOT / "tests" / "public_names.txt").read_text("utf-8")
    return [entry.split()[0] for entry in listing.split("\n\n")]


@functools.cache
def modules():
    """Return the public modules by name, with those that they export for further names."""
    names = list(_listed())
    for at in _listed():
        module = importlib.import_module(at)
        for name in module.__all__:
            inner, path = getattr(module, name), f"{at}.{name}"
            is_own = inspect.ismodule(inner) and inner.__name__ == path
            if is_own and set(getattr(inner, "__all__", ())) - set(module.__all__):
                names.append(path)
    ordered = ["kusari", *(f"kusari.{name}" for name in FIRST.split()), *sorted(names)]
    return {name: importlib.import_module(name) for name in dict.fromkeys(ordered)}


@functools.cache
def public():
    """Return each public object by its full name."""
    pairs = modules().items()
    return {f"{at}.{name}": getattr(each, name) for at, each in pairs for name in each.__all__}


def _is_defined(x):
    return callable(x) and hasattr(x, "__name__")


@functools.cache
def homes():
    """Return, by the id of a function or class, the one of its names that has the full entry."""

    def fit(name, x):
        module, _, last = name.rpartition(".")
        is_inside = f"{x.__module__}.".startswith(f"{module}.")
        is_core = module == "kusari" and x.__module__.startswith("kusari.links")
        return last == x.__name__, module in _listed(), is_core, is_inside, len(module) * is_inside

    ranked = sorted((fit(name, x), name, id(x)) for name, x in public().items() if _is_defined(x))
    return {key: name for _, name, key in ranked}


@functools.cache
def _by_ending():
    endings = defaultdict(set)
    for name, x in public().items():
        parts = name.split(".")
        for start in range(len(parts)):
            endings[".".join(parts[start:])].add(homes().get(id(x), name))
    return endings


def full_name(text, near=""):
    """Return the entry that a name such as ``F.relu`` or ``Trainer.extend`` means, or None."""
    head, dot, rest = text.partition(".")
    text = SHORT_FORMS.get(head, head) + dot + rest
    for name in text, f"kusari.{text}":
        if name in modules() and dot:
            return name
    found = _by_ending().get(text, set())
    nearest = {name for name in found if name.rpartition(".")[0] == near}
    if len(found := nearest or found) == 1:
        return next(iter(found))
    owner, _, member = text.rpartition(".")
    if owner and (home := full_name(owner, near)) and inspect.isclass(public().get(home)):
        return _member_entry(public()[home], member)
    return None


def _member_entry(cls, member):
    """Return the entry of a member, which may stand under a base class."""
    for base in cls.__mro__:
        if id(base) in homes() and member in _members(base):
            return f"{homes()[id(base)]}.{member}"
    return None


@functools.cache
def _members(cls):
    """Return the documented members of a class, with those of its bases that have no entry."""
    names = set()
    for base in cls.__mro__:
        if (base is not cls and id(base) in homes()) or not base.__module__.startswith("kusari"):
            break
        for name, member in vars(base).items():
            is_code = inspect.isfunction(member) or isinstance(
                member, property | classmethod | staticmethod
            )
            if is_code and name[0] != "_" and member.__doc__:
                names.add(name)
    return sorted(names)


def _entry(name):
    x, last = public()[name], name.rpartition(".")[2]
    if inspect.ismodule(x):
        if x.__name__ == name:
            return "" if name in modules() else f".. py:data:: {last}\n\n   {_summary(x)}\n"
        return f".. py:data:: {last}\n\n   The module :py:mod:`{x.__name__}`.\n"
    if not _is_defined(x):
        is_plain = isinstance(x, int | float | str | tuple | None)
        text = f"``{x!r}``" if is_plain else _summary(type(x))
        return f".. py:data:: {last}\n\n   {text}\n"
    if (home := homes()[id(x)]) != name:
        return f".. py:data:: {last}\n\n   The same as :py:obj:`{home}`.\n"
    if not inspect.isclass(x):
        return f".. autofunction:: {last}\n"
    entry = f".. autoclass:: {last}\n   :show-inheritance:\n"
    for member in _members(x):
        kind = "property" if isinstance(getattr(x, member), property) else "method"
        entry += f"\n   .. auto{kind}:: {member}\n"
    return entry


def _summary(x):
    first = " ".join(parsed(x.__doc__ or "").prose.partition("\n\n")[0].split())
    return _QUOTED.sub(_AS_CODE, re.split(r"(?<!\bal)(?<!\.\.)(?<=\.) (?=[A-Z`])", first)[0])


def _table(rows):
    cells = (f"   * - :py:obj:`{shown} <{name}>`\n     - {text}\n" for shown, name, text in rows)
    return ".. list-table::\n   :widths: 30 70\n\n" + "".join(cells)


def _page(at, module):
    families = defaultdict(list)
    for name in sorted(module.__all__, key=str.lower):
        x = getattr(module, name)
        folder = x.__module__.split(".")[2] if at in SHORT_FORMS.values() else ""
        families[FAMILIES.get(folder, "Other") if folder else ""].append(name)
    about = _QUOTED.sub(_AS_CODE, parsed(module.__doc__ or "").prose)
    parts = [f"{at}\n{'=' * len(at)}\n\n.. py:module:: {at}\n\n{about}\n"]
    for title in sorted(families, key=lambda title: (title == "Other", title)):
        names = {name: getattr(module, name) for name in families[title]}
        parts += [f"{title}\n{'-' * len(title)}\n"] * bool(title)
        rows = [(n, homes()[id(x)], _summary(x)) for n, x in names.items() if _is_defined(x)]
        parts += [_table(rows)] * (len(rows) > 3)
        parts += [_entry(f"{at}.{name}") for name in names]
    return "\n".join(parts)


def write_reference(app):
    for at, module in modules().items():
        write(f"generated/{at}.rst", _page(at, module))
    rows = [(at, at, _summary(module)) for at, module in modules().items()]
    tree = "".join(f"   {at.removeprefix('kusari.')} <{at}>\n" for at in modules())
    write(
        "generated/reference.rst",
        "All modules\n===========\n\nExamples write ``F`` for ``kusari.functions``, ``L`` for "
        "``kusari.links`` and ``np`` for NumPy. A function takes arrays or Variables, and returns "
        f"Variables.\n\n{_table(rows)}\n.. toctree::\n   :hidden:\n\n{tree}",
    )


def link_in_docstring(app, what, name, obj, options, lines):
    """Make a link of each name in single quotes that is public and no argument."""
    own = {each.strip("*") for each in arguments_of(obj)} if callable(obj) else set()
    owner = name if what == "class" else name.rpartition(".")[0]
    cls = public().get(owner) if inspect.isclass(public().get(owner)) else None
    near = owner.rpartition(".")[0] if cls else owner

    def marked(quoted):
        text = quoted[1]
        if text in own or not re.fullmatch(r"[\w.]+", text):
            return quoted.expand(_AS_CODE)
        target = _member_entry(cls, text) if cls and hasattr(cls, text) else full_name(text, near)
        return rf":py:obj:`{text} <{target}>`\ " if target else quoted.expand(_AS_CODE)

    lines[:] = [line if ">>>" in line else _QUOTED.sub(marked, line) for line in lines]


def public_bases(app, name, obj, options, bases):
    shown = (base for base in obj.__mro__[1:] if id(base) in homes() or "kusari" not in repr(base))
    base = next(shown)
    bases[:] = [f":py:class:`~{homes()[id(base)]}`" if id(base) in homes() else base]


def link_in_page(app, doctree):
    """Make a link of inline code such as ``F.relu``, ``kusari.pick(model)`` or ``Trainer``."""
    if "/" in app.env.docname:
        return
    for code in list(doctree.findall(nodes.literal)):
        text = code.astext().partition("(")[0]
        is_name = re.fullmatch(r"(?:kusari|F|L)\.[\w.]+|[A-Z]\w+[\w.]*", text)
        is_free = isinstance(code.parent, nodes.paragraph)
        if is_name and is_free and (target := full_name(text)):
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
            code.replace_self(link)
            link.append(code)


def check_anchors(app, env):
    for name in sorted(public().keys() - env.domains["py"].objects.keys()):
        logging.getLogger(__name__).warning("The reference has no entry for %s.", name)


def setup(app):
    app.connect("builder-inited", write_reference)
    app.connect("autodoc-process-docstring", link_in_docstring, priority=100)
    app.connect("autodoc-process-bases", public_bases)
    app.connect("doctree-read", link_in_page)
    app.connect("env-check-consistency", check_anchors)
