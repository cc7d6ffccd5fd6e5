"""Fixtures that all tests share."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("BANDSAW_BUILD", ROOT / "build")).resolve()
BINARY = BUILD / "bin" / "bandsaw"

# Lets every test `import bandsaw`: this checkout's package, on this build's library.
sys.path[:0] = [str(ROOT / "apps" / "python"), str(ROOT / "tests" / "support")]
os.environ["BANDSAW_LIBRARY"] = str(BUILD / "lib" / "libbandsaw.so")
pytest.register_assert_rewrite("harness")


def pytest_configure(config):
    config.addinivalue_line("markers", "sanitizer: a small GPU case to run under compute-sanitizer")


# With BANDSAW_FAIL_ON_SKIP=1, a skip for any other reason is a failure, such as for a missing tool.
EXPECTED_SKIPS = re.compile(
    r"needs a GPU|without CUDA|this GPU|'(torch|cupy)'|[Ss]anitize"
    r"|BANDSAW_(RECORDINGS|FORMAT_SAMPLES)|only root|under nohup|descheduled"
)


def reject_unexpected_skip(report):
    if report.skipped and os.environ.get("BANDSAW_FAIL_ON_SKIP") == "1":
        reason = report.longrepr[2]
        if not EXPECTED_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"unexpected skip: {reason}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    reject_unexpected_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    reject_unexpected_skip((yield).get_result())


@pytest.fixture
def binary():
    return BINARY


@pytest.fixture
def run(tmp_path):
    """Runs the command in the test's own directory and checks its exit status."""

    def run_command(*arguments, status=0, **options):
        options = {"cwd": tmp_path, "text": True, "timeout": 120} | options
        result = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, **options)
        assert result.returncode == status, result.stderr
        return result

    return run_command


@functools.cache
def find_gpu_error():
    probe = (
        "blocks: {a: {type: signal_source, samples: 1}, b: {type: null_sink}}\nconnect: [a -> b]"
    )
    command = [BINARY, "run", "/dev/stdin", "--device", "cuda"]
    result = subprocess.run(command, input=probe, capture_output=True, text=True)
    return result.stderr.strip() if result.returncode else None


def skip_without_gpu(reason):
    (pytest.fail if os.environ.get("BANDSAW_REQUIRE_GPU") == "1" else pytest.skip)(reason)


@pytest.fixture
def gpu():
    if reason := find_gpu_error():
        skip_without_gpu(f"needs a GPU: {reason}")


@pytest.fixture
def cuda_back_end():
    """Requires what planning for a GPU and compiling kernels need."""
    if not (BUILD / "lib" / "bandsaw" / "cuda.so").exists():
        skip_without_gpu("built without CUDA")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return request.param


@pytest.fixture
def running_sum(monkeypatch):
    """Loads the plugin with the block of that name, which keeps state."""
    monkeypatch.setenv(
        "BANDSAW_PLUGIN_PATH", str(BUILD / "tests/fixtures/running_sum/running_sum.so")
    )


@pytest.fixture
def recordings():
    if "BANDSAW_RECORDINGS" not in os.environ:
        pytest.skip("BANDSAW_RECORDINGS does not name the directory of real recordings")
    return Path(os.environ["BANDSAW_RECORDINGS"])
