"""Generates seeded noise with known signals. A generator's `bandwidth` is in cycles per sample."""

from dataclasses import dataclass

import numpy as np

NOISE_RMS = 0.03


@dataclass(frozen=True)
class Burst:
    start: float
    duration: float
    frequency: float
    """Offset from the centre of the band, in Hz."""
    bandwidth: float
    """0 for an unmodulated carrier."""
    snr_db: float
    """Within its bandwidth, or for a carrier within 1 kHz."""
    modulation: str = "flat"

    def overlaps(self, detection, centre=0):
        return (
            detection["start"] < self.start + self.duration
            and self.start < detection["start"] + detection["duration"]
            and 2 * abs(detection["frequency"] - centre - self.frequency)
            < self.bandwidth + detection["bandwidth"] + 2e3
        )


def generate_noise(rng, count, rms=NOISE_RMS):
    return rng.standard_normal(2 * count, np.float32).view(np.complex64) * np.float32(rms / 2**0.5)


def generate_flat(rng, count, bandwidth):
    """Band-limited white noise, the signal that most resembles the noise floor."""
    size = 1 << (count - 1).bit_length()
    is_in_band = np.abs(np.fft.fftfreq(size)) <= bandwidth / 2
    return np.fft.ifft(generate_noise(rng, size) * is_in_band)[:count]


def generate_symbols(rng, count, rate, choices):
    return rng.choice(choices, int(count * rate) + 1)[(np.arange(count) * rate).astype(int)]


def generate_ook(rng, count, bandwidth):
    """Manchester-coded square pulses with a main lobe of `bandwidth`."""
    half_bits = (np.arange(count) * bandwidth / 2).astype(int) % 2
    return (generate_symbols(rng, count, bandwidth / 4, [0, 1]) ^ half_bits).astype(float)


def generate_fsk(rng, count, bandwidth):
    """Two tones with a shift of ten times the symbol rate."""
    symbols = generate_symbols(rng, count, bandwidth / 12, [-1, 1])
    return np.exp(2j * np.pi * np.cumsum(symbols * bandwidth * 5 / 12))


def generate_psk(rng, count, bandwidth):
    return generate_symbols(rng, count, bandwidth / 2, [1, 1j, -1, -1j])


def generate_fm(rng, count, bandwidth):
    audio = generate_flat(rng, count, bandwidth / 3).real
    return np.exp(2j * np.pi * np.cumsum(audio / audio.std() * bandwidth / 6))


def generate_chirp(rng, count, bandwidth):
    frequencies = (np.arange(count) * bandwidth / 128 % 1 - 0.5) * bandwidth
    return np.exp(2j * np.pi * np.cumsum(frequencies))


MODULATIONS = {
    "flat": generate_flat,
    "ook": generate_ook,
    "fsk": generate_fsk,
    "psk": generate_psk,
    "fm": generate_fm,
    "chirp": generate_chirp,
}


def generate_waveform(rng, burst, rate):
    count = round(burst.duration * rate)
    generate = MODULATIONS[burst.modulation]
    baseband = generate(rng, count, burst.bandwidth / rate) if burst.bandwidth else 1
    power = NOISE_RMS**2 * (burst.bandwidth or 1e3) / rate * 10 ** (burst.snr_db / 10)
    carrier = np.exp(2j * np.pi * burst.frequency / rate * np.arange(count))
    return baseband * carrier * np.sqrt(power / np.mean(np.abs(baseband) ** 2))


def generate_band(rng, seconds, rate, bursts=()):
    samples = generate_noise(rng, round(seconds * rate))
    for burst in bursts:
        first = round(burst.start * rate)
        waveform = generate_waveform(rng, burst, rate)
        samples[first : first + len(waveform)] += waveform[: len(samples) - first]
    return samples
