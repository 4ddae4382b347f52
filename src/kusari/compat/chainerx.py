"""All that is real of ``chainerx``."""

__all__ = ["is_available"]


def is_available() -> bool:
    return False
