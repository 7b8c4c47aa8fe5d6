import os

import pytest

from lamina.base import system


def version1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


CGROUPS = {
    "no quota": ("0::/\n", {"cpu.max": "max 100000\n"}, None),
    "no files": ("0::/job\n", {}, None),
    "no membership": (None, {"cpu.max": "200000 100000\n"}, None),
    "whole cores": ("0::/\n", {"cpu.max": "200000 100000\n"}, 2),
    "rounded up": ("0::/job\n", {"job/cpu.max": "250000 100000\n"}, 3),
    "less than a core": ("0::/job\n", {"job/cpu.max": "1000 100000\n"}, 1),
    "a tighter ancestor": ("0::/a/b\n", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
    "a tighter child": ("0::/a/b\n", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "200000 100000"}, 2),
    "another group's quota": ("0::/a\n", {"b/cpu.max": "200000 100000"}, None),
    "a container's root": ("0::/docker/abc\n", {"cpu.max": "400000 100000"}, 4),
    "a colon in the name": ("0::/a:b\n", {"cpu.max": "400000 100000"}, 4),
    "garbage": ("0::/a\n", {"cpu.max": "lots", "a/cpu.max": "100000 0"}, None),
    "version 1": ("5:memory:/job\n4:cpu,cpuacct:/job\n", version1("cpu,cpuacct/job", 300000), 3),
    "version 1 without a quota": ("4:cpu:/job\n", version1("cpu/job", -1), None),
    "another controller": ("4:cpuset:/job\n", version1("cpuset/job", 100000), None),
}


@pytest.mark.parametrize("case", CGROUPS)
def test_cgroup_cores(tmp_path, case):
    membership, files, expected = CGROUPS[case]
    for name, text in files.items():
        path = tmp_path / "cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    if membership is not None:
        (tmp_path / "membership").write_text(membership)
    assert system.cgroup_cores(tmp_path / "cgroup", tmp_path / "membership") == expected


def test_usable_cores():
    assert 1 <= system.usable_cores() <= os.cpu_count()
