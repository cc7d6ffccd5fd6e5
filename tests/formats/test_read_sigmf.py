"""SigMF recordings and archives."""

import io
import json
import os
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recording_files import (
    DATATYPES,
    build_core_fields,
    build_metadata,
    describe_file_source,
    generate_components,
    generate_noise,
    get_error_message,
    get_info,
    read_with_file_source,
    scale_components,
    write_flowgraph,
    write_sigmf,
)

SAMPLES = generate_noise(1000)
CAPTURES_WITH_GAPS = [
    build_core_fields(
        sample_start=0, global_index=7000, frequency=100e6, datetime="2024-05-01T12:00:00Z"
    ),
    build_core_fields(sample_start=300, global_index=7350),
    build_core_fields(
        sample_start=600, frequency=101e6, datetime="2024-05-01T12:01:00.123456789123Z"
    ),
    build_core_fields(sample_start=900, global_index=9950),
]
ZERO_FILLED = np.concatenate(
    [SAMPLES[:300], np.zeros(50), SAMPLES[300:900], np.zeros(2000), SAMPLES[900:]]
)


@pytest.mark.parametrize("datatype", DATATYPES)
def test_every_datatype(run, tmp_path, datatype):
    data = generate_components(datatype, 3 * 1001)
    path = write_sigmf(tmp_path / "x", data, datatype=datatype, num_channels=3)
    properties = get_info(run, path)
    assert [properties[key] for key in ("datatype", "channels", "samples")] == [datatype, 3, 1001]
    assert_array_equal(read_with_file_source(run, tmp_path, path)[0], scale_components(data))


@pytest.mark.parametrize("name", ["x.sigmf-meta", "x.sigmf-data", "x", "Y.SIGMF-META"])
def test_each_name_of_pair_opens_recording(run, tmp_path, name):
    path = write_sigmf(tmp_path / "x", SAMPLES)
    (tmp_path / "Y.SIGMF-META").write_bytes(b"\xef\xbb\xbf" + path.read_bytes() + b"\r\n")
    SAMPLES.tofile(tmp_path / "Y.SIGMF-DATA")
    assert get_info(run, name)["samples"] == 1000


def test_flags_override_metadata(run, tmp_path):
    path = write_sigmf(tmp_path / "x", SAMPLES, CAPTURES_WITH_GAPS[:1], sample_rate=None)
    assert "--rate" in get_error_message(run, "info", path)
    properties = get_info(run, path, "--rate", "5k", "--freq", "7M", "--format", "cs16")
    assert [properties[key] for key in ("sample_rate", "frequency", "samples")] == [5e3, 7e6, 2000]


@pytest.mark.parametrize("batch", [1, 64, 100_000])
@pytest.mark.parametrize(("start", "count"), [(0, 5000), (320, 700), (350, 1), (1000, 10)])
def test_gaps_read_as_zeros(run, tmp_path, start, count, batch):
    path = write_sigmf(tmp_path / "x", SAMPLES, CAPTURES_WITH_GAPS)
    flags = ["--batch", batch]
    samples, _ = read_with_file_source(
        run, tmp_path, path, *flags, dtype="c8", start=start, count=count
    )
    assert_array_equal(samples, ZERO_FILLED[start : start + count])


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (0, [1000, 2050, 100e6, "2024-05-01T12:00:00.000000Z"]),
        (320, [700, 2030, 100e6, "2024-05-01T12:00:00.320000Z"]),
        (3000, [50, 0, 101e6, "2024-05-01T12:01:02.473456789Z"]),
    ],
)
def test_info_with_start_offset(run, tmp_path, start, expected):
    properties = get_info(
        run, write_sigmf(tmp_path / "x", SAMPLES, CAPTURES_WITH_GAPS), "--start", start
    )
    assert [
        properties[key] for key in ("samples", "samples_lost", "frequency", "datetime")
    ] == expected


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2024-05-01T14:30:00.5+02:30", "2024-05-01T12:00:00.500000Z"),
        ("1969-12-31 23:59:59.25z", "1969-12-31T23:59:59.250000Z"),
        ("2024-05-01T12:00:00", None),
        ("2024-02-30T12:00:00Z", None),
        ("9999-01-01T00:00:00Z", None),
    ],
)
def test_datetime_parsing(run, tmp_path, written, expected):
    path = write_sigmf(
        tmp_path / "x", SAMPLES, [build_core_fields(sample_start=0, datetime=written)]
    )
    result = run("info", path, "--json")
    assert json.loads(result.stdout)["datetime"] == expected
    assert ("ignored" in result.stderr) == (expected is None)


