"""As a script: small files that chance would never make, each of which could hang a reader or exhaust its memory."""

import json
import pickle
import sys
from pathlib import Path

import pytest
from hardening.fuzzers import rewrite, with_pickle
from hardening.fuzzing import cap_memory, capped
from models.checkpoints import tiny_model

import lamina
from lamina import models

SHARED_TUPLES = b")" + b"2\x86" * 60  # each is a pair of the one before
SHARED_LISTS = b"]q\0" + b"0(h\0h\0lq\0" * 60
DEEP_TUPLE = b")" + b"\x85" * 1_000_000
STORAGE = b"(Vstorage\nctorch\nDoubleStorage\nV0\nVcpu\nK\x0ctQ"
REBUILD = b"ctorch._utils\n_rebuild_tensor_v2\n(" + STORAGE + b"K\0"
PICKLES = {
    "a key that doubles": b"}" + SHARED_TUPLES + b"Ns",
    "a deep key": b"}(" + DEEP_TUPLE + b"Nu",
    "a deep member": b"\x8f(" + DEEP_TUPLE + b"\x90",
    "a member that doubles": b"cbuiltins\nset\n" + SHARED_TUPLES + b"\x85\x85R",
    "a shape that doubles": REBUILD + SHARED_LISTS + b")tR",
    "copies of one list": b"cbuiltins\nset\nq\0("
    + b"".join(b"I%d\n" % n for n in range(30_000))
    + b"l\x85q\1"
    + b"h\0h\1R" * 30_000,
    "gigabytes to negate": REBUILD + b"(I200000000\nt(K\0t\x89N}Vneg\n\x88stR",
}


def legacy(position, pickled):
    """PyTorch's old format, with one of its five pickles replaced."""
    pickles = [pickle.dumps(x, 2) for x in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, {}, [])]
    pickles[position] = b"\x80\2" + pickled + b"."
    return b"".join(pickles)


def main(folder):
    models.save_adapters(models.add_adapters(tiny_model(), 2), folder)
    config, model = json.loads((folder / "adapter_config.json").read_text()), tiny_model()
    files = [with_pickle(folder / f"{name}.pt", lambda _, x=x: b"\x80\2" + x + b".") for name, x in PICKLES.items()]
    olds = {1: SHARED_LISTS, 3: PICKLES["a deep key"], 4: SHARED_TUPLES + b"\x85"}
    files += [rewrite(folder / f"{position}.bin", legacy(position, x)) for position, x in olds.items()]
    cap_memory()
    for path in files:
        print(path.name, flush=True)
        for read, error in (lamina.load, pickle.UnpicklingError), (lamina.io.load_tensors, lamina.io.FormatError):
            with capped(), pytest.raises(error, match="past the limit"):
                read(path)
    for pattern in ("(.*)*x", ".*" * 30 + "x", "(.|.)" * 30 + "x"):
        print(pattern, flush=True)
        (folder / "adapter_config.json").write_text(json.dumps(config | {"rank_pattern": {pattern: 2}}))
        with capped(), pytest.raises(models.ModelError, match="past the limit"):
            models.load_adapters(model, folder)
    print("all refused")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
