"""The CPU's fold and FFT, at every vector width that the processor supports."""

import numpy as np
import pytest

import harness
import references
from harness import Chain

# Every radix, one row per lane, matrix decompositions with partial vectors, and large primes.
FFT_SIZES = [*range(1, 34), 49, 64, 121, 127, 128, 131, 254, 256, 257, 323, 384, 512, 600, 1000]
FFT_SIZES += [1009, 1024, 1905, 2048, 2400, 4096, 5041, 8192, 10007, 16384, 65536]


@pytest.fixture(params=[4, 8, 16], autouse=True)
def limit_vector_width(request, monkeypatch):
    monkeypatch.setenv("BANDSAW_CPU_LANES", str(request.param))


def test_fft_of_any_size(tmp_path):
    for size in FFT_SIZES:
        rng = harness.create_rng("fft", size)
        x = harness.generate_noise(rng, (2 + min(35, 40000 // size), size))
        result = harness.process_chain(
            Chain([("fft", {"size": size})]), [x.reshape(-1, 1)], tmp_path
        )
        harness.assert_close(result.values, np.fft.fft(x), context=f"at size {size}")


def test_inverse_fft_drops_the_overlap(tmp_path):
    for size in FFT_SIZES[1:]:
        rng = harness.create_rng("ifft", size)
        x = harness.generate_noise(rng, (3 * size + 500, 1))
        overlap = int(rng.integers(size // 2 + 1))
        chain = Chain([("fft", {"size": size, "overlap": overlap}), ("ifft", {})])
        result = harness.process_chain(chain, [x], tmp_path)
        harness.assert_close(result.values, x, context=f"at size {size}, overlap {overlap}")


@pytest.mark.parametrize("type_name", ["cf32", "cs16", "cs8", "cu8", "f32", "s16", "u8"])
def test_fold_of_any_shape(type_name, tmp_path):
    sample_type = harness.SampleType.named(type_name)
    for channels in [2, 3, 4, 6, 8, 16, 20, 32, 50, 128, 256, 262, 512]:
        rng = harness.create_rng("fold", type_name, channels)
        for decimation in {channels, channels // 2, int(rng.integers(channels // 4, channels)) + 1}:
            depth = int(rng.choice([1, 2, 9, 10, 12, 13, 28, 140 if channels < 20 else 5]))
            taps = harness.generate_taps(rng, channels * depth - 1, rng.random() < 0.2)
            # Enough rows for every group size that the fold holds in registers.
            stored = harness.encode(
                harness.generate_noise(rng, (71 * decimation, 1)) / 4, sample_type
            )
            params = {"channels": channels, "decimation": decimation, "taps": taps}
            result = harness.process_chain(
                Chain([("channelizer", params)], type_name), [stored], tmp_path
            )
            x = harness.decode(stored, sample_type).ravel()
            channel_indices = references.get_channel_indices(channels, sample_type.is_complex)
            expected = references.channelize(x, taps, channels, decimation, channel_indices)
            context = f"with {channels} channels, decimation {decimation}, {len(taps)} taps"
            harness.assert_close(result.values, expected, context=context)


@pytest.mark.parametrize("type_name", ["cf32", "cu8", "s16"])
def test_fold_of_rows_with_cache_set_conflicts(type_name, tmp_path):
    sample_type, channels = harness.SampleType.named(type_name), 2048
    for decimation, depth in [(2048, 5), (1024, 28), (2048, 130)]:
        rng = harness.create_rng("gathered fold", type_name, decimation, depth)
        taps = harness.generate_taps(rng, channels * depth - 1, depth == 5)
        stored = harness.encode(harness.generate_noise(rng, (41 * decimation, 1)) / 4, sample_type)
        params = {"channels": channels, "decimation": decimation, "taps": taps}
        result = harness.process_chain(
            Chain([("channelizer", params)], type_name), [stored], tmp_path
        )
        x = harness.decode(stored, sample_type).ravel()
        channel_indices = references.get_channel_indices(channels, sample_type.is_complex)
        expected = references.channelize(x, taps, channels, decimation, channel_indices[::341])
        harness.assert_close(result.values[:, ::341], expected, context=f"at depth {depth}")


def test_long_sums_of_one_sign_stay_within_tolerance(tmp_path):
    taps = np.full(200_000, 0.1, np.float32)
    x = np.full((300, 1), 0.7 + 0.3j, np.complex64).repeat(700, axis=0)
    chain = Chain([("channelizer", {"channels": 100, "decimation": 100, "taps": taps})])
    rows = harness.process_chain(chain, [x], tmp_path).values[2000:2100]
    expected = np.full(100, len(taps) * float(taps[0]) * complex(x[0, 0]))
    harness.assert_close(rows[:, 50], expected)
