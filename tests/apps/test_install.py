"""An installation of this build, and the manual's examples that require one."""

import json
import os
import re
import shutil
import sys

import numpy as np
import pytest

import bandsaw
import doc_examples
import harness
from conftest import BUILD
from doc_examples import install_relocated, run_shell
from recording_files import generate_noise, write_sigmf

pytestmark = pytest.mark.skipif(
    "BANDSAW_PRELOAD" in os.environ, reason="a sanitizer build is not installable"
)
SAMPLES = generate_noise(100_000)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    bandsaw.block_types()  # loads this build's library, before a test sets BANDSAW_LIBRARY
    monkeypatch.chdir(tmp_path)
    write_sigmf(tmp_path / "capture", SAMPLES, sample_rate=10**6)


@pytest.fixture
def prefix(tmp_path, monkeypatch):
    prefix = install_relocated(tmp_path)
    (library,) = prefix.rglob("libbandsaw.so.0")
    monkeypatch.setenv("PATH", str(prefix / "bin"), prepend=os.pathsep)
    monkeypatch.setenv("PKG_CONFIG_PATH", str(library.parent / "pkgconfig"))
    monkeypatch.setenv("BANDSAW_LIBRARY", str(library))
    return prefix


def save_code_block(name, page, marker):
    with open(name, "w") as file:
        file.write(doc_examples.find_code_block(page, marker))


def assert_file_matches(name, expected=None):
    expected = bandsaw.channelize(SAMPLES, 64) if expected is None else expected
    harness.assert_close(np.fromfile(name, np.complex64), expected.ravel())


def test_debian_package(tmp_path):
    tools = "cpack", "dpkg-shlibdeps", "file"
    run_shell(f"cpack --config '{BUILD}/CPackConfig.cmake' -B . && dpkg-deb -x *.deb root", *tools)
    assert "libfftw3" in run_shell("dpkg-deb --field *.deb Depends")
    graph = "root/usr/share/doc/bandsaw/flowgraphs/examples/channels_to_file.yaml"
    run_shell(f"root/usr/bin/bandsaw run {graph} input=capture.sigmf-meta")
    assert_file_matches("channels.sigmf-data")
    modules = [
        {path.relative_to(directory) for path in directory.rglob("*.so")}
        for directory in (BUILD / "lib/bandsaw", *tmp_path.glob("root/usr/lib*/**/bandsaw"))
    ]
    assert modules[0] in modules[1:]


def test_installation_has_no_checkout_paths(prefix):
    assert f"{prefix}/" in run_shell("ldd relocated/bin/bandsaw | grep libbandsaw")
    paths = run_shell(
        "readelf -d relocated/bin/* $(find relocated -name '*.so') | grep PATH", "readelf"
    )
    paths += run_shell("cat $(find relocated -name '*.pc' -o -name '*.cmake')")
    assert str(BUILD) not in paths and str(doc_examples.ROOT) not in paths


def test_exported_symbols_match_headers(prefix):
    headers = "".join(path.read_text() for path in prefix.glob("include/bandsaw/*.h"))
    declared = set(re.findall(r"^SAW_API [^(;]*?(\w+)\(", headers, re.M))
    assert set(run_shell('nm -D --defined-only -j "$BANDSAW_LIBRARY"', "nm").split()) == declared


def test_program_links_with_cmake(prefix, tmp_path):
    save_code_block("CMakeLists.txt", "install", "find_package")
    calls = doc_examples.find_code_block("flowgraphs", "saw_graph_load").replace(
        "other.wav", "capture.sigmf-meta"
    )
    includes = "#include <bandsaw/graph.h>\n#include <stdio.h>\n"
    (tmp_path / "receiver.c").write_text(f"{includes}int main(void) {{\n{calls}}}\n")
    shutil.copy(next(prefix.rglob("channels_to_file.yaml")), "pmr.yaml")
    run_shell(
        f"cmake -B b -G Ninja -DCMAKE_PREFIX_PATH={prefix} && ninja -C b && b/receiver", "ninja"
    )
    assert_file_matches("channels.sigmf-data")


def test_man_page_contains_all_help(prefix):
    groff = "groff -man -ww -Tascii -P-cbou -rLL=500n relocated/share/man/*/*"
    assert run_shell(f"{groff} 2>&1 >/dev/null", "groff") == ""
    page = run_shell(groff)
    commands = re.findall(r"^  (\w+) ", run_shell("bandsaw --help"), re.M)
    assert "channelize" in commands
    for command in commands:
        help_text = run_shell(f"bandsaw {command} --help").removeprefix("Usage:")
        # The man page has the closing paragraph about times once, instead of once per command.
        for section in re.split(r"\n\n(?=A TIME )", help_text):
            assert re.sub(r"[\s:.]", "", section) in re.sub(r"[\s:.]", "", page)


@pytest.mark.parametrize(
    "line, expected_completions",
    [
        ("bandsaw cha", ["channelize"]),
        ("bandsaw help pl", ["plan"]),
        ("bandsaw -", []),
        ("bandsaw channelize in.wav --tap", ["--taps", "--taps-per-channel"]),
        ("bandsaw run graph.yaml --device ", ["auto", "cpu", "cuda"]),
        ("bandsaw run graph.yaml --stats ", []),
        ("bandsaw run --quiet ", []),
        ("bandsaw run -h", []),
        ("bandsaw blocks zmq", ["zmq_sink", "zmq_source"]),
        ("bandsaw nonsense --", []),
    ],
)
def test_completion(binary, monkeypatch, line, expected_completions):
    """Calls the command that the script registers, as bash does."""
    monkeypatch.setenv("PATH", str(binary.parent), prepend=os.pathsep)
    registered = run_shell(
        f". '{doc_examples.ROOT}/apps/install/completion.bash'; complete -p bandsaw"
    )
    command = re.search(r"-C '(.*)'", registered)[1]
    *_, previous, word = line.split(" ")
    assert (
        run_shell(f"COMP_LINE='{line}' {command} bandsaw '{word}' '{previous}'").split()
        == expected_completions
    )


