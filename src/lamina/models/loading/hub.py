"""Fetching a model from the Hugging Face Hub, into the cache that other libraries share."""

import glob
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import Any

from lamina.base.extras import require
from lamina.io.atomic import write_atomically
from lamina.models.loading.file_selection import SourceError, choose_checkpoint, choose_gguf, holds_only_gguf

# Seconds to wait for the list of files: few, when there is a cached copy to use instead.
_TIMEOUT, _TIMEOUT_WITH_COPY = 30.0, 2.0
_TOKEN_ADVICE = "run `hf auth login`, or set HF_TOKEN to a token from https://huggingface.co/settings/tokens"


def fetch(repository: str, tag: str | None, revision: str | None) -> tuple[Path, str | None]:
    """Bring the needed files up to date. Returns their folder, and the GGUF file in it if the model is one."""
    hub = require("huggingface_hub", "models")
    copy = _cached_snapshot(repository, revision or "main")
    cached = _cached_model(copy, repository, tag) if copy else None
    known_whole = copy and cached and _listing_path(copy).is_file()
    try:
        commit, listing = _ask_for_listing(repository, revision, _TIMEOUT_WITH_COPY if known_whole else _TIMEOUT)
    except Exception as error:  # The HTTP library, and so the errors' classes, differ between the client's releases.
        if copy and cached:
            return copy, _gguf_among(cached)
        raise _explained(error, repository, revision) from error
    files = _choose(repository, listing, tag)
    if not (copy and copy.name == commit and all((copy / name).is_file() for name in files)):
        try:
            patterns = [glob.escape(name) for name in files]
            copy = Path(hub.snapshot_download(repository, revision=revision, allow_patterns=patterns))
        except Exception as error:
            raise _explained(error, repository, revision) from error
        if missing := [name for name in files if not (copy / name).is_file()]:
            raise SourceError(f"the download of {repository} stopped before {missing[0]} arrived: try again")
    _remember_listing(copy, listing)
    return copy, _gguf_among(files)


def _choose(repository: str, files: list[str], tag: str | None) -> list[str]:
    if tag or holds_only_gguf(files):
        return choose_gguf(repository, files, tag)
    return choose_checkpoint(repository, files)


def _gguf_among(files: list[str]) -> str | None:
    return files[0] if files[0].lower().endswith(".gguf") else None


def _ask_for_listing(repository: str, revision: str | None, timeout: float) -> tuple[str, list[str]]:
    """The commit and its files. This asks on a thread, as the client's timeout misses a name lookup that hangs."""
    api = require("huggingface_hub", "models").HfApi()
    answer: Future[Any] = Future()

    def ask() -> None:
        try:
            answer.set_result(api.model_info(repository, revision=revision, timeout=timeout))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=ask, daemon=True).start()
    model = answer.result(timeout)
    return model.sha, [entry.rfilename for entry in model.siblings or ()]


def _cached_snapshot(repository: str, revision: str) -> Path | None:
    root = Path(require("huggingface_hub.constants", "models").HF_HUB_CACHE, "models--" + repository.replace("/", "--"))
    reference = root / "refs" / revision
    snapshot = root / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
    return snapshot if snapshot.is_dir() else None


def _listing_path(snapshot: Path) -> Path:
    """Where a commit's list of files is kept, which tells a whole copy from a part of one without the network."""
    assets = require("huggingface_hub.constants", "models").HF_ASSETS_CACHE
    return Path(assets, "lamina", "listings", "default", snapshot.name)


def _remember_listing(snapshot: Path, listing: list[str]) -> None:
    with suppress(OSError):  # The cache may be read-only.
        if not (path := _listing_path(snapshot)).is_file():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, lambda file: file.writelines(f"{name}\n".encode() for name in listing))


def _cached_model(snapshot: Path, repository: str, tag: str | None) -> list[str] | None:
    """The model's files, if the cache has them all. A copy that another library fetched is taken as it is."""
    present = [path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*") if path.is_file()]
    path = _listing_path(snapshot)
    try:
        files = _choose(repository, path.read_text("utf-8").splitlines() if path.is_file() else present, tag)
    except SourceError:
        return None
    return files if set(files) <= set(present) else None


def _explained(error: Exception, repository: str, revision: str | None) -> SourceError:
    errors = require("huggingface_hub.errors", "models")
    # The client reports a refused download as a file that is not in the cache, with the refusal as its cause.
    if isinstance(error, errors.LocalEntryNotFoundError) and isinstance(error.__cause__, Exception):
        error = error.__cause__
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return SourceError(
            f"{repository} is gated: accept its terms at https://huggingface.co/{repository}, then {_TOKEN_ADVICE}"
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return SourceError(f"{repository} has no revision {revision!r}")
    if isinstance(error, errors.HFValidationError):
        return SourceError(f"there is no file or folder {repository}, and it is not a valid hub name")
    if status in (401, 403, 404):
        return SourceError(
            f"there is no file or folder {repository}, and the hub offers no such model (HTTP {status}). "
            f"Check the spelling. If it is private or gated, {_TOKEN_ADVICE}"
        )
    reason = str(error).strip().partition("\n")[0] or ("no answer" if isinstance(error, TimeoutError) else repr(error))
    return SourceError(f"{repository} is not on this machine or in the cache, and could not be downloaded: {reason}")
