"""The example and the benchmarks, at tiny sizes. Downloads come from a server on loopback."""

import gzip
import hashlib
import importlib
import json
import re
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest

import lamina

ROOT = Path(__file__).parents[2]
LABELS = np.arange(100, dtype=np.uint8) % 10
IMAGES = (255 * (np.arange(28) // 2 == LABELS[:, None, None]).repeat(28, 1)).astype(np.uint8)  # a stripe for each class


def idx(array):
    return struct.pack(f">3xB{array.ndim}I", array.ndim, *array.shape) + array.tobytes()


@pytest.fixture
def served():
    """The files on the server, by name."""
    return {}


@pytest.fixture
def data(monkeypatch, served):
    """The example's loader, made to expect a small data set, and to fetch it from `served`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = served.get(self.path[1:])
            self.send_response(200 if body else 404)
            self.end_headers()
            self.wfile.write(body or b"")

    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    module = importlib.import_module("fashion_mnist_data")
    for name in module.CHECKSUMS:
        contents = idx(IMAGES if "images" in name else LABELS)
        served[name] = gzip.compress(contents)
        monkeypatch.setitem(module.CHECKSUMS, name, hashlib.sha256(contents).hexdigest())
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(module, "ADDRESS", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield module
        server.shutdown()


def test_files_are_downloaded_once(data, served, tmp_path):
    for _ in range(2):
        images, labels = data.load("test", tmp_path / "new")
        np.testing.assert_array_equal(images, IMAGES)
        np.testing.assert_array_equal(labels, LABELS.astype(np.int64), strict=True)
        served.clear()
    assert len(list((tmp_path / "new").iterdir())) == 2


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (None, "cannot download .*404"),
        (b"<html>Sign in</html>", "is damaged"),
        (gzip.compress(idx(IMAGES))[:-20], "is damaged"),
        (gzip.compress(idx(IMAGES[1:])), "is damaged"),
    ],
    ids=["missing", "a web page", "truncated", "other contents"],
)
def test_a_bad_download_leaves_no_file(data, served, tmp_path, body, cause):
    served["t10k-images-idx3-ubyte.gz"] = body
    with pytest.raises(data.DatasetError, match=cause):
        data.load("test", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_damaged_file_is_named(data, tmp_path):
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(b"junk")
    with pytest.raises(data.DatasetError, match=re.escape(f"{tmp_path / 't10k-images-idx3-ubyte.gz'} is damaged")):
        data.load("test", tmp_path)


def test_the_example_learns(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["fashion_mnist.py", "--data", str(tmp_path), "--epochs", "6"])
    importlib.import_module("fashion_mnist").main()
    assert re.search(r"epoch 6  loss 0\.\d+  test accuracy 100", capsys.readouterr().out)


def benchmark(tmp_path, script, *arguments):
    path = tmp_path / "results.json"
    subprocess.run([sys.executable, ROOT / "benchmarks" / script, "--json", path, *arguments], check=True)
    return json.loads(path.read_text())


def test_peak_measures_each_thread_count(tmp_path):
    peaks = benchmark(tmp_path, "peak.py", "--megabytes", "1", "--runs", "1", "--threads", "2")["peaks_by_threads"]
    assert list(peaks) == ["1", "2"]
    assert all(len(figures) == 5 and min(figures.values()) > 0 for figures in peaks.values())


def test_run_times_the_chosen_case(tmp_path):
    peaks = tmp_path / "peaks.json"
    peaks.write_text(json.dumps({"peaks_by_threads": {"1": {"sums, GFLOP/s": 100, "read, GB/s": 10}}}))
    options = "--rounds", "1", "--seconds", "0.01", "--threads", "1", "--peaks", peaks
    ((name, row),) = benchmark(tmp_path, "run.py", "overhead", "--only", "tanh", *options)["suites"]["overhead"].items()
    assert name == "tanh"
    assert 0 < row["seconds"]["Lamina"] < 0.1
    assert row["limit"]["share"] == pytest.approx(2 * 4 * 6 * 4 / row["seconds"]["Lamina"] / 10e9)


@pytest.mark.parametrize("mode", [lambda function: function, lamina.compile], ids=["eager", "compiled"])
def test_work_is_counted_from_plans(mode, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    a, b = (lamina.ones(shape, device="reference") for shape in [(3, 5), (5, 7)])
    with importlib.import_module("work").Work() as work:
        mode(lambda: a @ b)()
    assert (work.operations, work.bytes) == (2 * 3 * 5 * 7, 4 * (3 * 5 + 5 * 7 + 3 * 7))


def test_the_chart_has_a_bar_for_each_comparison(tmp_path):
    pytest.importorskip("matplotlib")
    row = {"ratio": 1.5, "limit": {"unit": "GB/s", "share": 0.25}, "seconds": {"PyTorch": 5, "Lamina": 4}}
    hardware = {"processor": "Abacus", "target": "avx2", "threads": 1}
    (tmp_path / "run.json").write_text(json.dumps({"hardware": hardware, "suites": {"compiled": {"LSTM": row}}}))
    script = ROOT / "tools" / "draw_benchmarks.py"
    subprocess.run([sys.executable, script, "run.json", "--output", "chart.svg"], cwd=tmp_path, check=True)
    chart = (tmp_path / "chart.svg").read_text(encoding="utf-8")
    assert "1.50×   25% of peak GB/s" in chart and "1.25×" in chart