@pytest.mark.parametrize(("offset", "first"), [(None, 0), (5000, 5000), (5000, 0)])
def test_non_conforming_dataset(run, tmp_path, offset, first):
    (tmp_path / "data.bin").write_bytes(
        b"HEAD!" + bytes(SAMPLES[:400]) + b"MID" + bytes(SAMPLES[400:]) + b"END"
    )
    captures = [
        build_core_fields(sample_start=first, header_bytes=5),
        build_core_fields(sample_start=first + 400, header_bytes=3),
    ]
    fields = {"dataset": "data.bin", "trailing_bytes": 3, "offset": offset}
    path = write_sigmf(tmp_path / "x", b"", captures, **fields)
    samples, stderr = read_with_file_source(run, tmp_path, path, dtype="c8")
    assert_array_equal(samples, SAMPLES)
    assert stderr == ""


@pytest.mark.parametrize("part", ["captures", "annotations"])
def test_truncated_dataset_is_reported(run, tmp_path, part):
    path = write_sigmf(tmp_path / "x", SAMPLES)
    path.write_text(
        json.dumps(
            build_metadata() | {part: [build_core_fields(sample_start=n) for n in (0, 2000)]}
        )
    )
    samples, stderr = read_with_file_source(run, tmp_path, path, dtype="c8")
    assert_array_equal(samples, SAMPLES)
    assert "truncated" in stderr


