"""`bandsaw bench` runs and verifies its jobs. Their speed is not tested."""

import json
import os

import pytest

SHORT_RUN_FLAGS = ["--lap", "300k", "--batch", "16384"]


def run_bench(run, *arguments, **options):
    return json.loads(run("bench", "--json", *SHORT_RUN_FLAGS, *arguments, **options).stdout)


@pytest.mark.parametrize(
    "job",
    [
        "channelizer channels=300 oversample=2 taps_per_channel=6 format=cu8",
        "channelizer channels=64 keep=5 format=cs16 from=file to=host",
        "channelizer channels=32 format=s16 from=host to=zmq",
        "channelizer channels=48 oversample=4/3 taps_per_channel=4",
        "filter taps=301 decimation=3",
        "fft size=96",
        "fft-multiply-ifft size=256",
        "chain blocks=3",
        "tuner channels=5 decimation=48 format=s16",
        "fft2d size=24",
        "matrix inputs=6 outputs=3",
        "correction remove=both format=cu8",
    ],
)
def test_each_job_kind_is_timed_and_verified(run, device, job, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    [row] = run_bench(run, "--device", device, "--no-baseline", *job.split(), env=environment)
    assert (row["job"], row["device"], row["right"]) == (job, device, True)
    assert 0 < row["error"] < 2e-6  # float32 never equals float64, so something was compared
    assert row["rate"] > 0
    assert (row["copy_limit"] is None) == ("from=" in job)
    assert not list(tmp_path.iterdir())


def test_scan_detects_and_extracts_every_burst(run, device):
    job = "scan bursts=64 format=cu8 from=host to=host"
    [row] = json.loads(
        run("bench", "--json", "--lap", "1M", "--device", device, *job.split()).stdout
    )
    assert (row["job"], row["error"], row["right"]) == (job, 0, True)
    assert row["output_bytes_per_second"] > 0


def test_ratio_is_rate_over_baseline(run, device):
    [row] = run_bench(run, "--device", device, "channelizer", "channels=16", "taps_per_channel=4")
    assert row["ratio"] == pytest.approx(row["rate"] / row["baseline"])


def test_value_lists_expand_to_every_combination(run):
    rows = run_bench(run, "--device", "cpu", "fft", "size=8,12", "format=cs8,cf32")
    assert [row["job"] for row in rows] == [
        "fft size=8 format=cs8",
        "fft size=8",
        "fft size=12 format=cs8",
        "fft size=12",
    ]


def test_operands_filter_standard_jobs(run):
    lines = run("bench", *SHORT_RUN_FLAGS, "--device", "cpu", "chain", "ifft").stdout.splitlines()
    assert [line.split()[6] for line in lines[2:]] == ["fft-multiply-ifft", "chain"]


@pytest.mark.parametrize(
    "arguments, expected_texts",
    [
        ("sawmill", ["'sawmill'"]),
        ("size=4", ["'size=4'", "fft"]),
        ("fft bins=4", ["bins=4", "size, format"]),
        ("fft size=64 device=cpu", ["device=cpu", "size, format"]),
        ("fft size=64,x", ["size", "'x'"]),
        ("fft size=64.5", ["size", "64.5"]),
        ("fft size=1", ["size", "2 to"]),
        ("fft size=", ["size", "''"]),
        ("fft size=8=16", ["size", "8=16"]),
        (f"fft size={64:032}", ["size", "0064"]),
        ("fft format=cs12", ["format", "cs12", "cf32|cs16"]),
        ("channelizer channels=4 decimation=9", ["decimation", "9", "4"]),
        ("channelizer channels=1M taps_per_channel=1k", ["1000000000 taps", "33554432"]),
        ("fft size=64 --lap 0", ["--lap", "'0'"]),
    ],
)
def test_invalid_job_is_rejected(run, arguments, expected_texts):
    result = run("bench", "--device", "cpu", *arguments.split(), status=2)
    assert all(text in result.stderr for text in expected_texts), result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
