"""Runs the manual's commands as printed, and checks its links."""

import json
import os
import re

import numpy as np
import pytest

import doc_examples
from conftest import BUILD, ROOT
from doc_examples import CODE_BLOCK, find_code_blocks, install_relocated, run_shell
from modulators import read_wav

# The carrier and the audio tone of each station in sample_recording.yaml, in Hz.
STATIONS = {446_043_750: 1000, 446_106_250: 2000, 446_168_750: 1000}
TRANSMISSION_SECONDS = 2 / 3


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def list_pages(root):
    return [root / "README.md", root / "CHANGELOG.md", *sorted((root / "docs").rglob("*.md"))]


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def find_anchors(page):
    """Returns the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)$", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def find_links(page):
    """Yields the target path and the anchor of each relative link."""
    prose = re.sub(r"`[^`\n]*`", "", read_prose(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


def find_broken_links(root):
    return [
        f"{page.relative_to(root)}: {target}#{anchor}"
        for page in list_pages(root)
        for target, anchor in find_links(page)
        if not (target.is_relative_to(root) and target.exists())
        or (anchor and anchor not in find_anchors(target))
    ]


def test_links_resolve_in_checkout():
    assert find_broken_links(ROOT) == []


def test_links_resolve_in_installation(tmp_path):
    root = install_relocated(tmp_path) / "share/doc/bandsaw"
    assert len(list_pages(root)) == len(list_pages(ROOT))
    assert find_broken_links(root) == []


def test_broken_links_are_detected(tmp_path):
    (tmp_path / "CHANGELOG.md").write_text("# The `first` version\n")
    (tmp_path / "README.md").write_text(
        "[valid](CHANGELOG.md#the-first-version) [file](absent.md) [anchor](#absent) [outside](..)"
    )
    assert len(find_broken_links(tmp_path)) == 3


def test_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    assert {index, *(path for path, _ in find_links(index))} == set(ROOT.glob("docs/**/*.md"))


def test_source_paths_in_manual_exist():
    pattern = r"`((?:\.ci|apps|blocks|docs|flowgraphs|include|kernels|tests)/[\w./*-]*)"
    paths = {
        path for page in list_pages(ROOT)[2:] for path in re.findall(pattern, read_prose(page))
    }
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def assert_transmissions(path, tone_frequency):
    """The squelch is open for two transmissions, and the audio peaks at `tone_frequency`."""
    rate, audio = read_wav(path)
    windows = audio[: len(audio) // 80 * 80].reshape(-1, 80)
    open_seconds = windows.any(axis=1).sum() * 80 / rate
    assert open_seconds == pytest.approx(2 * TRANSMISSION_SECONDS, abs=0.2)
    peak_frequency = abs(np.fft.rfft(audio)).argmax() * rate / len(audio)
    assert peak_frequency == pytest.approx(tone_frequency, abs=5)


@pytest.mark.parametrize("is_installed", [False, True], ids=["checkout", "installation"])
def test_tutorial(tmp_path, monkeypatch, is_installed):
    checkout_setup, installation_setup, *steps = find_code_blocks("first-steps", "sh")
    if is_installed:
        monkeypatch.setenv("PATH", str(install_relocated(tmp_path) / "bin"), prepend=os.pathsep)
        setup, directory = installation_setup, tmp_path
    else:
        (tmp_path / "build").mkdir()
        (tmp_path / "build/bin").symlink_to(BUILD / "bin")
        (tmp_path / "flowgraphs").symlink_to(ROOT / "flowgraphs")
        setup, directory = checkout_setup, tmp_path / "build/tutorial"
    stdout = run_shell("trap 'kill $(jobs -p) 2>/dev/null || :' EXIT\n" + setup + "".join(steps))

    rows = re.findall(r"^ +(446\d{6}) +(-[\d.]+) +-[\d.]+ ", stdout, re.M)
    powers = {int(frequency): float(power) for frequency, power in rows}
    idle_powers = [power for frequency, power in powers.items() if frequency not in STATIONS]
    assert idle_powers == pytest.approx([-63] * 13, abs=1)
    assert min(powers[frequency] for frequency in STATIONS) > max(idle_powers) + 40

    assert len(list(directory.glob("signals/signal_*.sigmf-meta"))) == 6
    assert (directory / "band.png").read_bytes().startswith(b"\x89PNG")
    audio_paths = {int(path.stem[3:]): path for path in directory.glob("audio/*.wav")}
    assert len(audio_paths) == 16
    assert {hz for hz, path in audio_paths.items() if read_wav(path)[1].any()} == set(STATIONS)
    assert_transmissions(audio_paths[446_043_750], 1000)
    assert_transmissions(audio_paths[446_106_250], 2000)
    for name, frequency in zip(("received", "fm", "am"), STATIONS.values(), strict=True):
        assert_transmissions(directory / f"{name}.wav", frequency)


@pytest.fixture
def sample_recording(tmp_path, binary, monkeypatch):
    monkeypatch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
    (tmp_path / "flowgraphs").symlink_to(ROOT / "flowgraphs")
    run_shell(doc_examples.find_code_block("first-steps", "sample_recording.yaml"))


def test_scan_finds_every_transmission_of_sample_recording(sample_recording, run):
    lines = run("scan", "capture.sigmf-meta", "--json").stdout.splitlines()
    signals = sorted(map(json.loads, lines), key=lambda signal: signal["start"])
    assert [signal["frequency"] for signal in signals] == pytest.approx(2 * [*STATIONS], abs=100)
    durations = [signal["duration"] for signal in signals]
    assert durations == pytest.approx([TRANSMISSION_SECONDS] * 6, abs=0.02)


def find_sample_commands():
    """Returns the commands outside the tutorial that read the sample recording."""
    scripts = [
        text.replace("\\\n", "")
        for page in list_pages(ROOT)
        if page.name != "first-steps.md"
        for language, text in CODE_BLOCK.findall(page.read_text())
        if language == "sh"
    ]
    return re.findall(r"^bandsaw \w+ capture\.sigmf-meta.*$", "".join(scripts), re.M)


def test_commands_on_sample_recording(sample_recording):
    """All run in one directory, so that no two of them may write to the same path."""
    commands = find_sample_commands()
    assert len(commands) >= 15
    for command in commands:
        if "tcp://" not in command:
            run_shell(command)
        elif "--out-key" not in command:
            # The same command on a local socket, without waiting for a subscriber.
            run_shell(re.sub(r"tcp://\S+", "ipc://manual.sock", command) + " --subscribers 0")
