"""The formats of taps files and lists."""

import io
import os

import numpy as np
import pytest

import harness
from bandsaw import Refused
from harness import Chain

REAL = [0.5, -0.25, 0, 1e-3]
COMPLEX = [0.5 + 1j, -0.25 - 2e-3j, 3j, 1]


def load_taps(directory, taps):
    """Return the loaded taps, as the impulse response of a filter."""
    chain = Chain([("filter", {"taps": taps})], "f32", width=2)
    return harness.process_chain(chain, [np.ones((1, 2))], directory).values[:, 0]


def load_taps_file(directory, content, name="taps.txt"):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_taps(directory, directory / name)


def format_with_savetxt(values, **options):
    text = io.StringIO()
    np.savetxt(text, values, **options)
    return text.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n-0.25\n0\n0.001\n",
        "\ufeff0.5\r\n-0.25\r\n\r\n0\r\n0.001",
        "0.5\r-0.25\r0\r0.001\r",
        " +.5\t-.25  0.  1E-3 ",
        "0.5,-0.25,0,0.001,\n",
        "0.5;-0.25;0;0.001",
        '"0.5"\n"-0.25"\n"0"\n"0.001"\n',
        "0.5,,\n-0.25,,\n,,\n0,,\n0.001,,\n",
        "0.5\u00a0\n\u22120.25\n0\n0.001",
        "Low-pass filter\n\ntaps\n0.5\n-0.25\n0\n0.001\n",
        "# 4 taps\n0.5 # centre\n-0.25\n% 2 more\n0 // none\n0.001",
        "h = [0.5, -0.25,\n     0, 0.001];",
        "h = np.array([0.5, -0.25, 0, 0.001])",
        "const float h[4] = {\n  0.5f, -0.25f,\n  0.0f, 1e-3f\n};\n",
        "(0.5, -0.25, 0.0, 0.001)",
        "restype,fir\nfs,32000.0\nntaps,4\ntaps,0.5,-0.25,0,0.001\n",
        format_with_savetxt(REAL, header="fs = 48000"),
        str(np.array(REAL)),
        repr(np.array(REAL)),
        "0.5+0j -0.25+0j 0j 0.001-0j",
    ],
)
def test_parses_real_text(text, tmp_path):
    taps = load_taps_file(tmp_path, text)
    assert taps.dtype == float
    assert taps == pytest.approx(REAL, rel=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "0.5+1j\n-0.25-2e-3j\n3j\n1\n",
        "0.5 + 1.0i\n-0.25 - 0.002i\n0 + 3i\n1 + 0i\n",
        "0.5+1j\n-0.25+-0.002j\n0+3j\n1+0j",
        format_with_savetxt(COMPLEX),
        str(COMPLEX),
        str(np.array(COMPLEX)),
    ],
)
def test_parses_complex_text(text, tmp_path):
    assert load_taps_file(tmp_path, text) == pytest.approx(COMPLEX, rel=1e-7)


@pytest.mark.parametrize("values", [REAL, COMPLEX, [2], [129.0], [1, 2, 1]])
def test_parses_lists(values, tmp_path):
    assert load_taps(tmp_path, values) == pytest.approx(values, rel=1e-7)


@pytest.mark.parametrize(
    "name, values, dtype", [("h.f32", REAL, "<f4"), ("H.CF32", COMPLEX, "<c8")]
)
def test_reads_raw_files(name, values, dtype, tmp_path):
    assert load_taps_file(tmp_path, np.array(values, dtype).tobytes(), name) == pytest.approx(
        values
    )


def test_reads_pipe(tmp_path):
    reader, writer = os.pipe()
    os.write(writer, b"1 2 3")
    os.close(writer)
    assert list(load_taps(tmp_path, f"/dev/fd/{reader}")) == [1, 2, 3]
    os.close(reader)


def test_one_filter_per_line_is_not_ambiguous(tmp_path):
    (tmp_path / "two.txt").write_text("1 0\n0 1\n")
    multiply = ("multiply", {"response": tmp_path / "two.txt", "rows": 2})
    result = harness.process_chain(
        Chain([multiply], "f32", width=2), [np.full((2, 2), 3.0)], tmp_path
    )
    assert result.values.tolist() == [[3, 0], [0, 3]]


@pytest.mark.parametrize(
    "content, name, pattern",
    [
        ("", "h.txt", "h.txt:1: there are no numbers"),
        ("1\n0,5\n0,25\n", "h.txt", "h.txt:2: .*decimal comma"),
        ("0,5;0,25;1", "h.txt", "decimal commas"),
        ("0,5 0,25", "h.txt", "decimal commas"),
        ("0,5, 0,25", "h.txt", "decimal commas"),
        ("0.5 0.1\n0.2 0.3\n", "h.txt", "real and imaginary parts"),
        ("index,tap\n0,0.5\n1,0.25\n", "h.csv", "h.csv:2: .*an index"),
        ("0,5;1.234,5", "h.txt", "decimal commas"),
        ('0.5,"1,234.5"', "h.csv", "in quotes has a comma"),
        ("0.5\n(0.25)\n", "h.csv", "may be negative"),
        ("tap\nn/a\n0.5\n", "h.csv", '"n/a" is not'),
        ("0.5\n#DIV/0!\n", "h.csv", '"#DIV/0!" is not'),
        (",0.25,1", "h.txt", "a value is missing"),
        ("0.5,,0.25,1", "h.txt", "a value is missing"),
        ("0.5\nO.25\n", "h.txt", 'h.txt:2: "O.25" is not'),
        ("O.5\n0.25\n", "h.txt", 'h.txt:1: "O.5" is not'),
        ("nan\n1\n", "h.txt", "not a finite number"),
        ("1\n1e39\n", "h.txt", "not a finite number"),
        ("50%\n25%\n", "h.txt", '"50%" is not'),
        ("0x10\n", "h.txt", "not a finite number"),
        ("[1 2 3 ... 7 8 9]", "h.txt", r'"\.\.\." is not'),
        ("1\n2\n".encode("utf-16"), "h.txt", "not UTF-8 text"),
        (np.ones(4, "<f4").tobytes(), "h.bin", r"h.bin .*\.f32"),
        (bytes(12), "h.cf32", "12 bytes"),
        (b"", "h.f32", "0 bytes"),
        (b"0.5\n0.25\n0.125\n\n", "h.f32", "h.f32 .*text"),
        (np.array([1, np.inf], "<f4").tobytes(), "h.f32", "not finite at byte 4"),
        pytest.param("1 " * (2**21 + 1), "h.txt", "at most 2097152 taps", id="long"),
    ],
)
def test_invalid_files_are_rejected(content, name, pattern, tmp_path):
    with pytest.raises(Refused, match=pattern):
        load_taps_file(tmp_path, content, name)


@pytest.mark.parametrize("name", ["huge.txt", "huge.f32"])
def test_oversized_files_are_rejected_without_reading(name, tmp_path):
    with open(tmp_path / name, "wb") as file:
        file.truncate(2**34)
    with pytest.raises(Refused, match="limit of 128 MiB"):
        load_taps(tmp_path, tmp_path / name)


@pytest.mark.parametrize(
    "value, pattern",
    [
        ("missing.txt", "cannot read missing.txt: No such file"),
        ("a,b.txt", "cannot read a,b.txt: No such file"),
        (".", "Is a directory"),
        ("129", r"taps.*129\.0"),
        ("0.5,x", 'in the list, "x" is not'),
    ],
)
def test_invalid_values_are_rejected(value, pattern, tmp_path):
    with pytest.raises(Refused, match=pattern):
        load_taps(tmp_path, value)
