"""Flowgraph files: as people type them, with their mistakes, at their limits, and printed again."""

import os
import random

import numpy as np
import pytest

from recording_files import limit_resources

CLEAN = """\
vars:
  input: in.cs16
  scale: 2
blocks:
  radio: {type: file_source, path: "${input}", rate: 1M}
  louder: {type: convert, format: cf32, scale: "${scale}"}
  out: {type: file_sink, path: out.cf32}
connect:
  - radio -> louder -> out
"""
INDENTED = """\
%YAML 1.1
---
# Copies a recording, größer
connect: radio -> louder -> out
blocks:
    out:
        path: 'out.cf32'   # any raw type
        type: file_sink

    radio:
        type: file_source
        rate: 1 MHz
        path: ${name}.cs16
    louder: {<<: {type: convert, scale: 5}, scale: [2], format: CF32}
vars:
    letter: &letter n
    same: *letter
    name: i${same}
...
"""
SAMPLES = np.arange(-100, 100, dtype="<i2")


@pytest.fixture
def run_yaml(run, tmp_path):
    SAMPLES.tofile(tmp_path / "in.cs16")

    def load_and_run(text, *arguments, **options):
        (tmp_path / "g.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return run("run", "g.yaml", *arguments, **options).stderr

    return load_and_run


def measure_gain(path):
    return np.fromfile(path, np.float32) @ SAMPLES * 32768 / np.sum(SAMPLES.astype(float) ** 2)


VARIANTS = {
    "clean": CLEAN,
    "indented": INDENTED,
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "utf-16": CLEAN.encode("utf-16"),
    "no final newline": CLEAN.rstrip(),
    "trailing whitespace": CLEAN.replace("\n", " \t\n"),
    "tab after colon": CLEAN.replace(": ", ":\t"),
    "tight chain": CLEAN.replace(" -> ", "->"),
    "two chains": CLEAN.replace("louder -> out", "louder\n  - louder  ->  out\n  -"),
    "empty last document": CLEAN + "---\n",
}


@pytest.mark.parametrize("name", VARIANTS)
def test_common_variants_have_the_same_result(run_yaml, tmp_path, name):
    run_yaml(VARIANTS[name])
    assert measure_gain(tmp_path / "out.cf32") == pytest.approx(2)


def test_the_command_line_sets_variables_and_stays_text(run_yaml, tmp_path):
    (tmp_path / "in.cs16").rename(tmp_path / "a=${scale}: #.cs16")
    run_yaml(CLEAN, "scale=-3", "input=a=${scale}: #.cs16")
    assert measure_gain(tmp_path / "out.cf32") == pytest.approx(-3)


ERRORS = [
    ("vars:", "var:", 1, "unknown key 'var'"),
    ("  scale: 2", "  scale: 2\n  scale: 3", 4, "twice, first on line 3"),
    ("  scale: 2", "\tscale: 2", 3, "tab"),
    ("  scale: 2", "\xa0\xa0scale: 2", 3, "no-break space"),
    ("rate: 1M", "rate:\xa01M", 5, "no-break space"),
    ("  input: in", "  input:\xa0in", 2, "no-break space"),
    ("vars:", "```yaml\nvars:", 1, "Markdown"),
    ("  scale: 2", "  scale:", 6, "scale=VALUE"),
    ("  scale: 2", "  scale: {a: 1}", 3, "plain value"),
    ("  scale: 2", '  scale: "2\\0"', 3, "plain value"),
    ("  scale: 2", "  scale: &a [*a]", 3, "plain value"),
    ("  scale: 2", "  scale: *nothing", 3, "alias"),
    ("  scale: 2", "  scale: loud", 6, "loud"),
    ('"${input}"', "${input}", 5, "in quotes"),
    ('"${input}"', '"${inptu}"', 5, "unknown variable 'inptu'"),
    ('"${input}"', '"${input"', 5, "lacks its '}'"),
    ('"${input}"', '"C:\\data"', 5, "single quotes"),
    ('"${input}"', "absent.cs16", 5, "absent.cs16"),
    ("rate: 1M", "rate: 1M, rate: 2M", 5, "twice"),
    ("rate: 1M", "rate: 1,5M", 5, "'5M' has no value"),
    ("rate: 1M", "rate:1M", 5, "space after the colon"),
    ("rate: 1M", "rat: 1M", 5, "rat"),
    ("type: convert", "type: covert", 6, "covert"),
    ("type: convert, ", "", 6, "no type"),
    ("louder: {", "radio: {", 6, "twice"),
    ("louder: {", "a${input}: {", 6, "cannot name a block"),
    ("{type: file_sink, path: out.cf32}", "file_sink", 7, "type: BLOCK_TYPE"),
    ("out.cf32}", "out.cf32", 8, "from line 7"),
    ("-> out", "-> uot", 9, "uot"),
    ("-> out", "-> out.left", 9, "left"),
    ("-> out", "-> out -> radio", 9, "out"),
    ("- radio -> louder -> out", "- [radio, louder]", 9, "expected a chain"),
    ("-> out\n", "-> out\n---\nblocks: {}\n", 11, "second YAML document"),
]


@pytest.mark.parametrize(("old", "new", "line", "expected_text"), ERRORS)
def test_error_is_one_line_with_its_location(run_yaml, tmp_path, old, new, line, expected_text):
    (message,) = run_yaml(CLEAN.replace(old, new), status=2).splitlines()
    assert f"g.yaml:{line}:" in message
    assert expected_text in message
    assert not (tmp_path / "out.cf32").exists()


@pytest.mark.parametrize(
    ("text", "arguments", "expected_text"),
    [
        ("# nothing\n", [], "empty"),
        ("just words", [], "blocks:"),
        ("vars: {}", [], "no blocks"),
        (CLEAN.replace(" -> out", ""), [], "connect"),
        (CLEAN.encode() + b"# gr\xf6\xdfer\n", [], "g.yaml:10: invalid"),
        (CLEAN, ["scael=1"], "nothing uses a variable 'scael'; the flowgraph has input, scale"),
        (CLEAN, ["scale=1", "scale=2"], "twice"),
        (CLEAN, ["other.cs16"], "NAME=VALUE"),
        (CLEAN.replace("out.cf32", "g.yaml, format: cf32"), ["--force"], "input"),
    ],
)
def test_invalid_file_is_rejected(run_yaml, tmp_path, text, arguments, expected_text):
    (message,) = run_yaml(text, *arguments, status=2).splitlines()
    assert expected_text in message
    assert not (tmp_path / "out.cf32").exists()


def build_doubling_variables(first, twice):
    return f"vars:\n  v0: {first}\n" + "".join(f"  v{i + 1}: {twice(i)}\n" for i in range(60))


EXCESSIVE_FILES = {
    "4 MiB": lambda: "#" * (4 << 20) + "\n",
    "16 deep": lambda: "[" * 1_000_000,
    "4096 anchors": lambda: "".join(f"- &a{i} x\n" for i in range(100_000)),
    "16 MiB": lambda: build_doubling_variables("x", lambda i: f"${{v{i}}}${{v{i}}}") + "blocks: {}",
    "merged": lambda: "blocks: &self {<<: [*self, *self]}",
    "1024": lambda: "blocks:\n" + "".join(f" b{i}: {{type: null_sink}}\n" for i in range(2000)),
}


@pytest.mark.parametrize("limit", EXCESSIVE_FILES)
def test_file_beyond_a_limit_is_rejected(run_yaml, limit):
    (message,) = run_yaml(
        EXCESSIVE_FILES[limit](), status=2, preexec_fn=limit_resources
    ).splitlines()
    assert limit in message.replace(",", "")


def test_printed_graph_round_trips_any_path(run, tmp_path):
    fragments = [*" \t\n\r\x1b\x7f\x85\u2028\ufeffé𝄞\"'\\#:,[]{}&*!|>%@`~$?", "${", "${a}", "$${"]
    fragments += ["null", "${0xE9}", os.fsdecode(b"\xe9"), os.fsdecode(b"\xed\xa0\x80")]
    generator = random.Random(1)
    names = ["null", "~", "<<", "$", "\xa0", *fragments[-4:]]
    names += ["".join(generator.choices(fragments, k=6)) for _ in range(30)]
    for name in names:
        SAMPLES.tofile(tmp_path / name)
        flags = ["--format=cs16", "--rate=1M", "--channels=2", "--print-graph"]
        graph = run("channelize", name, *flags).stdout
        assert run("run", "-", "--print-graph", input=graph).stdout == graph
        assert "100 samples" in run("run", "-", input=graph).stderr
        (tmp_path / name).unlink()
