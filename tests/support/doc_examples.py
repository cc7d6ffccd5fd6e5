"""Extracts and runs the code blocks of the manual."""

import re
import shutil
import subprocess

import pytest

from conftest import BUILD, ROOT

CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)


def find_code_blocks(page, language=None):
    """Returns the fenced blocks of `page`.md, which may be in any directory of docs/."""
    (path,) = (ROOT / "docs").rglob(f"{page}.md")
    return [text for tag, text in CODE_BLOCK.findall(path.read_text()) if language in (None, tag)]


def find_code_block(page, marker):
    """Returns the only fenced block of `page`.md that contains `marker`."""
    (block,) = [block for block in find_code_blocks(page) if marker in block]
    return block


def run_shell(script, *required_tools):
    """Runs `script` until its first failure, asserts success, and returns the standard output."""
    for tool in required_tools:
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed")
    result = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_relocated(directory):
    """Installs the build, moves it to `directory`/relocated, and returns that path."""
    run_shell(f"cmake --install '{BUILD}' --prefix '{directory}/original'", "cmake")
    return (directory / "original").rename(directory / "relocated")
