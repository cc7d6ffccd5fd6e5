#!/usr/bin/python3
"""Compares the throughput of `bandsaw bench` jobs with GNU Radio (CPU) and CuPy (GPU).

Libraries that are not installed are skipped. This is a benchmark, and asserts no speed.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
BINARY = Path(os.environ.get("BANDSAW_BUILD", ROOT / "build")) / "bin" / "bandsaw"
TAPS_PER_CHANNEL = 16
INTERVAL_COUNT = 5

# At 1,024 channels GNU Radio's buffers exceed Linux's default limit of shared memory segments.
CPU_JOBS = [
    ("channelizer", {"channels": 64, "oversample": 1}),
    ("channelizer", {"channels": 256, "oversample": 1}),
    ("channelizer", {"channels": 64, "oversample": 2}),
    ("filter", {"taps": 129}),
    ("filter", {"taps": 1025}),
    ("fft-multiply-ifft", {"size": 1024}),
    ("chain", {"blocks": 10}),
    ("fm", {"channels": 192, "oversample": 1, "format": "cu8", "from": "file", "to": "zmq"}),
]
GPU_JOBS = [
    ("channelizer", {"channels": 64}),
    ("channelizer", {"channels": 1024}),
    ("filter", {"taps": 129}),
    ("filter", {"taps": 1025}),
    ("fft-multiply-ifft", {"size": 1024}),
    ("fft", {"size": 1024}),
    *(("fft2d", {"size": size}) for size in (256, 3072)),
    *(("matrix", {"inputs": inputs}) for inputs in (4, 8, 16, 32, 64, 256)),
]


def generate_noise(count):
    return np.random.default_rng(1).uniform(-1, 1, count).astype(np.float32)


def create_gnuradio_blocks(kind, settings):
    """Return the job's chain of blocks, and the item size of each output of the last block."""
    from gnuradio import blocks, fft, filter, gr

    item_size = gr.sizeof_gr_complex
    if kind in ("channelizer", "fm"):
        channels = settings["channels"]
        taps = generate_noise(channels * TAPS_PER_CHANNEL)
        return [filter.pfb.channelizer_ccf(channels, taps, settings["oversample"])], [
            item_size
        ] * channels
    if kind == "filter":
        return [filter.fft_filter_ccf(1, generate_noise(settings["taps"]))], [item_size]
    if kind == "chain":
        return [blocks.multiply_const_cc(1.0625) for _ in range(settings["blocks"])], [item_size]
    size = settings["size"]
    chain = [
        blocks.stream_to_vector(item_size, size),
        fft.fft_vcc(size, True, []),
        blocks.multiply_const_vcc(generate_noise(2 * size).view(np.complex64)),
        fft.fft_vcc(size, False, []),
    ]
    return chain, [item_size * size]


def add_gnuradio_file_source(graph):
    """Add a source that loops over a cached 8-bit file, and return its last block."""
    from gnuradio import blocks

    with tempfile.NamedTemporaryFile() as file:
        file.write(np.random.default_rng(1).bytes(1 << 27))
        file.flush()
        source = blocks.file_source(1, file.name, True)
    converter = blocks.interleaved_char_to_complex(False, 128)
    graph.connect(source, converter)
    return converter


def add_gnuradio_fm_to_zmq(graph, channelizer, channels):
    """Send all channels through one socket, which saves a thread and a socket per channel."""
    from gnuradio import analog, blocks, gr, zeromq

    frames = blocks.streams_to_vector(gr.sizeof_float, channels)
    for port in range(channels):
        graph.connect((channelizer, port), analog.quadrature_demod_cf(1), (frames, port))
    sender = zeromq.push_sink(gr.sizeof_float, channels, "tcp://127.0.0.1:*")
    receiver = zeromq.pull_source(gr.sizeof_float, channels, sender.last_endpoint())
    graph.connect(frames, sender)
    graph.connect(receiver, blocks.null_sink(gr.sizeof_float * channels))


