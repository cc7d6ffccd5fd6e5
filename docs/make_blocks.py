"""Prints docs/reference/blocks.md from the parameter tables: make_blocks.py BANDSAW_BINARY"""

import json
import os
import re
import subprocess
import sys
from typing import Any

INTRODUCTION = """# Blocks

Every block type with its parameters, as `bandsaw blocks` lists them. Every block also takes
`device: cpu|cuda[:N]`. [Flowgraphs](flowgraphs.md) describes the connections. A parameter marked
"live" can [change while the graph runs](../guides/control.md). A `time` is
[in seconds or has a unit](command.md#numbers-and-times).

This page is generated: `python3 docs/make_blocks.py build/bin/bandsaw > docs/reference/blocks.md`.
"""
NO_LIMIT = 1e15


def escape_markdown(text: str) -> str:
    return text.replace("|", r"\|").replace("<", r"\<").replace("*", r"\*")


def format_code_list(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def format_values(param: dict[str, Any]) -> str:
    if "choices" in param:
        return format_code_list(param["choices"])
    minimum, maximum = param.get("min", -NO_LIMIT), param.get("max", NO_LIMIT)
    if minimum <= -NO_LIMIT:
        return str(param["kind"])
    upper_bound = "or more" if maximum >= NO_LIMIT else f"to {maximum:,.15g}"
    return f"{param['kind']}, {minimum:,.15g} {upper_bound}"


def format_param_row(param: dict[str, Any]) -> str:
    default = f"`{param['default']}`" if "default" in param else "required" * param["required"]
    live = "; live" * param["live"]
    meaning = escape_markdown(
        re.sub(r"^[a-z]+\b(?!://)", lambda word: word[0].capitalize(), param["help"])
    )
    return f"| `{param['name']}` | {format_values(param)}{live} | {default} | {meaning} |"


def format_section(block: dict[str, Any]) -> str:
    sentences = [
        escape_markdown(block["help"]).rstrip("."),
        "Runs on the CPU" + " or the GPU" * block["gpu"],
    ]
    for side in ("inputs", "outputs"):
        ports = block[side]
        if block[f"variadic_{side}"]:
            ports = [*ports[:-1], f"{ports[-1]}0", f"{ports[-1]}1", "..."]
        if len(ports) > 1:
            sentences.append(f"Its {side} are {format_code_list(ports)}")
    lines = [f"## {block['type']}", "", ". ".join(sentences) + "."]
    if block["params"]:
        lines += ["", "| Parameter | Values | Default | Meaning |", "|---|---|---|---|"]
        lines += map(format_param_row, block["params"])
    return "\n".join(lines) + "\n"


def main(binary: str) -> None:
    environment = {key: value for key, value in os.environ.items() if key != "BANDSAW_PLUGIN_PATH"}
    blocks = json.loads(subprocess.check_output([binary, "blocks", "--json"], env=environment))
    print(INTRODUCTION, *map(format_section, blocks), sep="\n", end="")


if __name__ == "__main__":
    main(sys.argv[1])
