"""A GPU that runs out of memory or faults ends the run with an error message."""

import os

import numpy as np
import pytest

from conftest import BUILD
from recording_files import describe_file_sink, read_sigmf, write_flowgraph

TONE = {"type": "signal_source", "signal": "tone", "offset": 0, "samples": 10**7, "device": "cpu"}


@pytest.fixture
def run_failing_chain(run, tmp_path, gpu):
    def run_chain(*blocks):
        graph = write_flowgraph(tmp_path, *blocks, describe_file_sink("y.sigmf-meta"))
        plugins = {
            "BANDSAW_PLUGIN_PATH": str(BUILD / "tests" / "fixtures" / "probe_plugin" / "good")
        }
        result = run(
            "run", graph, "--device=cuda", "--batch=10k", status=1, env=os.environ | plugins
        )
        return result.stderr.splitlines()[-1]

    return run_chain


def test_out_of_memory(run_failing_chain, tmp_path):
    message = run_failing_chain(TONE, {"type": "probe", "memory": 2**40})
    assert "b1: cuda:0: allocating 1048576 MiB: out of memory" in message
    assert not list(tmp_path.glob("y.*"))


def test_kernel_fault(run_failing_chain, tmp_path):
    message = run_failing_chain(TONE, {"type": "probe", "fault_at": 5 * 10**6})
    assert "cuda:0" in message and "illegal memory access" in message
    _, samples = read_sigmf(tmp_path / "y")
    assert 0 < len(samples) <= 5 * 10**6 and np.allclose(samples, 0.25)
