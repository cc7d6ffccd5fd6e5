"""Creates and reads recordings without bandsaw, for the tests of its file blocks."""

import json
import os
import resource
import struct

import numpy as np

MULTIBYTE_COMPONENTS = ["f32", "f64", "i32", "i16", "u32", "u16"]
COMPONENTS = ["i8", "u8"] + [
    f"{name}_{order}" for name in MULTIBYTE_COMPONENTS for order in ("le", "be")
]
DATATYPES = [kind + component for kind in "cr" for component in COMPONENTS]


def get_component_dtype(datatype):
    name, _, order = datatype[1:].partition("_")
    return np.dtype(f"{'>' if order == 'be' else '<'}{name[0]}{int(name[1:]) // 8}")


def generate_components(datatype, samples, seed=0):
    """Returns random components over the whole range of the type."""
    dtype, generator = get_component_dtype(datatype), np.random.default_rng(seed)
    count = samples * (2 if datatype[0] == "c" else 1)
    if dtype.kind == "f":
        return generator.uniform(-1, 1, count).astype(dtype)
    return generator.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, count).astype(dtype)


def scale_components(components):
    """Returns the float32 values that stored components represent."""
    full_scale = 1 if components.dtype.kind == "f" else 2.0 ** (8 * components.itemsize - 1)
    centre = full_scale if components.dtype.kind == "u" else 0
    return ((components.astype(np.float64) - centre) / full_scale).astype(np.float32)


def generate_noise(samples, seed=0):
    return generate_components("cf32_le", samples, seed).view(np.complex64)


def build_core_fields(**fields):
    return {f"core:{name}": value for name, value in fields.items() if value is not None}


def build_metadata(captures=(), **fields):
    fields = {"datatype": "cf32_le", "version": "1.2.0", "sample_rate": 1000} | fields
    return {"global": build_core_fields(**fields), "captures": list(captures), "annotations": []}


def write_sigmf(stem, data, captures=(), **fields):
    stem.with_suffix(".sigmf-data").write_bytes(bytes(data))
    stem.with_suffix(".sigmf-meta").write_text(json.dumps(build_metadata(captures, **fields)))
    return stem.with_suffix(".sigmf-meta")


def read_sigmf(path):
    meta = json.loads(path.with_suffix(".sigmf-meta").read_text())
    return meta, np.fromfile(path.with_suffix(".sigmf-data"), np.complex64)


def build_chunk(name, body, length=None):
    length = len(body) if length is None else length
    return name + struct.pack("<I", length) + body + b"\0" * (len(body) % 2)


def build_wav(data, rate=48000, channels=2, bits=16, tag=1, length=None, before=b"", after=b""):
    frame_bytes = channels * bits // 8
    fields = struct.pack("<HHIIHH", tag, channels, rate, rate * frame_bytes, frame_bytes, bits)
    fmt = build_chunk(b"fmt ", fields)
    return build_chunk(
        b"RIFF", b"WAVE" + fmt + before + build_chunk(b"data", bytes(data), length) + after
    )


def write_flowgraph(directory, *blocks):
    """Writes a chain of blocks as a flowgraph file."""
    names = [f"b{index}" for index in range(len(blocks))]
    graph = {"blocks": dict(zip(names, blocks)), "connect": [" -> ".join(names)]}
    (directory / "graph.yaml").write_text(json.dumps(graph, default=str))
    return directory / "graph.yaml"


def describe_file_source(path, **params):
    return {"type": "file_source", "path": path} | params


def describe_file_sink(path, **params):
    return {"type": "file_sink", "path": path} | params


def read_with_file_source(run, directory, path, *flags, dtype=np.float32, stdin=None, **params):
    """Returns the output of file_source, and the command's standard error."""
    graph = write_flowgraph(
        directory, describe_file_source(path, **params), describe_file_sink("-")
    )
    result = run("run", graph, "--quiet", *flags, text=False, input=stdin)
    return np.frombuffer(result.stdout, dtype), result.stderr.decode()


def get_info(run, path, *flags):
    return json.loads(run("info", path, "--json", *flags).stdout)


def limit_resources():
    """Limits a child process to 1 GiB of address space and 1 s of CPU time."""
    # AddressSanitizer reserves terabytes, and is slow.
    if "BANDSAW_PRELOAD" not in os.environ:
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))


def get_error_message(run, *arguments, **options):
    lines = run(*arguments, status=2, **options).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]
