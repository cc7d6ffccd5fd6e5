"""Loads the cases of tests/cases/, and runs one at seeded random lengths and batchings."""

import dataclasses
import importlib
import os
import pkgutil

import numpy as np
import pytest

import bandsaw
import cases
import harness

SEED = os.environ.get("BANDSAW_SEED", "0")
# A GPU kernel processes long ranges, and its rings are megabytes long.
MAX_SAMPLES = {"cpu": 2**15, "cuda": int(os.environ.get("BANDSAW_GPU_SAMPLES", 2**21))}

MODULES = [
    importlib.import_module(f"cases.{module.name}")
    for module in pkgutil.iter_modules(cases.__path__)
]
CASES = list({case.name: case for m in MODULES for case in getattr(m, "CASES", [])}.values())
TESTED_IN = {block: file for m in MODULES for block, file in getattr(m, "TESTED_IN", {}).items()}


def parametrize_cases(selected):
    return pytest.mark.parametrize("case", selected, ids=lambda case: case.name)


class Trial:
    """One case on one device, with its own random numbers."""

    def __init__(self, case, device, directory):
        self.case, self.device, self.directory = case, device, directory
        self.rng = harness.create_rng(SEED, case.name)
        self.type = bandsaw.SampleType.named(case.chain.format)
        samples = MAX_SAMPLES[device] * min(1, 30 / case.work)
        self.max_frames = int(max(samples / case.chain.width, 1.3 * case.memory, 16))

    def draw_integer(self, low, high):
        """Uniform in the logarithm, so that small sizes occur."""
        return int(low * (max(high, low) / low) ** self.rng.random())

    def make_inputs(self, frames):
        generate = self.case.signal or (lambda rng, shape: harness.generate_noise(rng, shape) / 4)
        shape = (frames, self.case.chain.width)
        inputs = range(self.case.chain.inputs)
        return [harness.encode(generate(self.rng, shape), self.type) for _ in inputs]

    def compute_expected(self, inputs):
        return self.case.reference(*(harness.decode(x, self.type) for x in inputs))

    def process(self, inputs, **options):
        return harness.process_chain(
            self.case.chain, inputs, self.directory, self.device, **options
        )

    def check(self, frames, *batchings):
        inputs = self.make_inputs(frames)
        expected = self.compute_expected(inputs)
        for options in batchings or [{}]:
            context = f"with {frames} frames, {options}, BANDSAW_SEED={SEED}"
            result = self.process(inputs, **options)
            harness.assert_matches(result, expected, self.case.tolerance, context)

    def draw_batching(self, frames, **options):
        """Small batches make small rings, which wrap."""
        return {
            "batch": self.draw_integer(1 + frames // 60, frames // 2),
            "pushes": [self.draw_integer(1, frames), self.draw_integer(1 + frames // 12, frames)],
            "threads": int(self.rng.integers(1, 4)),
        } | options

    def check_empty(self):
        assert len(self.process(self.make_inputs(0)).samples) == 0

    def check_recovery(self):
        if self.type.dtype.kind not in "fc":
            return
        memory = self.case.memory
        inputs = self.make_inputs(memory + self.draw_integer(memory + 4, 2 * memory))
        nan_index = int(self.rng.integers(memory // 2 + 1))
        inputs[0][nan_index] = 0
        expected = self.compute_expected(inputs)
        inputs[0][nan_index] = np.nan
        result = self.process(inputs)
        # The output is longer than the input by its tail, so this fraction of it is late enough.
        first_clean_frame = -(-len(expected) * (nan_index + memory + 1) // len(inputs[0]))
        assert len(result.samples) == len(expected)
        assert np.isfinite(result.values[first_clean_frame:]).all()
        if not self.case.recursive:
            result = dataclasses.replace(result, samples=result.samples[first_clean_frame:])
            harness.assert_matches(
                result, expected[first_clean_frame:], self.case.tolerance, "after a NaN"
            )

    def check_all(self, also_unfused):
        self.check_empty()
        self.check(1)
        short = self.draw_integer(2, min(self.case.memory + 50, self.max_frames))
        self.check(short, self.draw_batching(short, batch=1 + short // 200))
        long = self.draw_integer(self.max_frames * 0.8, self.max_frames)
        unfused = [self.draw_batching(long, no_fuse=True)] * also_unfused
        self.check(long, {}, self.draw_batching(long), *unfused)
        self.check_recovery()
