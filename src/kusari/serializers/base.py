"""The protocol between objects that have a ``serialize`` method and file formats."""

from __future__ import annotations

from typing import Any

from kusari.serializers.rollback import all_or_nothing


class AbstractSerializer:
    """What ``obj.serialize(serializer)`` is given, both to save and to load.

    ``value = serializer(key, value)`` handles one entry, and ``serializer[name]`` is the
    serializer for the entries below ``name/``.
    """

    def __getitem__(self, key: str) -> Any:
        raise NotImplementedError

    def __call__(self, key: str, value: Any) -> Any:
        raise NotImplementedError

    def optional(self, key: str, value: Any) -> Any:
        """Like a call, but a file that lacks the entry leaves `value` as it is."""
        return self(key, value)


class Serializer(AbstractSerializer):
    """Stores each value that it is called with, and returns it."""

    def save(self, obj: Any) -> None:
        """Write the entries of an object that has a ``serialize`` method."""
        check_serializable(obj)
        obj.serialize(self)


class Deserializer(AbstractSerializer):
    """Returns the stored value for each call; a missing entry is a KeyError.

    An array is filled in place, a number or string is returned in the type of the one given,
    and None gives the stored array as it is.
    """

    def __contains__(self, key: str) -> bool:
        """Tell whether the entry is stored."""
        try:
            return self(key, None) is not None
        except KeyError:
            return False

    def optional(self, key: str, value: Any) -> Any:
        return self(key, value) if key in self else value

    def load(self, obj: Any) -> None:
        """Load `obj` whole, or raise and leave it as it was."""
        check_serializable(obj)
        with all_or_nothing(obj):
            obj.serialize(self)


def check_serializable(obj: Any) -> None:
    if not hasattr(obj, "serialize"):
        raise TypeError(
            f"A {type(obj).__name__} has no serialize method. Pass the file first, and then a "
            "Link, an optimizer or a Trainer."
        )
