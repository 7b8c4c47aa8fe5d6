import hashlib
import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub.constants
import pytest

from lamina.base.extras import require
from lamina.io import FormatError, gguf
from lamina.models.loading import hub as fetching
from lamina.models.loading.file_selection import choose_checkpoint, choose_gguf
from lamina.models.loading.sources import SourceError, resolve

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"
CHECKPOINT = ["config.json", "model.safetensors", "tokenizer.json"]
QUANTIZED = [
    "README.md",
    "config.json",
    "mmproj-F16.gguf",
    "Model-F16.gguf",
    "Model-BF16.gguf",
    "Model-Q4_K_M.gguf",
    "Model-IQ4_XS.gguf",
    "Model-Q6_K.gguf",
    "Model-Q6_K_L.gguf",
    "Q8_0/Model-Q8_0-00002-of-00002.gguf",
    "Q8_0/Model-Q8_0-00001-of-00002.gguf",
]


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A hub in memory behind the client's two calls, with the cache laid out as the client does it."""
    state = SimpleNamespace(files=CHECKPOINT, commit="a" * 40, failure=None, downloads=[])
    root = tmp_path / "cache" / "models--owner--model"

    def model_info(self, repository, revision, timeout):
        if state.failure:
            raise state.failure
        return SimpleNamespace(sha=state.commit, siblings=[SimpleNamespace(rfilename=name) for name in state.files])

    def snapshot_download(repository, revision, allow_patterns):
        state.downloads += allow_patterns
        snapshot = root / "snapshots" / state.commit
        for path, text in {
            root / "refs" / (revision or "main"): state.commit,
            **{snapshot / name: "{}" for name in allow_patterns},
        }.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return snapshot

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(root.parent))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    return state


def test_a_folder(tmp_path):
    (tmp_path / "config.json").write_bytes(b'\xef\xbb\xbf{\r\n"a": "\xc3\xa9"}\r\n')
    (tmp_path / "modules.json").write_text("[]")
    source = resolve(tmp_path)
    assert (source.folder, source.gguf, source.gguf_file) == (tmp_path, None, None)
    assert (source.json("config.json"), source.json("modules.json")) == ({"a": "é"}, [])
    assert source.file("other.json") is source.json("other.json") is None


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'{"a": ', "not valid JSON"), (b"[1]", "JSON object"), (b"{\xe9}", "UTF-8"), (POINTER.encode(), "git lfs pull")],
)
def test_a_damaged_configuration_is_named(tmp_path, content, message):
    (tmp_path / "config.json").write_bytes(content)
    with pytest.raises(SourceError, match=f"config.json.*{message}"):
        resolve(tmp_path).json("config.json")


def test_a_gguf_file_is_known_by_its_content(tmp_path):
    gguf.write(tmp_path / "sha256-1f2e", {"general.name": "blob"}, {})
    source = resolve(str(tmp_path / "sha256-1f2e"))
    assert source.gguf_file.metadata["general.name"] == "blob"
    assert source.file("config.json") is None


@pytest.mark.parametrize(("content", "message"), [(POINTER, "LFS"), ("", "empty"), ("<!DOCTYPE html>", "HTML")])
def test_what_only_has_the_name_of_a_gguf_file(tmp_path, content, message):
    (tmp_path / "model.gguf").write_text(content)
    with pytest.raises(FormatError, match=message):
        resolve(tmp_path / "model.gguf")


