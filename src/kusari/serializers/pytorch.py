"""PyTorch's state dicts, from safetensors files."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kusari.autograd import Parameter, peek
from kusari.backend import is_array
from kusari.links.chain import ChainList
from kusari.links.link import Link
from kusari.serializers.entries import reading
from kusari.serializers.rollback import all_or_nothing
from kusari.serializers.safetensors import opened
from kusari.utils.files import PathLike
from kusari.utils.notices import warn

_THEIRS = {
    "W": "weight",
    "gamma": "weight",
    "b": "bias",
    "beta": "bias",
    "avg_mean": "running_mean",
    "avg_var": "running_var",
}
_MOST_LISTED = 20


class _Entry(NamedTuple):
    reader: Any
    name: str

    @property
    def shape(self) -> Any:
        return self.reader._stored_shape(self.name)


class _Slot(NamedTuple):
    """A parameter or a persistent array of the model."""

    link: Link
    attribute: str

    @property
    def held(self) -> Any:
        return getattr(self.link, self.attribute)

    def shape_for(self, entry: _Entry) -> Any:
        if (array := peek(self.held)) is not None:
            return array.shape
        return self.link._nearest_shape(self.attribute, entry.shape)

    def fill(self, entry: _Entry) -> None:
        held = self.held
        if held is None:  # the statistics of a lazy batch normalization
            dtype = getattr(self.link, "_highprec_dtype", None)
            stored = np.asarray(entry.reader(entry.name, None), dtype)
            setattr(self.link, self.attribute, self.link.device.send(stored))
            return
        if peek(held) is None:
            held.initialize(entry.shape)
        entry.reader(entry.name, held.array if isinstance(held, Parameter) else held)


def _slots(link: Link, prefix: str = "") -> Iterator[tuple[str, _Slot]]:
    """Yield each slot with the dotted path of its link."""
    for name in sorted(link._params | link._persistent):
        held = getattr(link, name)
        if isinstance(held, Parameter) or is_array(held) or (held is None and name in _THEIRS):
            yield prefix, _Slot(link, name)
    # As in PyTorch, the positions in a Sequential count its functions too.
    parts: Any = enumerate(link) if isinstance(link, ChainList) else link._named_children()
    for name, part in parts:
        if isinstance(part, Link):
            yield from _slots(part, f"{prefix}{name}.")


def _shards_in(index: Path) -> list[str]:
    """Return the names of the files that the index of a sharded state dict lists."""
    with reading(str(index), "a safetensors index's"):
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        if outside := [name for name in names if Path(name).name != name]:
            raise ValueError(f"the shard {outside[0]!r} is not beside the index")
    return names


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(path.glob("*.safetensors.index.json")) or sorted(path.glob("*.safetensors"))
        if (path / "model.safetensors").is_file():
            found = [path / "model.safetensors"]
        if len(found) != 1:
            raise FileNotFoundError(
                f"{path} must hold one .safetensors file, or one index of shards, but holds "
                f"{[each.name for each in found] or 'none'}. Name the file itself."
            )
        (path,) = found
    return [path.with_name(name) for name in _shards_in(path)] if path.suffix == ".json" else [path]


def _entries(readers: list[Any], rename: Callable[[str], str | None] | None) -> dict[str, _Entry]:
    entries: dict[str, _Entry] = {}
    for reader in readers:
        for name in sorted(reader.names - reader.others.keys()):
            key = rename(name) if rename else name
            if key in entries:
                raise ValueError(f"Both {entries[key].name!r} and {name!r} would load as {key!r}.")
            if key is not None and not key.endswith("num_batches_tracked"):
                entries[key] = _Entry(reader, name)
    return entries


def _report(path: PathLike, faults: dict[str, list[str]]) -> str:
    lines = [f"{path} does not fit the model, so nothing was loaded."]
    for title, items in faults.items():
        if items:
            lines += [f"{title} ({len(items)}):", *(f"  {item}" for item in items[:_MOST_LISTED])]
            lines += ["  ..."] * (len(items) > _MOST_LISTED)
    lines.append(
        "rename= changes or drops the file's names, and strict=False loads what is shared."
    )
    return "\n".join(lines)


def load_pytorch(
    path: PathLike,
    model: Link,
    rename: Callable[[str], str | None] | None = None,
    strict: bool = True,
) -> None:
    """Load PyTorch's weights into links with the same attribute names, all of them or none.

    ``weight`` goes to ``W`` or ``gamma``, ``bias`` to ``b`` or ``beta``, ``running_mean`` and
    ``running_var`` to ``avg_mean`` and ``avg_var``, and any other array to the attribute of its
    name. ``layers.0`` is ``layers[0]`` of a `ChainList` or `Sequential`. Values are converted to
    the model's dtype, BF16 exactly, and lazy layers take their sizes from the file.

    Args:
        path: A safetensors file, the ``.index.json`` of a sharded one, or a folder with either.
        model: The link to fill.
        rename: Gets each of the file's dotted names, and returns the one that it has in the model,
            or None to leave it out.
        strict: If false, what only the file or only the model has is passed over.

    Raises:
        ValueError: With a list of what is missing, left over or of another shape.

    ::

        load_pytorch("model.safetensors", model, rename=lambda name: name.removeprefix("module."))
    """
    if not isinstance(model, Link):
        raise TypeError(f"Pass the file first, and then a Link, not a {type(model).__name__}.")
    with contextlib.ExitStack() as stack:
        entries = _entries([stack.enter_context(opened(f)) for f in _files(Path(path))], rename)
        pairs, absent, unused = [], [], dict(entries)
        for prefix, slot in _slots(model):
            keys = [prefix + slot.attribute, prefix + _THEIRS.get(slot.attribute, slot.attribute)]
            if key := next((key for key in keys if key in unused), None):
                pairs.append((slot, unused.pop(key)))
            else:
                absent.append((keys[1], slot))
        # A tied weight is stored under one of its names.
        filled = {id(slot.held) for slot, _ in pairs if slot.held is not None}
        missing = [key for key, slot in absent if id(slot.held) not in filled]
        faults = {
            "Of another shape": [
                f"{entry.name}: {entry.shape} in the file, {slot.shape_for(entry)} in the model"
                for slot, entry in pairs
                if slot.shape_for(entry) != entry.shape
            ],
            "Only in the model": missing * strict,
            "Only in the file": list(unused) * strict,
        }
        if any(faults.values()):
            raise ValueError(_report(path, faults))
        if not pairs:
            warn(f"Nothing was loaded: {path} has {list(unused)[:3]}, and the model {missing[:3]}.")
        with all_or_nothing(model):
            for slot, entry in pairs:
                slot.fill(entry)
