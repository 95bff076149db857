"""Every scan (each C path, under sanitizers and emulation too, and the numba twin) against NumPy."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ragward.kernels.scan import ScanQuery, scan_blocks, scan_paths
from ragward.kernels.structs import dtype_of

NATIVE = Path(__file__).parents[2] / "engine" / "native"
C_PATHS = [path for path in scan_paths() if path.pointer]

problems = st.tuples(st.integers(0, 2**32), st.integers(1, 5), st.sampled_from([2, 8, 48, 128, 546, 2048]))


def make_problem(seed, blocks, code_bytes):
    random = np.random.default_rng(seed)
    highest = min(60, 0xFFFF // (2 * code_bytes))
    lowest = highest if seed % 4 == 0 else 0  # the largest sums that may occur
    return (
        random.integers(0, 256, blocks * code_bytes * 64, np.uint8),
        random.normal(size=blocks * 128).astype(np.float32),
        random.choice([0, 1, -1, -(2**63)], blocks),
        random.integers(lowest, highest + 1, code_bytes * 32, np.uint8),
        np.array([ScanQuery(slope=1 / code_bytes, intercept=-30, centroid_dot=0.25)], dtype_of(ScanQuery)),
    )


def assert_right(problem, bounds, block_max):
    codes, factors, bitmap, tables, (query,) = problem
    by_row = codes.reshape(len(bitmap), -1, 32, 2).transpose(0, 3, 2, 1).reshape(len(bitmap), 64, -1)
    tables, byte = tables.reshape(-1, 2, 16).astype(int), np.arange(by_row.shape[2])
    sums = (tables[byte, 0, by_row & 15] + tables[byte, 1, by_row >> 4]).sum(axis=2)
    scales, offsets = factors.reshape(-1, 2, 64).transpose(1, 0, 2)
    expected = (sums * query.slope + query.intercept) * scales + offsets + query.centroid_dot
    np.testing.assert_allclose(bounds.reshape(-1, 64), expected * (bitmap != 0)[:, None], atol=1e-4)
    np.testing.assert_allclose(block_max, np.where(bitmap, expected.max(axis=1), -np.inf), atol=1e-4)


def outputs_for(problem):
    return np.zeros(64 * len(problem[2]), np.float32), np.zeros(len(problem[2]), np.float32)


def need(*tools):
    """CI installs these tools, so there a missing one is a failure."""
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def build_driver(folder, compiler, *flags):
    sources = [Path(__file__).with_name("scan_driver.c"), *NATIVE.glob("*.c")]
    command = [compiler, "-O2", "-Wall", "-Wextra", "-Werror", *flags, f"-I{NATIVE}", *sources]
    subprocess.run([*command, "-o", folder / "driver"], check=True)
    return folder / "driver"


def check_driver(*command):
    @settings(max_examples=20)
    @given(problems)
    def check(arguments):
        problem = make_problem(*arguments)
        given_bytes = b"".join(array.tobytes() for array in (np.array(arguments[1:]), *problem))
        environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
        done = subprocess.run(command, input=given_bytes, stdout=subprocess.PIPE, env=environment, check=True)
        assert_right(problem, *np.split(np.frombuffer(done.stdout, np.float32), [64 * arguments[1]]))

    check()


@numba.njit
def twin(codes, factors, bitmap, tables, query, bounds, block_max):
    scan_blocks(codes, factors, bitmap, tables, query, bounds, block_max)


@given(problems)
def test_the_numba_twin_matches_numpy(arguments):
    problem = make_problem(*arguments)
    outputs = outputs_for(problem)
    twin(*problem, *outputs)
    assert_right(problem, *outputs)


@pytest.mark.parametrize("path", C_PATHS, ids=lambda path: path.name)
@given(problems)
def test_each_installed_c_path_matches_numpy(path, arguments):
    problem = make_problem(*arguments)
    outputs = outputs_for(problem)
    pointers = [array.ctypes.data for array in (*problem, *outputs)]
    ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 9)(path.pointer)(*pointers[:3], *arguments[1:], *pointers[3:])
    assert_right(problem, *outputs)


def test_the_c_paths_are_clean_under_sanitizers(tmp_path, monkeypatch):
    monkeypatch.delenv("LD_PRELOAD", raising=False)  # the sanitizer must be the first library
    need("gcc")
    driver = build_driver(tmp_path, "gcc", "-fsanitize=address,undefined", "-fno-sanitize-recover", "-no-pie")
    assert C_PATHS, "a compiler is here, so the C core should have been built"
    for path in C_PATHS:
        check_driver(driver, path.name)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="on Arm it runs natively")
def test_neon_matches_numpy_under_emulation(tmp_path):
    need("aarch64-linux-gnu-gcc", "qemu-aarch64")
    check_driver("qemu-aarch64", build_driver(tmp_path, "aarch64-linux-gnu-gcc", "-static"), "neon")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the older CPUs are x86")
@pytest.mark.parametrize(("cpu", "name"), [("Nehalem", "avx2"), ("Haswell", "avx512")])
def test_an_older_cpu_is_not_offered_a_path_that_it_lacks(tmp_path, cpu, name):
    need("gcc", "qemu-x86_64")
    command = ["qemu-x86_64", "-cpu", cpu, build_driver(tmp_path, "gcc"), name]
    assert subprocess.run(command, input=b"", capture_output=True).returncode == 3


def test_a_path_can_be_forced_but_only_one_that_runs_here():
    def choose(name):
        script = "from ragward.kernels.scan import chosen_scan; print(*chosen_scan())"
        environment = {**os.environ, "RAGWARD_SCAN": name}
        return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)

    assert choose("numba").stdout == "numba 0\n"
    assert "InvalidInputError: RAGWARD_SCAN" in choose("sse").stderr
