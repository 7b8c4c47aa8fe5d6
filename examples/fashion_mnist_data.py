"""Fashion-MNIST (Zalando Research, MIT licence) as NumPy arrays: from Debian's package, or else downloaded once."""

import gzip
import hashlib
import os
import struct
import sys
import urllib.request
import zlib
from http.client import HTTPException
from pathlib import Path

import numpy as np
import platformdirs

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
ADDRESS = "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com"

# SHA-256 of what each file unpacks to, since Debian packs the same contents differently.
CHECKSUMS = {
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
    "train-labels-idx1-ubyte.gz": "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
}


class DatasetError(Exception):
    """The files are damaged, or cannot be had."""


def unpack(name, packed, origin):
    try:
        contents = gzip.decompress(packed)
    except (OSError, EOFError, zlib.error):
        contents = b""
    if hashlib.sha256(contents).hexdigest() != CHECKSUMS[name]:
        raise DatasetError(f"{origin} is damaged: it does not have the checksum of Fashion-MNIST's {name}")
    return contents


def download(path):
    """Fetch a file. It appears under its name only once it is whole and checked."""
    url, draft = f"{ADDRESS}/{path.name}", path.with_suffix(f".{os.getpid()}.draft")
    print(f"Downloading {url}", file=sys.stderr)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            packed = response.read()
    except (OSError, HTTPException) as error:
        raise DatasetError(f"cannot download {url} ({error}); you can put a copy in {path.parent}") from None
    unpack(path.name, packed, url)
    try:
        draft.write_bytes(packed)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_array(path):
    """An IDX file of bytes: the rank in its fourth byte, each size in 32 big-endian bits, and then the elements."""
    try:
        if not path.exists():
            download(path)
        contents = unpack(path.name, path.read_bytes(), path)
    except OSError as error:
        raise DatasetError(f"cannot use {path}: {error.strerror}") from None
    shape = struct.unpack_from(f">{contents[3]}I", contents, 4)
    return np.frombuffer(contents, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def default_folder():
    if all((DEBIAN_FOLDER / name).exists() for name in CHECKSUMS):
        return DEBIAN_FOLDER
    return platformdirs.user_cache_path("fashion-mnist", appauthor=False)


def load(split, folder=None):
    """The images, (count, 28, 28) uint8, and the int64 labels of the split "train" or "test"."""
    folder, prefix = folder or default_folder(), {"train": "train", "test": "t10k"}[split]
    images = read_array(folder / f"{prefix}-images-idx3-ubyte.gz")
    return images, read_array(folder / f"{prefix}-labels-idx1-ubyte.gz").astype(np.int64)


def standardize(images):
    """As float32 with one channel, (count, 1, height, width), with the training set's mean and spread taken out."""
    return (images[:, None].astype(np.float32) - 72.94) / 90.02