@pytest.mark.parametrize(
    ("meta", "message"),
    [
        ("", "x.sigmf-meta:1"),
        ('{\n"global": {,', "x.sigmf-meta:2"),
        ('{"global": {"core:datatype": "ci8", "core:datatype": "cu8"}}', "duplicate"),
        ("[]", "global"),
        ("[" * 100_000, "64 levels"),
        (build_metadata(datatype=None), "core:datatype"),
        (build_metadata(datatype="cf16_le"), "cf16_le"),
        (build_metadata(sample_rate=0), "core:sample_rate"),
        (build_metadata(sample_rate="1e6"), "quotes"),
        (build_metadata(num_channels=0), "core:num_channels"),
        (build_metadata(num_channels=2**40), "core:num_channels"),
        (build_metadata(num_channels=1.5), "core:num_channels"),
        (build_metadata(trailing_bytes=9000), "core:trailing_bytes"),
        (build_metadata(metadata_only=True), "core:metadata_only"),
        (build_metadata(dataset="other.bin"), "other.bin"),
        (build_metadata(dataset="../x.sigmf-data"), "same directory"),
        (build_metadata(dataset="/dev/zero"), "same directory"),
        (build_metadata(dataset=".."), "same directory"),
        (build_metadata(extensions=[{"name": "\x1b[2Jx", "optional": False}]), "extension"),
        (build_metadata([7]), "captures[0]"),
        (build_metadata([build_core_fields(sample_start=-1)]), "core:sample_start"),
        (
            build_metadata([build_core_fields(sample_start=9), build_core_fields(sample_start=8)]),
            "captures[1]",
        ),
        (
            build_metadata(
                [
                    build_core_fields(sample_start=0),
                    build_core_fields(sample_start=9, global_index=8),
                ]
            ),
            "global_index",
        ),
        (
            build_metadata([build_core_fields(sample_start=0, global_index=2**63 - 1)]),
            "global_index",
        ),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_invalid_metadata_is_rejected(run, tmp_path, meta, message):
    path = write_sigmf(tmp_path / "x", SAMPLES)
    path.write_text(meta if isinstance(meta, str) else json.dumps(meta))
    line = get_error_message(run, "info", path)
    assert message in line and "x.sigmf-meta" in line and line.isprintable()


def test_dataset_without_metadata(run, tmp_path):
    write_sigmf(tmp_path / "x", SAMPLES).unlink()
    assert ".sigmf-meta" in get_error_message(run, "info", "x.sigmf-data")
    assert get_info(run, "x.sigmf-data", "--format", "cf32", "--rate", 1)["samples"] == 1000


def write_archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:" + path.suffix[1:].replace("sigmf", "")) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return path


def build_members(stem, samples, captures=()):
    meta = json.dumps(build_metadata(captures)).encode()
    return {f"{stem}.sigmf-data": bytes(samples), f"{stem}.sigmf-meta": meta}


@pytest.mark.parametrize("suffix", ["", ".gz", ".xz", ".bz2", ".zip"])
@pytest.mark.parametrize("start", [0, 320])
def test_archives(run, tmp_path, suffix, start):
    members = {"._x.sigmf-meta": b"\0"} | build_members(
        "long" * 40 + "/x", SAMPLES, CAPTURES_WITH_GAPS
    )
    path = write_archive(tmp_path / f"x.sigmf{suffix}", members)
    samples, _ = read_with_file_source(run, tmp_path, path, "--batch", 77, dtype="c8", start=start)
    assert_array_equal(samples, ZERO_FILLED[start:])


def test_archive_member_is_selected_after_slash(run, tmp_path):
    write_archive(
        tmp_path / "x.sigmf",
        build_members("a/a", SAMPLES[:10]) | build_members("b/b", SAMPLES[:20]),
    )
    assert "x.sigmf/b/b.sigmf-meta" in get_error_message(run, "info", "x.sigmf")
    assert get_info(run, "x.sigmf/a")["samples"] == 10
    assert get_info(run, tmp_path / "x.sigmf/b/b.sigmf-meta")["samples"] == 20
    assert "named c" in get_error_message(run, "info", "x.sigmf/c")


def test_dataset_outside_archive_is_not_used(run, tmp_path):
    write_sigmf(tmp_path / "x", SAMPLES)
    write_archive(tmp_path / "a.sigmf", {"x.sigmf-meta": json.dumps(build_metadata()).encode()})
    assert "missing" in get_error_message(run, "info", "a.sigmf")


@pytest.mark.parametrize("suffix", ["", ".gz", ".zip"])
def test_truncated_archive_is_rejected(run, tmp_path, suffix):
    members = dict(reversed(build_members("x", generate_noise(100_000)).items()))
    path = write_archive(tmp_path / f"x.sigmf{suffix}", members)
    os.truncate(path, 400_000)
    assert path.name in get_error_message(run, "info", path)


def test_archive_from_sigmf_package(run, tmp_path):
    sigmf = pytest.importorskip("sigmf")
    sigmf.sigmffile.fromfile(write_sigmf(tmp_path / "x", SAMPLES)).archive(
        str(tmp_path / "a.sigmf")
    )
    assert_array_equal(read_with_file_source(run, tmp_path, "a.sigmf", dtype="c8")[0], SAMPLES)


@pytest.mark.parametrize("suffix", [".gz", ".xz", ".bz2", ".zip"])
def test_corrupted_compressed_archive_is_detected(binary, tmp_path, suffix):
    path = write_archive(
        tmp_path / f"x.sigmf{suffix}", build_members("x", generate_components("cu8", 400_000))
    )
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    graph = write_flowgraph(tmp_path, describe_file_source(path), {"type": "null_sink"})
    result = subprocess.run([binary, "run", graph], capture_output=True, text=True)
    assert result.returncode in (1, 2) and "damaged" in result.stderr
