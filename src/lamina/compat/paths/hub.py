"""`torch.hub` and `torch.utils.model_zoo`: downloading weights into the folder where PyTorch keeps them."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, Self
from urllib.error import HTTPError, URLError
from urllib.parse import urlparse

from lamina.io.atomic import write_atomically
from lamina.serialization import load

HASH_REGEX = re.compile(r"-([a-f0-9]*)\.")
_chosen_folder: str | None = None


class _Unshown:
    """What packages need of a progress bar, for when tqdm is not installed."""

    def __init__(self, iterable: Iterable[Any] = (), *args: Any, **kwargs: Any) -> None:
        self.iterable, self.n = iterable, 0

    def update(self, n: int = 1) -> None:
        self.n += n

    def close(self) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return iter(self.iterable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


try:
    from tqdm import tqdm
except ImportError:
    tqdm = _Unshown


def _get_torch_home() -> str:
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    return os.path.expanduser(os.environ.get("TORCH_HOME", os.path.join(caches, "torch")))


def get_dir() -> str:
    return _chosen_folder or os.path.join(_get_torch_home(), "hub")


def set_dir(d: str | os.PathLike[str]) -> None:
    global _chosen_folder
    _chosen_folder = os.path.expanduser(d)


def download_url_to_file(
    url: str, dst: str | os.PathLike[str], hash_prefix: str | None = None, progress: bool = True
) -> None:
    """Leave the whole file at `dst`, or nothing. Its SHA-256 must start with `hash_prefix`."""
    from urllib.request import Request, urlopen

    def fetch(file: IO[bytes]) -> None:
        digest = hashlib.sha256()
        with urlopen(Request(url, headers={"User-Agent": "lamina"}), timeout=60) as response:
            size = int(response.headers.get("Content-Length", 0))
            with tqdm(total=size or None, disable=not progress, unit="B", unit_scale=True) as bar:
                while chunk := response.read(1 << 17):
                    digest.update(chunk)
                    bar.update(file.write(chunk))
        if file.tell() < size:
            raise RuntimeError(f"{url} ended after {file.tell()} of its {size} bytes")
        if not digest.hexdigest().startswith(hash_prefix or ""):
            raise RuntimeError(f"{url} has the hash {digest.hexdigest()}, which does not start with {hash_prefix}")

    write_atomically(os.path.expanduser(dst), fetch)


def load_state_dict_from_url(
    url: str,
    model_dir: str | None = None,
    map_location: Any = None,
    progress: bool = True,
    check_hash: bool = False,
    file_name: str | None = None,
    weights_only: bool = True,
) -> Any:
    """Load a file, downloading it unless it is already there. With `check_hash`, its name must hold its hash.

    Unlike PyTorch's, it lets the file run no code unless `weights_only` is False.
    """
    folder = Path(model_dir) if model_dir else Path(get_dir(), "checkpoints")
    path = folder / (file_name or os.path.basename(urlparse(url).path))
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        print(f"Downloading {url} to {path}", file=sys.stderr)
        named_hash = HASH_REGEX.search(path.name) if check_hash else None
        download_url_to_file(url, path, named_hash[1] if named_hash else None, progress)
    return load(path, map_location=map_location, weights_only=weights_only)


load_url = load_state_dict_from_url

__all__ = [
    "HASH_REGEX",
    "HTTPError",
    "URLError",
    "_get_torch_home",
    "download_url_to_file",
    "get_dir",
    "load_state_dict_from_url",
    "load_url",
    "set_dir",
    "tqdm",
    "urlparse",
]
