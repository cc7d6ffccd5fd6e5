"""Raw files, their names, and pipes."""

import os
import subprocess
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recording_files import (
    build_wav,
    describe_file_sink,
    describe_file_source,
    generate_components,
    get_error_message,
    get_info,
    read_with_file_source,
    scale_components,
    write_flowgraph,
)

EXTENSIONS = {
    "cu8": "cu8 CU8 uc8 complex16u",
    "ci8": "cs8 sc8 C8 complex16s",
    "ci16_le": "cs16 sc16 C16 complex32s",
    "cu16_le": "cu16 complex32u",
    "cf32_le": "cf32 fc32 cfile Complex",
    "cf64_le": "cf64 fc64",
    "rf32_le": "f32",
    "ri16_le": "s16",
}


@pytest.mark.parametrize("datatype", EXTENSIONS)
def test_extension_determines_format(run, tmp_path, datatype):
    for extension in EXTENSIONS[datatype].split():
        (tmp_path / f"x.{extension}").write_bytes(bytes(16))
        assert get_info(run, f"x.{extension}", "--rate", "1k")["datatype"] == datatype


@pytest.mark.parametrize(
    ("name", "frequency", "rate"),
    [
        ("g001_433.92M_250k.cu8", 433.92e6, 250e3),
        ("G001_868.3m_1024K.CU8", 868.3e6, 1024e3),
        ("5n1 2.4GHz 20Msps.cs8", 2.4e9, 20e6),
        ("x-14074kHz-48000sps.cf32", 14074e3, 48e3),
        ("take.433.92M.250k.cu8", 433.92e6, 250e3),
        ("f007th_1000k.cs8", None, 1e6),
        ("gqrx_20240501_120000_145500000_1800000_fc.raw", 145.5e6, 1.8e6),
    ],
)
def test_filename_determines_frequency_and_rate(run, tmp_path, name, frequency, rate):
    directory = tmp_path / "99M_7k"
    directory.mkdir()
    (directory / name).write_bytes(bytes(16))
    properties = get_info(run, directory / name)
    assert (properties["frequency"], properties["sample_rate"]) == (frequency, rate)
    assert properties["datetime"] == ("2024-05-01T12:00:00.000000Z" if "gqrx" in name else None)


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("x.cu8", "--rate"),
        ("x_250k.iq", "--format"),
        ("x_250k.raw", "--format"),
        ("x_100M_2.4M_250k.cu8", "--freq"),
        ("x_433,92M_250k.cu8", "--freq"),
        ("x_12.5k_2048k.cu8", "--rate"),
    ],
)
def test_unknown_or_ambiguous_parameter_is_requested(run, tmp_path, name, flag):
    (tmp_path / name).write_bytes(bytes(16))
    assert flag in get_error_message(run, "info", name)
    properties = get_info(run, name, "--format", "cs16", "--rate", "2M", "--freq", "0")
    assert [properties[key] for key in ("datatype", "sample_rate", "frequency")] == [
        "ci16_le",
        2e6,
        0,
    ]


def test_portapack_sidecar_file(run, tmp_path):
    (tmp_path / "BBD_0001.C16").write_bytes(bytes(16))
    (tmp_path / "BBD_0001.TXT").write_text("sample_rate=500000\r\ncenter_frequency=315000000\r\n")
    properties = get_info(run, "BBD_0001.C16")
    assert (properties["frequency"], properties["sample_rate"], properties["samples"]) == (
        315e6,
        500e3,
        4,
    )


def test_info_as_text(run, tmp_path):
    (tmp_path / "x_433.92M_250k.cu8").write_bytes(bytes(1000))
    lines = dict(
        line.split(None, 1) for line in run("info", "x_433.92M_250k.cu8").stdout.splitlines()
    )
    assert lines == {
        "datatype": "cu8",
        "sample_rate": "250ksps",
        "frequency": "433.92MHz",
        "channels": "1",
        "samples": "500",
        "duration": "0.002 s",
    }


def test_invalid_input_is_rejected(run, tmp_path):
    (tmp_path / "x.cu8.gz").write_bytes(b"\x1f\x8b" + bytes(100))
    assert "No such file" in get_error_message(run, "info", "missing.cu8")
    assert "directory" in get_error_message(run, "info", ".")
    assert "decompress" in get_error_message(
        run, "info", "x.cu8.gz", "--format", "cu8", "--rate", "1k"
    )
    assert "unknown format" in get_error_message(run, "info", "x.cu8.gz", "--format", "cs12")


