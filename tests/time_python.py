"""Times bandsaw.channelize and CuPy's channelize_poly, on arrays that are on the GPU.

BANDSAW_LIBRARY=build/lib/libbandsaw.so PYTHONPATH=apps/python python3 tests/time_python.py
"""

import importlib.util
import statistics
import time

import cupy
import numpy as np
from cupyx.signal import channelize_poly

import bandsaw

CHANNEL_COUNT, TAPS_PER_CHANNEL, REPEAT_COUNT = 1024, 16, 9


def measure_median_seconds(call, x, call_count):
    """Returns the median time per call of `call_count` consecutive calls, including GPU work."""
    times = []
    for _ in range(REPEAT_COUNT + 1):
        cupy.cuda.Device().synchronize()
        start_time = time.perf_counter()
        for _ in range(call_count):
            call(x)
        cupy.cuda.Device().synchronize()
        times.append((time.perf_counter() - start_time) / call_count)
    return statistics.median(times[1:])


def channelize_with_bandsaw(x):
    return bandsaw.channelize(x, CHANNEL_COUNT, oversample=1, taps_per_channel=TAPS_PER_CHANNEL)


def print_timings(name, call, samples):
    for power in 12, 16, 20, 24, 27:
        x = samples[: 2**power]
        single, consecutive = (measure_median_seconds(call, x, count) for count in (1, 5))
        columns = (f"{1e6 * t:8.0f} us {len(x) / t / 1e9:7.2f} GS/s" for t in (single, consecutive))
        print(f"{name:18} 2^{power}", *columns, flush=True)


def main():
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(), "CuPy", cupy.__version__)
    print(f"{'samples':>23} {'one call':>24} {'five consecutive':>24}")
    noise = np.random.default_rng(0).standard_normal(2**21, np.float32).view(np.complex64)
    samples = cupy.tile(cupy.asarray(noise), 2**7)
    print_timings("bandsaw, CuPy", channelize_with_bandsaw, samples)
    taps = cupy.asarray(np.hanning(CHANNEL_COUNT * TAPS_PER_CHANNEL).astype(np.float32))
    print_timings("channelize_poly", lambda x: channelize_poly(x, taps, CHANNEL_COUNT), samples)
    if importlib.util.find_spec("torch"):
        print_timings(
            "bandsaw, PyTorch",
            channelize_with_bandsaw,
            importlib.import_module("torch").from_dlpack(samples),
        )


if __name__ == "__main__":
    main()
