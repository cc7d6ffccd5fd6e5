"""Jobs on a GPU that reports and enforces the limits of other devices, through restricted_gpu.c."""

import json
import os
import re

import numpy as np
import pytest

import harness
import references
from conftest import BUILD
from recording_files import describe_file_sink, describe_file_source, write_flowgraph

# Values of CUdevice_attribute.
UNIFIED_ADDRESSING, VIRTUAL_MEMORY_MANAGEMENT, CLUSTER_LAUNCH = 41, 102, 120
REJECTED_CLUSTER = "restricted_gpu: rejected a cluster"


@pytest.fixture
def run_restricted(run, gpu):
    def run_with_limits(limits, *arguments, **options):
        libraries = [
            os.environ.get("LD_PRELOAD", ""),
            str(BUILD / "tests/fixtures/restricted_gpu/restricted_gpu.so"),
        ]
        variables = {f"RESTRICTED_GPU_{name}": str(value) for name, value in limits.items()}
        environment = os.environ | variables | {"LD_PRELOAD": " ".join(libraries)}
        return run(*arguments, env=environment, **options)

    return run_with_limits


@pytest.fixture
def check_channelizer(run_restricted, tmp_path):
    """Compares a channelizer's output with float64. Returns its cluster size and stderr."""

    def run_and_compare(limits, channels=8192):
        rng = harness.create_rng("restricted", channels)
        samples, taps = (
            harness.generate_noise(rng, 70 * channels),
            harness.generate_taps(rng, 16 * channels),
        )
        samples.astype(np.complex64).tofile(tmp_path / "in.cf32")
        taps.tofile(tmp_path / "taps.f32")
        graph = write_flowgraph(
            tmp_path,
            describe_file_source("in.cf32", rate=1e6),
            {"type": "channelizer", "channels": channels, "oversample": 1, "taps": "taps.f32"},
            describe_file_sink("-"),
        )
        options = [graph, "--device=cuda", f"--batch={24 * channels}"]
        result = run_restricted(limits, "run", *options, text=False)
        actual = np.frombuffer(result.stdout, np.complex64).reshape(-1, channels)
        harness.assert_close(actual, references.channelize(samples, taps, channels, channels))
        match = re.search(r"clusters of (\d+)", run_restricted(limits, "plan", *options).stdout)
        return int(match[1]) if match else 1, result.stderr.decode()

    return run_and_compare


@pytest.mark.parametrize("size", [8, 4, 1])
def test_plan_uses_reported_cluster_limit(check_channelizer, size):
    cluster_size, stderr = check_channelizer({"CLUSTER_SIZE": size})
    assert cluster_size <= size and REJECTED_CLUSTER not in stderr


@pytest.mark.parametrize("limit", ["RESIDENT_CLUSTER_SIZE", "ACCEPTED_CLUSTER_SIZE"])
def test_rejected_cluster_is_replanned(check_channelizer, limit):
    unrestricted_size, _ = check_channelizer({})
    if unrestricted_size == 1:
        pytest.skip("this GPU does not run the job in clusters")
    cluster_size, stderr = check_channelizer({limit: unrestricted_size // 2})
    assert cluster_size <= unrestricted_size // 2 and REJECTED_CLUSTER in stderr


@pytest.mark.parametrize(
    "limits",
    [{"DISABLED_ATTRIBUTE": CLUSTER_LAUNCH}, {"NVRTC_VERSION": 1200}, {"NVRTC_ARCHITECTURE": 75}],
    ids=str,
)
def test_clusters_require_device_and_compiler_support(check_channelizer, limits):
    cluster_size, _ = check_channelizer(limits)
    assert cluster_size == 1


@pytest.mark.parametrize("channels", [1024, 8192])
@pytest.mark.parametrize(
    "limits",
    [
        pytest.param({"CLUSTER_SIZE": 8, "SHARED_BYTES": 99 << 10}, id="capability-12"),
        pytest.param({"CLUSTER_SIZE": 2, "MULTIPROCESSORS": 7}, id="small-partition"),
        pytest.param({"CLUSTER_SIZE": 1, "SHARED_BYTES": 48 << 10}, id="capability-6"),
        pytest.param({"GRANULARITY": 64 << 20}, id="granularity"),
    ],
)
def test_channelizer_fits_device_limits(check_channelizer, limits, channels):
    cluster_size, _ = check_channelizer(limits, channels)
    assert cluster_size <= limits.get("CLUSTER_SIZE", cluster_size)


def test_rings_stay_pageable_if_pinning_fails(check_channelizer):
    _, stderr = check_channelizer({"PINNED_BYTES": 0}, 1024)
    assert stderr.count("stays pageable") == 2


@pytest.mark.parametrize("pinned_bytes", [0, 1 << 40])
@pytest.mark.parametrize(
    "job",
    [
        "scan bursts=64 format=cu8",
        "fm channels=192 open=10 audio_decimation=3 format=cs8",
        "tuner channels=5 decimation=48 format=s16",
        "matrix inputs=64",
    ],
)
def test_kernels_get_no_host_pointers(run_restricted, job, pinned_bytes):
    limits = {"HOST_POINTERS": 0, "PINNED_BYTES": pinned_bytes, "SHARED_BYTES": 48 << 10}
    options = ["--json", "--no-baseline", "--lap=1M", "--device=cuda"]
    result = run_restricted(limits, "bench", *options, *job.split(), "from=host", "to=host")
    [row] = json.loads(result.stdout)
    assert row["right"]


@pytest.mark.parametrize(
    "attribute, feature",
    [
        (UNIFIED_ADDRESSING, "unified addressing"),
        (VIRTUAL_MEMORY_MANAGEMENT, "virtual memory management"),
    ],
)
def test_missing_feature_is_reported_in_planning(run_restricted, tmp_path, attribute, feature):
    graph = write_flowgraph(
        tmp_path, {"type": "signal_source", "samples": 1}, {"type": "null_sink"}
    )
    limits = {"DISABLED_ATTRIBUTE": attribute}
    result = run_restricted(limits, "run", graph, "--device=cuda", status=2)
    assert f"does not support {feature}" in result.stderr


def test_unschedulable_kernel_fails_the_run(run_restricted, tmp_path):
    graph = write_flowgraph(
        tmp_path,
        {"type": "signal_source", "samples": 1000, "channels": 2, "device": "cpu"},
        {"type": "matrix", "weights": [1, 2]},
        {"type": "null_sink"},
    )
    result = run_restricted({"RESIDENT_BLOCKS": 0}, "run", graph, "--device=cuda", status=1)
    assert "cannot schedule the kernel" in result.stderr


@pytest.mark.parametrize("capability, max_size", [("8.6", 1), ("9.0", 16), ("12.0", 8)])
def test_plan_for_capability_limits_cluster(run, tmp_path, cuda_back_end, capability, max_size):
    graph = write_flowgraph(
        tmp_path,
        {"type": "signal_source"},
        {"type": "channelizer", "channels": 8192, "oversample": 1, "taps_per_channel": 4},
        {"type": "null_sink"},
    )
    match = re.search(r"clusters of (\d+)", run("plan", graph, "--capability", capability).stdout)
    assert (int(match[1]) if match else 1) == max_size