def test_a_checkpoint_is_named_by_its_folder(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(SourceError, match="give its folder"):
        resolve(tmp_path / "config.json")
    with pytest.raises(SourceError, match="needs a hub name"):
        resolve(tmp_path, revision="main")


def test_a_folder_of_gguf_files(tmp_path):
    for kind in ("q8_0", "q4_0"):
        gguf.write(tmp_path / f"model-{kind}.gguf", {}, {})
    assert resolve(tmp_path).gguf.name == "model-q4_0.gguf"
    assert resolve(f"{tmp_path}:Q8_0").gguf.name == "model-q8_0.gguf"


@pytest.mark.parametrize(
    "name", ["./gpt2", "/no/such", "a/b/c", "model.gguf", "runs/last", "~/x/y", Path("a/b"), "trained"]
)
def test_a_mistyped_path_does_not_go_to_the_hub(hub, name):
    Path("runs").mkdir()
    Path("trained2").mkdir()
    Path("trained2/config.json").touch()
    with pytest.raises(SourceError, match="there is no file or folder"):
        resolve(name)
    assert not hub.downloads


def test_a_near_miss_is_suggested(tmp_path):
    (tmp_path / "model-q4_0.gguf").touch()
    with pytest.raises(SourceError, match=r"did you mean .*model-q4_0\.gguf"):
        resolve(tmp_path / "model-q40.gguf")


@pytest.mark.parametrize("prefix", ["hf://", "hf.co/", "https://huggingface.co/"])
def test_a_prefix_always_means_the_hub(hub, prefix):
    Path("owner").mkdir()
    assert resolve(f"{prefix}owner/model").json("config.json") == {}


def test_local_files_do_not_import_the_hub_client(tmp_path):
    program = (
        "import sys; from lamina.models.tokenizers import loading as t; t.resolve(sys.argv[1]); print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=True)
    assert not {"huggingface_hub", "tokenizers", "jinja2"} & set(modules.stdout.split())


def test_only_what_is_needed_is_chosen():
    needed = [*CHECKPOINT, "modules.json", "1_Pooling/config.json", "preprocessor_config.json", "chat_template.jinja"]
    others = ["pytorch_model.bin", "consolidated.safetensors", "onnx/config.json", "vocab.txt", "m.gguf", "README.md"]
    assert sorted(choose_checkpoint("x", others + needed)) == sorted(needed)
    old = [
        "config.json",
        "vocab.json",
        "merges.txt",
        "pytorch_model.bin.index.json",
        "pytorch_model-00001-of-00001.bin",
    ]
    assert choose_checkpoint("x", [*old, "training_args.bin"]) == old
    with pytest.raises(SourceError, match="no weights"):
        choose_checkpoint("x", ["config.json", "model.onnx"])


@pytest.mark.parametrize(
    ("tag", "expected"),
    [
        (None, ["Model-Q4_K_M.gguf"]),
        ("f16", ["Model-F16.gguf"]),
        ("Q6_K", ["Model-Q6_K.gguf"]),
        ("Model-IQ4_XS.gguf", ["Model-IQ4_XS.gguf"]),
        ("Q8_0", sorted(QUANTIZED[-2:])),
    ],
)
def test_a_tag_picks_a_gguf_model(hub, tag, expected):
    hub.files = QUANTIZED
    source = resolve("owner/model" + (f":{tag}" if tag else ""))
    assert hub.downloads == expected
    assert source.gguf.as_posix().endswith(expected[0])


def test_the_choices_are_listed():
    with pytest.raises(SourceError, match=r"no GGUF file for 'Q4_K'.* BF16, F16, IQ4_XS, Q4_K_M, Q6_K, Q6_K_L, Q8_0$"):
        choose_gguf("x", QUANTIZED, "Q4_K")
    with pytest.raises(SourceError, match=r"several.*large-q4_0, small-q4_0$"):
        choose_gguf("x", ["small-q4_0.gguf", "large-q4_0.gguf"], None)
    with pytest.raises(SourceError, match="only 1 of the 2 parts"):
        choose_gguf("x", QUANTIZED[:-1], "Q8_0")
    assert choose_gguf("x", ["m-q4_0-00001-of-00002.gguf", "m-q4_0.gguf"], None) == ["m-q4_0.gguf"]


def test_a_download_is_repeated_only_for_a_new_commit(hub):
    assert resolve("owner/model") == resolve("owner/model")
    assert sorted(hub.downloads) == CHECKPOINT
    hub.commit = "b" * 40
    assert resolve("owner/model").folder.name == hub.commit


def test_with_no_network_only_what_is_cached_loads(hub):
    hub.files = QUANTIZED
    online = resolve("owner/model:Q8_0")
    hub.failure = ConnectionError("unreachable")
    assert resolve("owner/model:Q8_0") == online
    for name, revision in (("owner/model:F16", None), ("owner/model:Q8_0", "v2"), ("owner/other", None)):
        with pytest.raises(SourceError, match="could not be downloaded: unreachable"):
            resolve(name, revision=revision)
    online.gguf.unlink()
    with pytest.raises(SourceError, match="could not be downloaded"):
        resolve("owner/model:Q8_0")


def test_with_no_network_a_partial_copy_is_refused_and_another_librarys_is_used(hub, tmp_path):
    online = resolve("owner/model")
    hub.failure = ConnectionError("unreachable")
    online.file("tokenizer.json").unlink()
    with pytest.raises(SourceError, match="could not be downloaded"):
        resolve("owner/model")
    shutil.rmtree(tmp_path / "assets")
    assert resolve("owner/model") == online


def test_a_cached_model_does_not_wait_for_a_silent_hub(hub, monkeypatch):
    online, released = resolve("owner/model"), threading.Event()
    monkeypatch.setattr(fetching, "_TIMEOUT_WITH_COPY", 0.01)
    monkeypatch.setattr(huggingface_hub.HfApi, "model_info", lambda *_, **__: released.wait())
    assert resolve("owner/model") == online
    released.set()


class Hub(BaseHTTPRequestHandler):
    """Enough of the hub's protocol for the real client. A model's name says how it is refused."""

    def do_GET(self):
        status, headers, body = 200, {"X-Repo-Commit": "c" * 40}, b"{}"
        if "/missing" in self.path:
            status, headers = 401, {"X-Error-Code": "RepoNotFound"}
        elif "/revision/v9" in self.path:
            status, headers = 404, {"X-Error-Code": "RevisionNotFound"}
        elif "/gated/resolve/" in self.path:
            status, headers = 401, {"X-Error-Code": "GatedRepo"}
        elif "/tree/" in self.path:
            body = json.dumps([{"type": "file", "path": name, "size": 2, "oid": name} for name in CHECKPOINT]).encode()
        elif self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in CHECKPOINT]
            body = json.dumps({"id": "owner/model", "sha": "c" * 40, "siblings": siblings}).encode()
        self.send_response(status)
        headers |= {"Content-Length": len(body), "ETag": hashlib.sha1(self.path.encode()).hexdigest()}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


def test_the_real_client_against_a_loopback_hub(tmp_path, monkeypatch):
    program = """
from lamina.models.loading.sources import SourceError, resolve
for name, revision in [("model", None), ("gated", None), ("missing", None), ("model", "v9")]:
    try:
        print(resolve(f"owner/{name}", revision=revision).json("config.json"))
    except SourceError as error:
        print(error)
"""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": tmp_path, "HF_TOKEN": ""}
        settings |= {"HF_HUB_CACHE": tmp_path, "HF_HUB_OFFLINE": 0, "HF_HUB_DISABLE_TELEMETRY": 1, "no_proxy": "*"}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
        server.shutdown()
    assert result.returncode == 0, result.stderr
    loaded, gated, missing, revision = result.stdout.splitlines()
    assert loaded == "{}"
    assert "is gated" in gated and "HF_TOKEN" in gated
    assert "no file or folder owner/missing" in missing and "no such model" in missing
    assert "no revision 'v9'" in revision


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.delitem(sys.modules, "PIL.Image", raising=False)
    with pytest.raises(ImportError, match=r'pillow.*pip install ".\[models\]"'):
        require("PIL.Image", "models")


def test_a_tokenizers_library_with_another_api_is_named(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.0")
    with pytest.raises(ImportError, match=r"tokenizers 1\.0\.0 has another API"):
        require("tokenizers", "models")
