"""WAV files as recording programs write them."""

import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recording_files import (
    build_chunk,
    build_wav,
    generate_components,
    get_error_message,
    get_info,
    read_with_file_source,
    scale_components,
)

DATA = generate_components("ci16_le", 1000)
LIST = build_chunk(b"LIST", b"INFO" + build_chunk(b"ISFT", b"a recorder\0"))


def build_auxi(frequency):
    date = struct.pack("<8H", 2024, 5, 3, 1, 12, 0, 0, 0)
    return build_chunk(b"auxi", (date * 2 + struct.pack("<I", frequency)).ljust(164, b"\0"))


def build_xml_auxi(encoding):
    text = '<?xml version="1.0"?><R><D RadioCenterFreq="10489750000" UTCSeconds="1714564800"/></R>'
    return build_chunk(b"auxi", text.encode(encoding))


@pytest.mark.skipif(not shutil.which("sox"), reason="needs sox")
@pytest.mark.parametrize("path", ["x.wav", "-"])
@pytest.mark.parametrize(
    "options",
    [
        "-b 8",
        "-b 16",
        "-b 24",
        "-b 32",
        "-b 16 -B",
        "-b 24 -B -t wavpcm",
        "-e float -b 32",
        "-e float -b 64",
    ],
)
def test_every_encoding_matches_sox(run, tmp_path, options, path):
    def run_sox(arguments):
        command = ["sox", "-R", *arguments.split()]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout

    run_sox(f"-r 48k -c 2 -n {options} x.wav synth 10007s whitenoise sine 1k vol 0.9")
    samples, stderr = read_with_file_source(
        run, tmp_path, path, stdin=(tmp_path / "x.wav").read_bytes()
    )
    assert_array_equal(samples, np.frombuffer(run_sox("x.wav -t f64 -")).astype(np.float32))
    assert stderr == ""


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (build_wav(DATA, before=build_chunk(b"odd ", b"123"), after=LIST), ""),
        (build_wav(DATA) + b"TAG".ljust(128), ""),
        (build_wav(DATA, after=LIST)[:-4], ""),
        (build_wav(DATA, length=0), "not finalised"),
        (build_wav(DATA, length=400), "not finalised"),
        (build_wav(DATA, length=0xFFFFFFFF), "not finalised"),
        (build_wav(DATA, length=8000), "truncated"),
        (build_wav(DATA, length=8000) + b"\1", "1 trailing byte"),
    ],
    ids=[
        "chunks",
        "tag",
        "truncated chunk",
        "zero",
        "stale",
        "unknown",
        "truncated",
        "partial sample",
    ],
)
def test_samples_are_found_despite_wrong_length(run, tmp_path, content, warning):
    (tmp_path / "x.wav").write_bytes(content)
    samples, stderr = read_with_file_source(run, tmp_path, "x.wav")
    assert_array_equal(samples, scale_components(DATA))
    assert warning in stderr and bool(stderr) == bool(warning)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (build_wav(DATA, after=LIST), ""),
        (build_wav(DATA, length=0), ""),
        (build_wav(DATA, length=0x7FFFF000), ""),
        (build_wav(DATA, length=8000), "truncated"),
    ],
    ids=["chunks", "zero", "unknown", "truncated"],
)
def test_declared_lengths_on_pipe(run, tmp_path, content, warning):
    samples, stderr = read_with_file_source(run, tmp_path, "-", stdin=content, format="wav")
    assert_array_equal(samples, scale_components(DATA))
    assert warning in stderr and bool(stderr) == bool(warning)


def test_empty_data_chunk_yields_no_samples(run, tmp_path):
    (tmp_path / "x.wav").write_bytes(build_wav(b"", after=LIST))
    assert get_info(run, "x.wav")["samples"] == 0


def test_length_wrapped_at_4_gib(run, tmp_path):
    with open(tmp_path / "x.wav", "wb") as file:
        file.write(build_wav(b"", length=DATA.nbytes))
        file.seek(1 << 32, os.SEEK_CUR)
        file.write(DATA.tobytes() + LIST)
    assert_array_equal(
        read_with_file_source(run, tmp_path, "x.wav", start=1 << 30)[0], scale_components(DATA)
    )


