"""What a Trainer snapshot keeps of an optimizer beyond `Optimizer.serialize`.

That is the settings that changed during the run, the adaptive loss scale, float32 master
copies, and the state of hooks. A file without any of it, such as Chainer's, still loads.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from kusari.optimizers.optimizer import Optimizer
from kusari.serializers.base import Deserializer

_UNSET = None


def _rules(optimizer: Optimizer) -> Iterator[tuple[str, Any]]:
    for path, _, rule in optimizer._named_rules():
        yield f"rules{path}/", rule


def _hooks(optimizer: Optimizer) -> Iterator[tuple[str, Any]]:
    for prefix, owner in ("", optimizer), *_rules(optimizer):
        for name, (hook, _) in (owner._hook_table or {}).items():
            yield f"{prefix}hooks/{name}/", hook


def _holders(optimizer: Optimizer) -> dict[str, Any]:
    """Return the objects whose plain attributes are settings, by prefix."""
    holders = {"hyperparam/": getattr(optimizer, "hyperparam", None)}
    for prefix, rule in _rules(optimizer):
        holders |= {prefix: rule, f"{prefix}hyperparam/": getattr(rule, "hyperparam", None)}
    return holders | {k: hook for k, hook in _hooks(optimizer) if not hasattr(hook, "serialize")}


def _settings(optimizer: Optimizer) -> dict[str, Any]:
    rules, settings = dict(_rules(optimizer)), {}
    for prefix, holder in _holders(optimizer).items():
        values = {"enabled": holder.enabled} if prefix in rules else getattr(holder, "__dict__", {})
        for name, value in values.items():
            plain = value.item() if isinstance(value, np.generic) else value
            if isinstance(plain, int | float | str):
                settings[prefix + name] = plain
    return settings


def note_initial_settings(optimizer: Any) -> None:
    """Remember the settings as the script made them. Only the first call counts."""
    if getattr(optimizer, "_initial_settings", False) is None:
        optimizer._initial_settings = _settings(optimizer)


def initial_setting(optimizer: Any, name: str) -> Any:
    """Return the value that the script gave a hyperparameter, or None if that is unknown."""
    settings = getattr(optimizer, "_initial_settings", None)
    return settings.get(f"hyperparam/{name}") if isinstance(settings, dict) else None


def _changes(optimizer: Any) -> dict[str, tuple[Any, Any]]:
    now = _settings(optimizer)
    initial = now if optimizer._initial_settings is None else optimizer._initial_settings
    pairs = {key: (initial.get(key, _UNSET), now.get(key, _UNSET)) for key in initial | now}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _apply(optimizer: Any, changes: dict[str, Any]) -> None:
    """Repeat each change, unless this script started that setting from another value."""
    holders = _holders(optimizer)
    for key, (initial, last) in changes.items():
        prefix, _, name = key.rpartition("/")
        holder = holders.get(f"{prefix}/")
        if holder is None or optimizer._initial_settings.get(key, _UNSET) != initial:
            continue
        if last is not _UNSET:
            setattr(holder, name, last)
        elif prefix.endswith("hyperparam"):
            vars(holder).pop(name, None)
        else:
            setattr(holder, name, None)


def serialize_run(optimizer: Any, serializer: Any) -> None:
    """Save or load the extra state. Objects that only imitate an optimizer have none."""
    if not isinstance(getattr(optimizer, "_initial_settings", False), dict | None):
        return
    hooks = {prefix: hook for prefix, hook in _hooks(optimizer) if hasattr(hook, "serialize")}
    masters = [prefix for prefix, rule in _rules(optimizer) if rule._master is not None]
    is_adaptive = optimizer._loss_scale_interval is not None
    record: dict[str, Any] = {
        "changes": _changes(optimizer),
        "hooks": list(hooks),
        "masters": masters,
        "loss_scale": [optimizer._loss_scale, optimizer._has_overflowed] if is_adaptive else None,
    }
    is_loading = isinstance(serializer, Deserializer)
    if is_loading:
        note_initial_settings(optimizer)
        if "record" not in serializer:
            return
        record = json.loads(serializer("record", ""))
        _apply(optimizer, record["changes"])
        if is_adaptive and record["loss_scale"]:
            optimizer._loss_scale, optimizer._has_overflowed = record["loss_scale"]
    else:
        serializer("record", json.dumps(record))
    for prefix in sorted(hooks.keys() & record["hooks"]):
        hooks[prefix].serialize(serializer[prefix])
    with_master = set(record["masters"])
    for prefix, rule in _rules(optimizer):
        if prefix in with_master and rule._use_fp32_update:
            rule._master = serializer[prefix]("master", None if is_loading else rule._master)