def run_gnuradio_job(kind, settings, seconds, buffer_bytes):
    """GNU Radio's null source only clears memory, so its input is in cache, unlike bandsaw's."""
    from gnuradio import blocks, gr

    gr.logging().set_default_level(gr.log_levels.warn)
    graph = gr.top_block()
    source = (
        add_gnuradio_file_source(graph)
        if kind == "fm"
        else blocks.null_source(gr.sizeof_gr_complex)
    )
    chain, output_sizes = create_gnuradio_blocks(kind, settings)
    for block in [source, *chain]:
        if buffer_bytes and not isinstance(block, gr.hier_block2):
            item_bytes = block.output_signature().sizeof_stream_item(0)
            block.set_min_output_buffer(buffer_bytes // item_bytes)
    graph.connect(source, *chain)
    if kind == "fm":
        add_gnuradio_fm_to_zmq(graph, chain[-1], len(output_sizes))
    else:
        sink = blocks.null_sink(output_sizes[0])
        for port in range(len(output_sizes)):
            graph.connect((chain[-1], port), (sink, port))
    graph.start()
    readings = []
    for _ in range(INTERVAL_COUNT + 1):
        time.sleep(seconds / INTERVAL_COUNT)
        readings.append((source.nitems_written(0), time.perf_counter(), time.process_time()))
    graph.stop()
    graph.wait()
    samples, elapsed, cpu_seconds = np.diff(readings, axis=0).T
    return statistics.median(samples / elapsed), samples.sum() / cpu_seconds.sum()


def measure_gnuradio_rate(kind, settings, seconds):
    """Return samples per second and per CPU second, each for the better of two buffer sizes."""
    return np.max([run_gnuradio_job(kind, settings, seconds, size) for size in (0, 1 << 20)], 0)


def create_cupy_job(kind, settings):
    import cupy
    from cupyx.scipy import signal

    if kind == "channelizer":
        from cupyx.signal import channelize_poly

        taps = cupy.asarray(generate_noise(settings["channels"] * TAPS_PER_CHANNEL))
        return lambda x: channelize_poly(x, taps, settings["channels"])
    if kind == "filter":
        taps = cupy.asarray(generate_noise(settings["taps"]))
        return lambda x: signal.oaconvolve(x, taps)
    if kind == "matrix":
        inputs = settings["inputs"]
        weights = cupy.asarray(generate_noise(2 * inputs**2).view(np.complex64)).reshape(
            inputs, inputs
        )
        return lambda x: x.reshape(-1, inputs) @ weights.T  # cuBLAS's cgemm
    size = settings["size"]
    if kind == "fft2d":
        return lambda x: cupy.fft.fft2(x.reshape(-1, size, size))
    if kind == "fft":
        return lambda x: cupy.fft.fft(x.reshape(-1, size))
    response = cupy.asarray(generate_noise(2 * size).view(np.complex64))
    return lambda x: cupy.fft.ifft(cupy.fft.fft(x.reshape(-1, size)) * response)


def measure_cupy_rate(kind, settings, _seconds):
    import cupy
    from cupyx.profiler import benchmark

    samples = cupy.random.rand(2 << 27, dtype=cupy.float32).view(cupy.complex64)
    if kind == "fft2d":
        samples = samples[: samples.size - samples.size % settings["size"] ** 2]
    timings = benchmark(
        create_cupy_job(kind, settings), (samples,), n_repeat=INTERVAL_COUNT, n_warmup=1
    )
    cupy.get_default_memory_pool().free_all_blocks()
    return samples.size / statistics.median(timings.gpu_times[0]), None


def run_bandsaw_job(device, kind, settings):
    setting_arguments = [f"{name}={value}" for name, value in settings.items()]
    command = [
        BINARY,
        "bench",
        "--json",
        "--no-baseline",
        "--device",
        device,
        kind,
        *setting_arguments,
    ]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only job kinds that contain it")
    parser.add_argument("--seconds", type=float, default=1, help="duration of each GNU Radio run")
    arguments = parser.parse_args()
    for peer, module, device, jobs, measure_peer_rate in [
        ("GNU Radio", "gnuradio", "cpu", CPU_JOBS, measure_gnuradio_rate),
        ("CuPy", "cupy", "cuda", GPU_JOBS, measure_cupy_rate),
    ]:
        if not importlib.util.find_spec(module):
            print(f"{peer} is not installed")
            continue
        heading = f"{'bandsaw':>9} {peer:>9} {'ratio':>6} {'per core':>8}"
        print(f"{heading}  job on {device}, in MS/s of input")
        for kind, settings in jobs:
            if arguments.pattern in kind:
                peer_rate, peer_rate_per_core = measure_peer_rate(kind, settings, arguments.seconds)
                result = run_bandsaw_job(device, kind, settings)
                bandsaw_rate = result["rate"]
                ratio = bandsaw_rate / peer_rate
                rates = f"{bandsaw_rate / 1e6:9.0f} {peer_rate / 1e6:9.0f} {ratio:6.1f}"
                cores = (
                    f"{result['rate_per_core'] / peer_rate_per_core:.1f}"
                    if peer_rate_per_core
                    else "-"
                )
                print(f"{rates} {cores:>8}  {result['job']}")


if __name__ == "__main__":
    main()
