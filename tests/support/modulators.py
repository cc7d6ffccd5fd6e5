"""Modulators for the demodulation tests, and a measurement of the demodulated tone."""

import numpy as np
from scipy.io import wavfile

import harness


def generate_tone(frequency, rate, seconds):
    return np.cos(2 * np.pi * frequency / rate * np.arange(round(rate * seconds)))


def modulate_fm(audio, deviation, rate):
    return np.exp(2j * np.pi * deviation / rate * np.cumsum(audio))


def generate_white_noise(frames, level):
    return level * harness.generate_noise(harness.create_rng("white noise"), frames)


def shift_frequency(offset, rate, samples):
    return samples * np.exp(2j * np.pi * offset / rate * np.arange(len(samples)))


def write_cf32(path, samples):
    samples.astype(np.complex64).tofile(path)
    return path


def read_wav(path):
    rate, samples = wavfile.read(path)
    assert samples.dtype == np.int16
    return rate, samples / 32768


def measure_tone(audio, frequency, rate):
    """Returns a tone's amplitude in the middle half, and its SINAD in dB. DC counts as noise."""
    audio = np.ravel(audio)[len(audio) // 4 : len(audio) * 3 // 4]
    phase = 2 * np.pi * frequency / rate * np.arange(len(audio))
    basis = np.stack([np.cos(phase), np.sin(phase)], axis=1)
    fit = np.linalg.lstsq(basis, audio, rcond=None)[0]
    residual_power = np.mean((audio - basis @ fit) ** 2)
    return np.hypot(*fit), 10 * np.log10(np.mean(audio**2) / residual_power)


def repeat_symbols(values, baud, rate):
    return np.asarray(values)[(np.arange(len(values) * rate // baud) * baud // rate)]


def get_bits_lsb_first(value, count):
    return [value >> i & 1 for i in range(count)]


def encode_pocsag_word(data):
    """Returns the 21 bits of `data`, their BCH(31, 21) parity bits, and even parity."""
    remainder = data << 10
    for bit in range(30, 9, -1):
        remainder ^= (remainder >> bit & 1) * 0b11101101001 << bit - 10
    word = data << 10 | remainder
    return word << 1 | word.bit_count() & 1


def encode_pocsag(address, text, baud, rate):
    """Returns an alphanumeric POCSAG message, as -1 for a one and +1 for a zero."""
    sync, idle = 0x7CD215D8, 0x7A89C197
    bits = "".join(
        str(bit) for character in text.encode() for bit in get_bits_lsb_first(character, 7)
    )
    words = [idle] * (address % 8 * 2) + [encode_pocsag_word(address // 8 << 2 | 3)]
    for start in range(0, len(bits), 20):
        words.append(encode_pocsag_word(1 << 20 | int(bits[start : start + 20].ljust(20, "0"), 2)))
    words += [idle] * (16 - len(words) % 16)
    batches = [w for start in range(0, len(words), 16) for w in [sync, *words[start : start + 16]]]
    bitstream = "10" * 288 + "".join(f"{word:032b}" for word in batches)
    return repeat_symbols([1 - 2 * int(bit) for bit in bitstream], baud, rate)


def modulate_afsk(source, destination, text, rate):
    """Returns an AX.25 UI frame as Bell 202 audio."""
    addresses = (destination.ljust(6) + "0" + source.ljust(6) + "0").encode()
    frame = [character << 1 for character in addresses] + [0x03, 0xF0, *text.encode()]
    frame[13] |= 1
    bits = [bit for byte in frame for bit in get_bits_lsb_first(byte, 8)]
    crc = 0xFFFF
    for bit in bits:
        crc = crc >> 1 ^ 0x8408 * ((crc ^ bit) & 1)
    stuffed = "".join(map(str, bits + get_bits_lsb_first(~crc, 16))).replace("11111", "111110")
    bitstream = "01111110" * 30 + stuffed + "01111110" * 4
    spaces = np.cumsum([bit == "0" for bit in bitstream]) % 2
    return modulate_fm(repeat_symbols(1200 + 1000 * spaces, 1200, rate), 1, rate).real
