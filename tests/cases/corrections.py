"""dc_removal, iq_correction and swap_iq, against the definitions in docs/guides/corrections.md."""

import numpy as np
from scipy import ndimage, signal

from harness import Case, Chain, generate_noise

SEGMENT = 512
STEP = 2**15
MAX_IMAGE = 0.2


def split_into_segments(x, step):
    """Returns the segments [step][segment][frame] of one column, and the mask of its gaps."""
    steps = np.pad(x, (0, -len(x) % step)).reshape(-1, step)
    gaps = np.zeros(steps.shape, bool)
    for samples, mask in zip(steps, gaps):
        labels = ndimage.label(samples == 0)[0]
        is_gap = np.bincount(labels) >= 32
        is_gap[labels[[0, -1]]] = True
        mask[:] = is_gap[labels] & (labels > 0)
    shape = (len(steps), -1, SEGMENT)
    return steps.reshape(shape), gaps.reshape(shape)


def remove_dc(x, memory_steps, step=STEP):
    segments, gaps = split_into_segments(x, step)
    sums, counts = segments.sum(axis=2), (~gaps).sum(axis=2)
    ramp = np.arange(1, step // SEGMENT + 1) / (step // SEGMENT)
    offsets, previous = [], None
    for index in range(len(segments)):
        memory = slice(max(0, index + 1 - memory_steps), index + 1)
        valid = np.flatnonzero(counts[memory])
        current = None
        if len(valid):
            extent = slice(valid[0], valid[-1] + 1)
            times = np.linspace(-1, 1, 2 * (valid[-1] + 1 - valid[0]) + 1)[1::2]
            taper = (1 - times**2) ** 2
            current = (
                taper @ sums[memory].ravel()[extent] / (taper @ counts[memory].ravel()[extent])
            )
        start = (current or 0) if previous is None else previous
        offsets.append(start + ((current or 0) - start) * ramp)
        previous = current
    return np.where(gaps, 0, segments - np.array(offsets)[..., None]).ravel()[: len(x)]


def solve_image(pseudo_power, power):
    return pseudo_power / (power + np.sqrt(np.maximum(power**2 - abs(pseudo_power) ** 2, 0)))


def average_estimates(images, weights):
    return (images @ weights / weights.sum(), weights.sum()) if weights.sum() else (0, 0)


def select_fft_inputs(segments, complete, is_dense):
    if is_dense:
        starts = [i for i in range(2 * len(segments) - 1) if complete[[i // 2, -(-i // 2)]].all()]
        samples = segments.ravel()
        return [samples[i * SEGMENT // 2 :][:SEGMENT] - segments[i // 2].mean() for i in starts]
    energies = np.where(complete, np.sum(abs(segments) ** 2, axis=1), 0)
    quarters = [q for q in np.arange(len(segments)).reshape(4, -1) if complete[q].any()]
    selected = [q[np.argmax(energies[q] >= 0.7 * energies[q].max())] for q in quarters]
    return [segments[i] - segments[i].mean() for i in selected]


def estimate_from_spectrum(segments, complete, is_dense):
    """Returns (image, weight) from the signals and from the noise, and a sample's weight."""
    rows = select_fft_inputs(segments, complete, is_dense)
    if not rows:
        return (0, 0), (0, 0), 0
    spectra = np.fft.fft(np.array(rows) * signal.get_window("hann", SEGMENT))
    bins = np.arange(SEGMENT // 2)
    edges = np.r_[0, 2, 4 : SEGMENT // 2 : 4]
    above, below = spectra[:, bins], spectra[:, -bins]
    upper, lower, product = (
        np.add.reduceat(terms.sum(axis=0), edges)
        for terms in (abs(above) ** 2, abs(below) ** 2, above * below)
    )
    centre_power, upper, lower, product = upper[0] + lower[0], upper[1:], lower[1:], product[1:]
    power = upper + lower
    determinant = np.maximum(upper * lower - abs(product) ** 2, 0)
    asymmetry = (upper - lower) ** 2 / (determinant + 1e-6 * power.sum() * power)
    used = power > 1e-6 * power.sum()
    images = solve_image(2 * product, power)[used]
    weights = (np.diff(edges[1:], append=SEGMENT // 2) * len(rows) / 2 * (4 + asymmetry))[used]
    has_signal, is_plausible = asymmetry[used] > 30, abs(images) < MAX_IMAGE
    preferred = is_plausible & has_signal
    hypotheses = images[preferred if preferred.any() else is_plausible]
    if not len(hypotheses):
        return (0, 0), (0, 0), 0
    costs, limits = weights * abs(images - hypotheses[:, None]) ** 2, np.log(weights) ** 2
    inliers = costs[np.minimum(costs, limits).sum(axis=1).argmin()] < limits
    from_signal = average_estimates(images, weights * (inliers & has_signal))
    from_noise = average_estimates(images, weights * (inliers & ~has_signal))

    image = from_signal[0] if from_signal[1] else from_noise[0]
    cross = 2 * np.real(np.conj(image) * product)
    sides = np.array([upper + abs(image) ** 2 * lower, lower + abs(image) ** 2 * upper]) - cross
    weaker = sides.min(axis=0)
    is_flat = max(weaker.max(), centre_power) < 5 * weaker.mean()
    sample_weight = min(2, sides.sum() ** 2 / (sides.size * sides.prod(axis=0).sum()))
    return from_signal, from_noise, sample_weight * is_flat


def estimate_steps(x, step):
    """Yields the estimates from the signals and from the noise, for each step of one column."""
    segments, gaps = split_into_segments(x, step)
    key_weight = key_sample_weight = key_peak = 0
    for index, (samples, complete) in enumerate(zip(segments, ~gaps.any(axis=2))):
        energies = np.sum(abs(samples[complete]) ** 2, axis=1)
        peak, is_key = energies.max(initial=0), index < 8 or index % 4 == 0
        from_signal, from_noise, sample_weight = (0, 0), (0, 0), key_sample_weight
        if is_key or (key_weight < 5e5 and (not key_sample_weight or peak > 1.3 * key_peak)):
            from_signal, from_noise, sample_weight = estimate_from_spectrum(
                samples, complete, index < 8
            )
        if is_key:
            key_weight, key_sample_weight, key_peak = from_signal[1], sample_weight, peak
        centred = (samples - samples.mean(axis=1, keepdims=True))[complete]
        variance = np.sum(abs(centred) ** 2)
        if sample_weight and variance > 1e-3 * energies.sum():
            from_noise = solve_image(np.sum(centred**2), variance), sample_weight * centred.size
        yield from_signal, from_noise


def average_steps(estimates, detects_change):
    latest_first = [estimate for estimate in estimates[::-1][:128] if estimate[1]]
    images, weights = np.array([e[0] for e in latest_first]), np.array([e[1] for e in latest_first])
    image = weight = 0
    for count in range(len(images)):
        change = abs(images[count] - image) ** 2
        if weights[:count].sum() >= 3e7 or (
            detects_change and count >= 3 and change > max(1e-5, 36 / weights[count] + 36 / weight)
        ):
            break
        included = slice(count + 1)
        image, weight = average_estimates(images[included], weights[included])
        weight /= max(weights[included] @ abs(images[included] - image) ** 2 / max(count, 1), 1)
    return image, weight


def estimate_images(x, step):
    """Returns the coefficient for each sample of one column."""
    estimates = list(estimate_steps(x, step))
    images = []
    for end in range(1, len(estimates) + 1):
        from_signal, from_noise = zip(*estimates[:end])
        image, weight = average_steps(from_signal, detects_change=True)
        noise_image, noise_weight = average_steps(from_noise, detects_change=False)
        if noise_weight > weight and weight * abs(image - noise_image) ** 2 < 9:
            image = (image * weight + noise_image * noise_weight) / (weight + noise_weight)
            weight += noise_weight
        images.append(image if weight * abs(image) ** 2 > 16 and abs(image) < MAX_IMAGE else 0)
    return np.repeat(images, step)[: len(x)]


def correct_iq(x, dc_memory_steps=0, step=STEP):
    centred = remove_dc(x, dc_memory_steps, step) if dc_memory_steps else x
    return centred - estimate_images(x, step) * centred.conj()


def apply_to_columns(function, *arguments):
    return lambda x: np.stack([function(column, *arguments) for column in x.T], axis=1)


def create_impaired_generator(tone_amplitude, noise_level=0.01):
    """A tone in noise with an image, an offset and gaps, all different in each column."""

    def generate_samples(rng, shape):
        frames, width = shape
        phases = np.outer(np.arange(frames), rng.uniform(0.3, 2.8, width))
        x = tone_amplitude * np.exp(1j * phases) + noise_level * generate_noise(rng, shape)
        x += 0.03 * np.exp(2j * np.pi * rng.random(width)) * x.conj() + 0.004 * generate_noise(
            rng, width
        )
        for length in 5, 31, 32, 700, frames // 5:
            start = 1 + rng.integers(frames + 1)
            x[start : start + length, rng.integers(width)] = 0
        return x

    return generate_samples


def create_case(block, name, reference, memory, generate, params=None, sanitizer=False, **chain):
    return Case(
        f"{block}-{name}",
        Chain([(block, params or {})], **chain),
        reference,
        memory,
        signal=generate,
        recursive=True,
        sanitizer=sanitizer,
        capabilities=(75,) if sanitizer else (),
    )


def create_dc_case(sample_format, width, rate, memory_steps, step=STEP, **options):
    return create_case(
        "dc_removal",
        f"{sample_format}-w{width}",
        apply_to_columns(remove_dc, memory_steps, step),
        (memory_steps + 1) * step,
        create_impaired_generator(0),
        format=sample_format,
        width=width,
        rate=rate,
        **options,
    )


def create_iq_case(name, sample_format, width, generate, dc_memory_steps=0, **options):
    return create_case(
        "iq_correction",
        f"{name}-{sample_format}-w{width}",
        apply_to_columns(correct_iq, dc_memory_steps),
        9 * STEP,  # reaches the steps that are sampled sparsely
        generate,
        {"dc_removal": dc_memory_steps > 0},
        format=sample_format,
        width=width,
        **options,
    )


CASES = [
    create_dc_case("cu8", 1, 2.4e6, 8),
    create_dc_case("cf32", 3, 48e3, 2, sanitizer=True),
    create_dc_case("cs16", 1, 20e6, 16),
    create_dc_case("ri16_le", 2, 1e6, 4),
    create_dc_case("cs8", 130, 25e3, 2, STEP // 2),
    create_iq_case("tone", "cf32", 1, create_impaired_generator(0.3)),
    create_iq_case("noise", "cs8", 1, create_impaired_generator(0, 0.1)),
    create_iq_case("tone", "cs16", 2, create_impaired_generator(0.3)),
    create_iq_case("with-dc", "cu8", 1, create_impaired_generator(0.3), 4, sanitizer=True),
    *(
        Case(
            f"swap_iq-{name}", Chain([("swap_iq", {})], name, width=width), lambda x: 1j * x.conj()
        )
        for name, width in (("cu8", 1), ("cf32", 5))
    ),
]
