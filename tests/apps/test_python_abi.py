"""The structs and constants that the Python package mirrors match the C headers."""

import ctypes
import os
import subprocess
from pathlib import Path

from bandsaw import _library, samples

INCLUDE_DIRECTORY = Path(__file__).resolve().parents[2] / "include"
COMPLETE_STRUCTS = {
    "saw_options": _library.Options,
    "saw_label": _library.Label,
    "saw_answer": _library.ChangeResult,
}
STRUCTS = COMPLETE_STRUCTS | {
    "saw_stream": _library.StreamPrefix,
    "saw_block": _library.BlockPrefix,
}


def get_python_values():
    """Maps each C expression to the value that the package assumes for it."""
    constants = "ABI_VERSION OK FAILED REFUSED RUNNING UNKNOWN_LENGTH NO_TIME"
    type_bits = "COMPONENT_BYTES FLOAT SIGNED COMPLEX BIG_ENDIAN"
    values = {f"SAW_{name}": getattr(_library, name) % 2**64 for name in constants.split()}
    values |= {f"SAW_{name}": getattr(samples, f"_{name}") for name in type_bits.split()}
    values |= {f"sizeof({name})": ctypes.sizeof(type_) for name, type_ in COMPLETE_STRUCTS.items()}
    for name, struct in STRUCTS.items():
        for field, _ in struct._fields_:
            values[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            values[f"sizeof((({name} *)0)->{field})"] = getattr(struct, field).size
    return values


def evaluate_in_c(expressions, directory):
    statements = "".join(f'printf("%ju\\n", (uintmax_t)({text}));\n' for text in expressions)
    includes = "".join(f"#include <{name}.h>\n" for name in ("bandsaw/graph", "stddef", "stdio"))
    source, program = directory / "abi.c", directory / "abi"
    source.write_text(f"{includes}int main(void) {{\n{statements}}}\n")
    compiler = os.environ.get("CC", "cc").split()
    subprocess.run([*compiler, "-I", INCLUDE_DIRECTORY, source, "-o", program], check=True)
    return dict(zip(expressions, map(int, subprocess.check_output([program]).split()), strict=True))


def test_mirrored_layouts_and_constants_match_the_headers(tmp_path):
    python_values = get_python_values()
    assert python_values == evaluate_in_c(list(python_values), tmp_path)


def test_every_mirrored_struct_is_compared():
    classes = (value for value in vars(_library).values() if isinstance(value, type))
    assert {type_ for type_ in classes if issubclass(type_, ctypes.Structure)} == {
        *STRUCTS.values()
    }


def test_library_has_the_package_abi_version():
    assert _library.load_library().saw_get_abi_version() == _library.ABI_VERSION
