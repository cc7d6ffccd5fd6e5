"""The radio commands of the README and docs/guides/radios.md, through the real drivers."""

import contextlib
import re
import shlex

import numpy as np
import pytest

from conftest import ROOT
from processes import create_tcp_address, start_command
from radio_drivers import attach_radios
from recording_files import read_sigmf
from zmq_peers import open_subscriber, receive_until_end

AMPLITUDE = 0.25


def find_commands():
    text = "".join((ROOT / page).read_text() for page in ("README.md", "docs/guides/radios.md"))
    pattern = r"^bandsaw (channelize (?:soapy:|rtl_tcp:).*)$"
    return [" ".join(line.split()) for line in re.findall(pattern, text.replace("\\\n", ""), re.M)]


def parse_number(text):
    return float(text.replace("k", "e3").replace("M", "e6"))


def test_commands_are_found():
    assert len(find_commands()) >= 7


@pytest.mark.parametrize("command", find_commands())
def test_command_receives_a_carrier_without_loss(tmp_path, command):
    driver = next((name for name in ("hackrf", "airspy") if name in command), "rtlsdr")
    tokens = shlex.split(command)
    spacing, centre = (parse_number(tokens[tokens.index(f) + 1]) for f in ("--spacing", "--freq"))
    channel, offset = round(centre + spacing), spacing / 10
    with contextlib.ExitStack() as stack:
        carriers = {channel + offset: AMPLITUDE}
        ppm = float(tokens[tokens.index("--ppm") + 1]) if "--ppm" in tokens else 0
        radios = stack.enter_context(
            attach_radios(tmp_path, driver, carriers=carriers, crystal_ppm=ppm)
        )
        if "rtl_tcp:" in command:
            command = command.replace("pi.local:1234", radios.start_rtl_tcp().address)
        elif "driver=remote" in command:
            command = command.replace("pi.local", radios.start_soapy_server().address)
        address, topic = create_tcp_address(), f"ch/{channel}/"
        is_published = "tcp://127.0.0.1:5555" in command
        arguments = shlex.split(command.replace("tcp://127.0.0.1:5555", address))
        job = stack.enter_context(start_command(tmp_path, *arguments, "--duration", 1))
        if is_published:
            messages = receive_until_end(stack.enter_context(open_subscriber(address, topic)))[
                topic
            ]
        stats = job.finish().stats
    if is_published:
        rate, samples = messages[0][0]["sample_rate"], np.concatenate([x for _, x in messages])
    else:
        metadata, samples = read_sigmf(next(tmp_path.glob(f"*/*{channel}*.sigmf-meta")))
        rate = metadata["global"]["core:sample_rate"]
    assert (stats["samples_in"], stats["samples_lost"]) == (stats["blocks"][0]["rate"], 0)
    steady_state = samples[100:-100]
    phase_steps = np.angle(steady_state[1:] * steady_state[:-1].conj())
    assert np.abs(steady_state) == pytest.approx(np.full(len(steady_state), AMPLITUDE), rel=0.2)
    assert np.ptp(phase_steps) < 0.5  # a missing sample would cause a phase jump
    assert phase_steps.mean() * rate / (2 * np.pi) == pytest.approx(offset, abs=spacing / 100)
