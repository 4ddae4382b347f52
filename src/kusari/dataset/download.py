"""A cache of downloads and converted files, each of which appears whole or not at all."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from kusari.utils.files import PathLike, replacing

__all__ = [
    "cache_or_load_file",
    "cached_download",
    "get_dataset_directory",
    "get_dataset_root",
    "set_dataset_root",
]

_SECONDS_OF_SILENCE = 60

# Chainer's folder, so that the data and weights already there are found.
_dataset_root = (
    os.environ.get("KUSARI_DATASET_ROOT")
    or os.environ.get("CHAINER_DATASET_ROOT")
    or os.path.join(os.path.expanduser("~"), ".chainer", "dataset")
)


def get_dataset_root() -> str:
    """Return the cache's folder: ``$KUSARI_DATASET_ROOT``, or ``~/.chainer/dataset``."""
    return _dataset_root


def set_dataset_root(path: PathLike) -> None:
    """Keep the cache in another folder."""
    global _dataset_root
    _dataset_root = os.fspath(path)


def get_dataset_directory(dataset_name: str, create_directory: bool = True) -> str:
    """Return the folder of one data set in the cache."""
    path = os.path.join(_dataset_root, dataset_name)
    if create_directory:
        os.makedirs(path, exist_ok=True)
    return path


def cached_download(url: str) -> str:
    """Return the path of a local copy of `url`, downloading it if there is none yet."""
    import hashlib

    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    path = os.path.join(get_dataset_directory("_dl_cache"), name)
    if not os.path.exists(path):
        print(f"Downloading {url}", file=sys.stderr, flush=True)
        try:
            _download(url, path)
        except OSError as error:
            error.add_note(f"Could not download {url}. You may save it by hand as {path}.")
            raise
    return path


def _download(url: str, path: str) -> None:
    import http.client
    import shutil
    import urllib.request

    try:
        with (
            replacing(path) as scratch,
            open(scratch, "wb") as file,
            urllib.request.urlopen(url, timeout=_SECONDS_OF_SILENCE) as response,
        ):
            shutil.copyfileobj(response, file)
            promised = response.headers.get("Content-Length", "")
            if promised.isdigit() and file.tell() != int(promised):
                raise ConnectionError(f"Only {file.tell()} of {promised} bytes arrived.")
    except http.client.HTTPException as error:
        raise ConnectionError(f"The server's answer broke off: {error!r}") from error


def cache_or_load_file(
    path: PathLike, creator: Callable[[str], Any], loader: Callable[[Any], Any]
) -> Any:
    """Return ``loader(path)`` if the file exists, and otherwise what `creator` returns.

    `creator` gets a scratch name to write to, which becomes `path` once it has succeeded.
    """
    if os.path.exists(path):
        return loader(path)
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with replacing(path) as scratch:
        content = creator(scratch)
        if not os.path.exists(scratch):
            raise FileNotFoundError(f"The creator of {path} did not write the file it was given.")
    return content
