"""Every case of tests/cases/, at seeded random lengths and batchings, on both devices."""

from pathlib import Path

import pytest

import bandsaw
import harness
from block_cases import CASES, SEED, TESTED_IN, Trial, parametrize_cases
from cases.coverage_exemptions import INDIRECT_USAGE


@parametrize_cases(CASES)
def test_on_cpu(case, tmp_path):
    Trial(case, "cpu", tmp_path).check_all(also_unfused=True)


@parametrize_cases([case for case in CASES if case.on_gpu])
def test_on_gpu(case, tmp_path, gpu):
    # Separate kernels are several more to compile, so only a third of the cases use them.
    also_unfused = harness.create_rng(SEED, case.name, "unfused").random() < 1 / 3
    Trial(case, "cuda", tmp_path).check_all(also_unfused)


@pytest.mark.parametrize(
    "case, capability",
    [pytest.param(c, n, id=f"{c.name}-{n}") for c in CASES for n in c.capabilities],
)
def test_with_the_kernels_of_older_gpus(case, capability, tmp_path, gpu):
    trial = Trial(case, "cuda", tmp_path)
    frames = trial.max_frames // 2
    trial.check(frames, trial.draw_batching(frames, capability=capability))


@pytest.mark.sanitizer
@parametrize_cases([case for case in CASES if case.sanitizer])
def test_briefly_on_gpu(case, tmp_path, gpu):
    frames = 2 * case.memory + 5000 // case.chain.width
    Trial(case, "cuda", tmp_path).check(frames, {"batch": frames * 2 // 3})


@pytest.mark.parametrize(
    "case, capability",
    [
        pytest.param(case, (90, 75, 86)[i % 3], id=case.name)
        for i, case in enumerate(case for case in CASES if case.capabilities)
    ],
)
def test_kernels_compile_without_a_gpu(case, capability, tmp_path, cuda_back_end):
    with bandsaw.Graph("cuda", capability=capability) as graph:
        harness.build_graph(graph, case.chain, tmp_path)
        assert "cuda" in str(graph.describe())


def list_planned_types(chain, directory):
    with bandsaw.Graph("cpu") as graph:
        harness.build_graph(graph, chain, directory)
        return {block["type"] for node in graph.describe()["nodes"] for block in node["blocks"]}


def test_every_block_is_tested(tmp_path):
    chains = [case.chain for case in CASES]
    untested = set(bandsaw.block_types()) - {name for chain in chains for name, _ in chain.blocks}
    # One case for each sequence of types reveals the parts of the composite blocks.
    for chain in {tuple(name for name, _ in chain.blocks): chain for chain in chains}.values():
        untested -= list_planned_types(chain, tmp_path)
    for block_type in untested:
        assert block_type in TESTED_IN, "add a Case in tests/cases/, or an entry in TESTED_IN"
        paths = Path(__file__).parents[1].rglob(TESTED_IN[block_type])
        usage = INDIRECT_USAGE.get(block_type, block_type)
        assert any(usage in path.read_text() for path in paths), f"no test uses {usage}"
