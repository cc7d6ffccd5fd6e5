"""Float64 reference implementations of the DSP blocks. Streams are [time][column]."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal


def to_double_precision(taps):
    return np.asarray(taps, complex if np.iscomplexobj(taps) else float)


def get_channel_indices(channels, is_complex=True):
    return np.arange(channels) - channels // 2 if is_complex else np.arange(channels // 2 + 1)


def compute_single_channel(x, taps, channels, decimation, k):
    """Compute channel `k` directly from the channelizer's definition."""
    mixer = np.exp(-2j * np.pi * (k * np.arange(len(x)) % channels) / channels)
    return signal.upfirdn(to_double_precision(taps), x * mixer, down=decimation)


def channelize(x, taps, channels, decimation, numbers=None):
    """Compute many channels at once: a band-pass filter per channel, then a mixer."""
    if numbers is None:
        numbers = get_channel_indices(channels, np.iscomplexobj(x))
    frame_count = -(-(len(x) + len(taps) - 1) // decimation)
    taps = np.pad(to_double_precision(taps), (0, -len(taps) % channels)).reshape(-1, channels)
    padded = np.pad(x.ravel(), (taps.size - 1, taps.size))
    histories = sliding_window_view(padded, taps.size)[::decimation, ::-1][:frame_count]
    sums = np.einsum("tpm,pm->tm", histories.reshape(frame_count, *taps.shape), taps)
    filtered = np.fft.ifft(sums, norm="forward")[:, numbers]
    phase_indices = np.outer(np.arange(frame_count) * decimation, numbers) % channels
    return filtered * np.exp(-2j * np.pi * np.arange(channels) / channels)[phase_indices]


def fft(x, size, overlap=0, window="none", shift=False):
    hop = size - overlap
    row_count = -(-(len(x) + overlap) // hop)
    rows = sliding_window_view(np.pad(x.ravel(), (overlap, size)), size)[::hop][:row_count]
    weights = 1 if window == "none" else signal.get_window(window, size)
    spectra = np.fft.fft(rows * weights)
    return np.fft.fftshift(spectra, axes=1) if shift else spectra


def multiply(rows, table):
    table = to_double_precision(table).reshape(-1, rows.shape[1])
    return rows * table[np.arange(len(rows)) % len(table)]


def ifft(spectra, length, overlap=0, shift=False):
    rows = np.fft.ifft(np.fft.ifftshift(spectra, axes=1) if shift else spectra)
    return rows[:, overlap:].reshape(-1, 1)[:length]


def convolve(x, taps, decimation=1):
    return signal.fftconvolve(x, to_double_precision(taps)[:, None], axes=0)[::decimation]