@pytest.mark.parametrize("path", ["x.cf32", "-"])
def test_partial_last_sample_is_reported(run, tmp_path, path):
    data = generate_components("cf32_le", 4635).tobytes()[:37075]
    (tmp_path / "x.cf32").write_bytes(data)
    samples, stderr = read_with_file_source(run, tmp_path, path, stdin=data, format="cf32", rate=1)
    assert samples.tobytes() == data[: 4634 * 8]
    assert "3 trailing bytes" in stderr


@pytest.mark.parametrize("path", ["x.cs16", "-"])
@pytest.mark.parametrize(("start", "count"), [(0, 1), (7, 100_000), (299_990, 1000)])
def test_start_and_count(run, tmp_path, path, start, count):
    data = generate_components("ci16_le", 3 * 300_000)
    data.tofile(tmp_path / "x.cs16")
    params = {"format": "cs16", "rate": 1, "channels": 3, "start": start, "count": count}
    samples, _ = read_with_file_source(run, tmp_path, path, stdin=data.tobytes(), **params)
    assert_array_equal(samples, scale_components(data)[6 * start : 6 * (start + count)])


def test_start_past_end_is_rejected(run, tmp_path):
    (tmp_path / "x_1k.cu8").write_bytes(bytes(20))
    assert "only 10 samples" in get_error_message(run, "info", "x_1k.cu8", "--start", 10)


@pytest.mark.parametrize("path", ["x.cu8", "-"])
def test_empty_input_yields_no_samples(run, tmp_path, path):
    (tmp_path / "x.cu8").touch()
    assert read_with_file_source(run, tmp_path, path, stdin=b"", format="cu8", rate=1)[0].size == 0


def test_fifo_writes_may_split_samples(run, tmp_path):
    data = generate_components("ci16_le", 50)
    os.mkfifo(tmp_path / "fifo")

    def write_in_small_chunks():
        with open(tmp_path / "fifo", "wb", buffering=0) as fifo:
            for start in range(0, data.nbytes, 7):
                fifo.write(data.tobytes()[start : start + 7])
                time.sleep(0.002)

    threading.Thread(target=write_in_small_chunks, daemon=True).start()
    samples, stderr = read_with_file_source(run, tmp_path, "fifo", format="cs16", rate=1)
    assert_array_equal(samples, scale_components(data))
    assert stderr == ""


def test_redirected_stdin_is_read_from_current_offset(run, tmp_path):
    data = generate_components("cu8", 100)
    data.tofile(tmp_path / "x")
    graph = write_flowgraph(
        tmp_path, describe_file_source("-", format="cu8", rate=1), describe_file_sink("out.cu8")
    )
    with open(tmp_path / "x", "rb", buffering=0) as file:
        file.seek(10)
        run("run", graph, stdin=file)
    assert (tmp_path / "out.cu8").read_bytes() == data[10:].tobytes()


def test_pipe_of_unknown_format_is_rejected_even_without_data(run, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert "--format" in get_error_message(run, "info", "fifo", "--rate", "1k")
    assert "--format" in get_error_message(run, "info", "-", "--rate", "1k", input="x" * 100)


def test_wav_header_on_raw_pipe_is_rejected(run, tmp_path):
    graph = write_flowgraph(
        tmp_path, describe_file_source("-", format="cs16", rate=1), describe_file_sink("-")
    )
    result = run("run", graph, input=build_wav(bytes(400)), text=False, status=1)
    assert result.stdout == b"" and b"WAV header" in result.stderr


def test_file_truncated_while_reading_fails_run(binary, tmp_path):
    (tmp_path / "x_1k.cf32").touch()
    os.truncate(tmp_path / "x_1k.cf32", 1 << 30)
    command = [
        binary,
        "run",
        write_flowgraph(tmp_path, describe_file_source("x_1k.cf32"), describe_file_sink("-")),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert np.frombuffer(process.stdout.read(8), np.complex64) == 0
        os.truncate(tmp_path / "x_1k.cf32", 0)
        _, stderr = process.communicate(timeout=60)
    assert process.returncode == 1 and b"truncated" in stderr
