"""Compiled kernels are code: the cache is private, and a corrupt cache only causes misses."""

import os
import shutil

import pytest

from recording_files import write_flowgraph


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "cache" / "bandsaw"


@pytest.fixture
def plan(run, tmp_path, cache_directory, cuda_back_end):
    """Compiles one kernel, which needs no GPU, and returns the plan."""
    graph = write_flowgraph(
        tmp_path, {"type": "signal_source", "device": "cuda"}, {"type": "null_sink"}
    )

    def plan_graph(capability="9.0", **variables):
        environment = os.environ | {"XDG_CACHE_HOME": str(cache_directory.parent)} | variables
        result = run("plan", graph, "--capability", capability, env=environment, umask=0)
        assert not result.stderr
        return result.stdout

    return plan_graph


@pytest.fixture
def entry(plan, cache_directory):
    plan()
    (path,) = cache_directory.iterdir()
    return path


def is_used(entry, plan, **options):
    """A miss replaces the entry's file."""
    os.utime(entry, (0, 0), follow_symlinks=False)
    plan(**options)
    return entry.lstat().st_mtime == 0


def test_cache_is_private_and_reused(plan, cache_directory, entry):
    modes = [
        path.stat().st_mode & 0o777 for path in (cache_directory.parent, cache_directory, entry)
    ]
    assert modes == [0o700, 0o700, 0o600]
    assert is_used(entry, plan) and list(cache_directory.iterdir()) == [entry]


def test_relative_cache_path_is_ignored(plan, tmp_path):
    (tmp_path / "home").mkdir()
    plan(XDG_CACHE_HOME="here", HOME=str(tmp_path / "home"))
    assert list(tmp_path.glob("home/.cache/bandsaw/*.kernel")) and not (tmp_path / "here").exists()


def flip_bit(entry):
    content = bytearray(entry.read_bytes())
    content[100] ^= 1
    entry.write_bytes(content)


def replace_with_link(entry):
    entry.symlink_to(entry.rename(entry.parent.parent / "copy"))


def change_owner(entry):
    if os.geteuid() != 0:
        pytest.skip("only root can change a file's owner")
    os.chown(entry, 65534, 65534)


CORRUPTIONS = {
    "changed": flip_bit,
    "truncated": lambda entry: os.truncate(entry, entry.stat().st_size - 1),
    "empty": lambda entry: os.truncate(entry, 0),
    "huge": lambda entry: os.truncate(entry, 1 << 36),
    "fifo": lambda entry: (entry.unlink(), os.mkfifo(entry, 0o600)),
    "link": replace_with_link,
    "writable": lambda entry: entry.chmod(0o666),
    "foreign": change_owner,
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_entry_is_recompiled(plan, entry, corruption):
    size = entry.stat().st_size
    CORRUPTIONS[corruption](entry)
    assert not is_used(entry, plan)
    assert entry.lstat().st_size == size and entry.lstat().st_mode & 0o777 == 0o600


def test_entry_of_another_kernel_is_a_miss(plan, cache_directory, entry):
    plan("8.6")
    (other,) = set(cache_directory.iterdir()) - {entry}
    shutil.copy(other, entry)
    assert not is_used(entry, plan)


@pytest.mark.parametrize("corruption", ["writable", "foreign"])
def test_directory_that_others_can_write_is_not_used(plan, cache_directory, corruption):
    cache_directory.mkdir(parents=True)
    cache_directory.chmod(0o777) if corruption == "writable" else change_owner(cache_directory)
    assert "cuda" in plan() and not list(cache_directory.iterdir())


def test_unwritable_cache_is_ignored(plan, cache_directory, tmp_path, entry):
    entry.unlink()
    entry.mkdir()  # even root cannot replace it by a file
    expected = plan()
    assert list(cache_directory.iterdir()) == [entry]
    cache_directory.chmod(0o500)
    assert plan() == expected
    assert plan(XDG_CACHE_HOME=str(tmp_path / "graph.yaml")) == expected
