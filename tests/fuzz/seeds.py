"""Writes the first inputs of each fuzz target into DIRECTORY/TARGET/, as the tests make them.

PYTHONPATH=tests:tests/support:tests/radios python3 tests/fuzz/seeds.py DIRECTORY
"""

import importlib
import io
import json
import struct
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import test_vita49 as difi

from conftest import ROOT
from recording_files import build_chunk, build_core_fields, build_metadata, build_wav

CAPTURES = [
    build_core_fields(
        sample_start=0, frequency=1e8, datetime="2024-05-01T12:00:00.25Z", header_bytes=8
    ),
    build_core_fields(sample_start=100, global_index=5000, frequency=2e8)
    | {"bandsaw:gap_estimated": True},
    build_core_fields(sample_start=200, global_index=2**53, datetime="2024-05-01T14:00:00+02:00"),
]


def generate_wav_files():
    xml = '<?xml RadioCenterFreq="1e8" UTCSeconds="1714564800"/>'.encode("utf-16-le")
    yield build_wav(bytes(64), before=build_chunk(b"auxi", xml), after=build_chunk(b"LIST", b"odd"))
    yield build_wav(bytes(60), bits=24, length=0, before=build_chunk(b"auxi", bytes(range(164))))
    lengths = build_chunk(b"ds64", struct.pack("<QQQI", 136, 64, 8, 0))
    yield b"RF64" + build_wav(bytes(64), bits=32, tag=3, length=2**32 - 1, before=lengths)[4:]


def generate_sigmf_files():
    extension = {"name": "bandsaw", "optional": False}
    wide = build_metadata(CAPTURES, datatype="cu8", num_channels=2, extensions=[extension])
    wide["global"] |= {"bandsaw:channel_offsets": [-1, 1], "bandsaw:sample_rate": 0.5}
    other = build_metadata(CAPTURES[1:], dataset="take.sigmf-data", trailing_bytes=3, offset=100)
    other["annotations"] = [build_core_fields(sample_start=5, sample_count=10**6)]
    return map(json.dumps, [build_metadata(), wide, other])


def generate_archives():
    members = {
        "take/take.sigmf-meta": json.dumps(build_metadata(CAPTURES, datatype="ci8")).encode(),
        "take/take.sigmf-data": bytes(500),
    }
    for compression in "", "gz", "xz", "bz2":
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
            for name, content in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        yield packed.getvalue()[:4096]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    yield packed.getvalue()


def generate_flowgraphs():
    yield from (path.read_bytes() for path in (ROOT / "flowgraphs" / "examples").glob("*.yaml"))
    yield """blocks:
  a: &tone {type: signal_source, signal: tone}
  b: {<<: *tone, replay: yes}
  both: {type: multiply, taps: [1, "$${0xE9}", '${0xE9}']}
  out: {type: null_sink}
connect: [a -> both.a -> out, b.out -> both.b]"""


def generate_settings():
    def format_line(param, value):
        is_list = isinstance(value, list | tuple | np.ndarray)
        return f"{param}={','.join(map(str, np.ravel(value)[:8])) if is_list else value}\n"

    for module in (ROOT / "tests" / "cases").glob("*.py"):
        for case in getattr(importlib.import_module(f"cases.{module.stem}"), "CASES", []):
            chain = case.chain
            text = f"format={chain.format}\nchannels={chain.width}\nrate={chain.rate}\n"
            for block_type, params in chain.blocks:
                text += f"{block_type}\n" + "".join(format_line(*item) for item in params.items())
            yield text


def generate_taps():
    yield "# taps\n0.5+1j, -0.25 - 2e-3i\n(3j) 1\n"
    yield "const float h[4] = {\n  0.5f, -0.25f, // two\n  0.0f, 1e-3f\n};\n"
    yield "restype,fir\nfs,32000.0\nntaps,4\ntaps,0.5,-0.25,0,0.001\n"
    yield '\ufeff"0.5";"1"\r\n"\u22120.25";"2"\r\n'
    yield repr(np.linspace(-1, 1j, 9))


def generate_words():
    yield from ["446.00625MHz", "-2.4e6 sps", "ci16_be", "2024-05-01T12:00:00.25-05:00"]
    yield from ["gqrx_20240501_120000_100000000_2400000_fc.raw", "g1_433.92M_250k.sigmf-meta"]
    yield from ["SDRSharp_20240501_120000Z_100000kHz_IQ.wav", "tcp://[::1]:5555", "5555"]
    yield f'curve\n  public-key = "{"0" * 40}"\n  secret-key = "{"1" * 40}"\n'


def generate_datagrams():
    for bits, timestamp_type in (
        (16, difi.UTC_PICOSECONDS),
        (7, difi.UTC_SAMPLES),
        (8, difi.UNTIMED),
    ):
        _, packets = difi.create_stream(80, bits, size=2, timestamp_type=timestamp_type)
        stream = [difi.create_context(bits), *packets[:3], packets[4], packets[3], *packets[9:]]
        yield b"".join(struct.pack(">HB", len(packet), 8) + packet for packet in stream)


def generate_messages():
    header = {"v": 1, "datatype": "cf32_le", "sample_rate": 1e6, "sample_start": 5, "end": True}
    yield json.dumps(header | {"channels": 2, "frequencies": [1, 2], "time_ns": None, "topics": 3})
    values = {
        b"rx_rate": struct.pack(">Bd", 4, 1e6),
        b"rx_freq": struct.pack(">Bi", 3, 10**8),
        b"rx_time": struct.pack(">BIBQBd", 12, 2, 11, 1714564800, 4, 0.25),
        b"other": struct.pack(">BBBIBxH", 7, 10, 2, 1, 1, 9) + b"\6",
    }
    tags = (
        struct.pack("<Q", 5 + index) + struct.pack(">BH", 2, len(key)) + key + value + b"\1"
        for index, (key, value) in enumerate(values.items())
    )
    yield struct.pack("<HBQQ", 0x5FF0, 1, 5, len(values)) + b"".join(tags) + bytes(64)


SEEDS = {
    "archive": generate_archives,
    "settings": generate_settings,
    "sigmf": generate_sigmf_files,
    "taps": generate_taps,
    "vita49": generate_datagrams,
    "wav": generate_wav_files,
    "wire": generate_messages,
    "words": generate_words,
    "yaml": generate_flowgraphs,
}

for target, seeds in SEEDS.items():
    directory = Path(sys.argv[1], target)
    directory.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds()):
        (directory / str(index)).write_bytes(seed.encode() if isinstance(seed, str) else seed)