@pytest.fixture
def plugins(prefix, tmp_path, monkeypatch):
    save_code_block("limit.c", "writing-a-block", "SAW_MAP(")
    save_code_block("comb.c", "writing-a-block", "__global__")
    save_code_block("limited.yaml", "writing-a-block", "limited.cf32")
    save_code_block("combed.yaml", "writing-a-block", "combed.cf32")
    build_script = "".join(
        doc_examples.find_code_block("writing-a-block", f"{name}.so") for name in ("limit", "comb")
    )
    assert "Largest magnitude" in run_shell(build_script, "cc", "pkg-config")
    run_shell('install -Dt "$(pkg-config --variable=plugindir bandsaw)" plugins/comb.so; rm $_')
    monkeypatch.setenv("BANDSAW_PLUGIN_PATH", str(tmp_path / "plugins"))


def test_example_plugins_match_reference(device, plugins, monkeypatch):
    run_shell(f"for graph in *.yaml; do bandsaw run $graph --device {device}; done")
    monkeypatch.delenv("BANDSAW_PLUGIN_PATH")
    limited = SAMPLES * np.minimum(1, 0.5 / abs(SAMPLES.astype(complex)))
    assert_file_matches("limited.cf32", bandsaw.channelize(limited, 64))
    channels = bandsaw.channelize(SAMPLES, 64).astype(complex)
    combed = np.pad(channels, [(0, 3), (0, 0)]) - np.pad(channels, [(3, 0), (0, 0)])
    assert_file_matches("combed.cf32", combed)


def test_example_plugins_fuse_and_share_device_buffers(cuda_back_end, plugins):
    limited, combed = (
        json.loads(run_shell(f"bandsaw plan {name}.yaml --capability 9.0 --json"))
        for name in ("limited", "combed")
    )
    (fused,) = [
        node for node in limited["nodes"] if node["name"] == "limiter+channels" and "how" in node
    ]
    assert "one kernel" in fused["how"] and fused["device"] == "cuda:0"
    channelizer, notch = (
        n for n in combed["nodes"] if n["kind"] == "block" and n["device"] != "cpu"
    )
    assert channelizer["outputs"] == notch["inputs"]
    assert combed["edges"][notch["inputs"][0]]["memory"] == "device"
    assert (combed["uploads"], combed["downloads"]) == (1, 1)


def test_variadic_cpp_plugin_adds_its_inputs(plugins, tmp_path):
    save_code_block("sum.cpp", "writing-a-block", "variadic_inputs")
    run_shell(doc_examples.find_code_block("writing-a-block", "sum.so"), "c++")
    (tmp_path / "summed.yaml").write_text(
        "blocks:\n"
        "  source: {type: file_source, path: capture.sigmf-meta}\n"
        "  gain: {type: convert, scale: 3}\n"
        "  sum: {type: sum}\n"
        "  sink: {type: file_sink, path: summed.cf32}\n"
        "connect: [source -> sum -> sink, source -> gain -> sum, source -> sum]\n"
    )
    run_shell("bandsaw run summed.yaml")
    assert_file_matches("summed.cf32", 5 * SAMPLES)


def test_plugin_with_other_abi_is_rejected(prefix):
    save_code_block("comb.c", "writing-a-block", "__global__")
    header = prefix / "include/bandsaw/block.h"
    version = re.search(r"#define SAW_ABI_VERSION (\d+)", header.read_text())
    header.write_text(version.string.replace(version[0], "#define SAW_ABI_VERSION 999"))
    run_shell(
        "mkdir plugins; " + doc_examples.find_code_block("writing-a-block", "comb.so"),
        "cc",
        "pkg-config",
    )
    output = run_shell("BANDSAW_PLUGIN_PATH=plugins bandsaw blocks 2>&1 || echo status $?")
    assert re.fullmatch(rf".*comb.so: .*ABI 999\b.* ABI {version[1]}\b.*\nstatus 2\n", output)


def test_python_guide_after_pip_install(prefix, tmp_path, monkeypatch):
    pytest.importorskip("wheel")
    shutil.copytree(doc_examples.ROOT / "apps/python", "source")
    options = "--no-index --no-build-isolation --no-deps --target site"
    run_shell(f"'{sys.executable}' -m pip install --quiet {options} ./source && rm -r source")
    version = run_shell("bandsaw --version").split()[1]
    assert (tmp_path / f"site/bandsaw-{version}.dist-info").exists()
    assert (tmp_path / "site/bandsaw/py.typed").exists()

    (tmp_path / "flowgraphs").symlink_to(prefix / "share/doc/bandsaw/flowgraphs")
    markers = "bandsaw.channelize(", "bandsaw.Channelizer(", "bandsaw.Chain(", "bandsaw.run("
    script = "".join(
        doc_examples.find_code_block("python", marker)
        for marker in (*markers, "bandsaw.subscribe(")
    )
    (tmp_path / "page.py").write_text(script.replace("tcp://127.0.0.1:5555", "ipc://link"))
    sender = "bandsaw channelize capture.sigmf-meta --freq 446.00625M --channels 4 --out ipc://link"
    output = run_shell(
        f"timeout 100 {sender} & PYTHONPATH=site '{sys.executable}' page.py; wait $!"
    )
    assert output.endswith("samples at 500000.0\n0 lost\n")
    assert_file_matches("channels.sigmf-data")