def test_interrupted_hackrf_recording_requires_rate(run, tmp_path):
    name = "HackRF_20240501_120000Z_915000kHz_IQ.wav"
    (tmp_path / name).write_bytes(build_wav(bytes(200), rate=0, bits=8, length=0))
    assert "--rate" in get_error_message(run, "info", name)
    properties = get_info(run, name, "--rate", "10M")
    assert [properties[key] for key in ("samples", "frequency", "datetime")] == [100, 915e6, None]


@pytest.mark.parametrize(
    ("name", "chunks", "frequency", "has_time"),
    [
        ("baseband_446100000Hz_12-00-00_01-05-2024.wav", {}, 446.1e6, False),
        ("SDRSharp_20240501_120000Z_101100000Hz_IQ.wav", {}, 101.1e6, True),
        ("SDRSharp_20240501_120000Z_101100kHz_IQ.WAV", {}, 101.1e6, True),
        ("HDSDR_20240501_120000Z_198kHz_RF.wav", {}, 198e3, True),
        ("SDRuno_20240501_120000Z_7100kHz.wav", {}, 7.1e6, True),
        ("pass 137.1MHz.wav", {}, 137.1e6, False),
        ("take-48000Hz.wav", {}, None, False),
        ("x_7100kHz.wav", {"before": build_auxi(7100123)}, 7100123, False),
        ("x.dat", {"after": build_auxi(7100123)}, 7100123, False),
        ("x_5800MHz.wav", {"before": build_auxi(5800000000 % 2**32)}, 5.8e9, False),
        ("x.wav", {"before": build_xml_auxi("utf-16")}, 10489.75e6, True),
        ("x.wav", {"before": build_xml_auxi("ascii")}, 10489.75e6, True),
    ],
)
def test_frequency_and_time(run, tmp_path, name, chunks, frequency, has_time):
    (tmp_path / name).write_bytes(build_wav(DATA, **chunks))
    properties = get_info(run, name)
    assert (properties["frequency"], properties["sample_rate"], properties["samples"]) == (
        frequency,
        48e3,
        1000,
    )
    assert properties["datetime"] == ("2024-05-01T12:00:00.000000Z" if has_time else None)


@pytest.mark.parametrize(
    ("name", "channels", "flags", "expected"),
    [
        ("x.wav", 1, [], ("ri16_le", 1)),
        ("x.wav", 2, [], ("ci16_le", 1)),
        ("x.wav", 4, [], ("ri16_le", 4)),
        ("x.wav", 2, ["--in-channels", 2], ("ri16_le", 2)),
        ("x.wav", 4, ["--in-channels", 2], ("ci16_le", 2)),
        ("x.wav", 2, ["--format", "cu16"], ("cu16_le", 1)),
        ("HDSDR_20240501_120000Z_198kHz_AF.wav", 2, [], ("ri16_le", 2)),
    ],
)
def test_channels(run, tmp_path, name, channels, flags, expected):
    (tmp_path / name).write_bytes(build_wav(DATA, channels=channels))
    properties = get_info(run, name, *flags)
    assert (properties["datatype"], properties["channels"]) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "WAV header"),
        (DATA.tobytes(), "WAV header"),
        (build_wav(DATA)[:30], "truncated"),
        (build_wav(DATA, channels=0), "channels"),
        (build_wav(DATA, tag=7, bits=8), "0x7"),
        (build_wav(DATA, tag=3, bits=16), "16 bits"),
        (build_wav(DATA, bits=64), "64 bits"),
    ],
    ids=["empty", "raw", "header", "no channels", "mu-law", "half float", "64-bit"],
)
def test_unsupported_header_is_rejected(run, tmp_path, content, message):
    (tmp_path / "x.wav").write_bytes(content)
    assert message in get_error_message(run, "info", "x.wav")


def test_damaged_headers_are_read_or_rejected(run, tmp_path):
    generator = np.random.default_rng(1)
    for _ in range(60):
        content = np.frombuffer(
            build_wav(DATA[:50], before=build_auxi(1), after=LIST), np.uint8
        ).copy()
        content[generator.choice([*range(4, 44), *range(208, 216)], 2)] = generator.choice(
            [0, 1, 255], 2
        )
        content.tofile(tmp_path / "x.wav")
        try:
            assert get_info(run, "x.wav")["samples"] <= content.size
        except AssertionError:
            assert "x.wav" in get_error_message(run, "info", "x.wav")
