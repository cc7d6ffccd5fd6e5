"""Channelizes a recording in shards on Dask workers: dask_shards.py INPUT DIR [SCHEDULER]

Without a scheduler address, it starts two local workers. All workers must share the file system.
"""

import sys
from pathlib import Path

from distributed import Client

import bandsaw

GRAPH = Path(__file__).resolve().with_name("channels_to_file.yaml")
SHARD_COUNT = 8


def run_shard(index: int, recording: Path, output_directory: Path) -> int:
    variables = {"input": recording, "output": output_directory / f"part{index}.cf32"}
    # Dask retries the task of a failed worker, so the output may already exist.
    stats = bandsaw.run(GRAPH, variables, shard=(index, SHARD_COUNT), force=True)
    return int(stats["samples_in"])


if __name__ == "__main__":
    recording, output_directory = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    output_directory.mkdir()
    local_options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    client_options = {"address": sys.argv[3]} if len(sys.argv) > 3 else local_options
    with Client(**client_options) as client:  # type: ignore[no-untyped-call]
        shards = client.map(
            run_shard,
            range(1, SHARD_COUNT + 1),
            recording=recording,
            output_directory=output_directory,
        )
        print(sum(client.gather(shards)), "samples read by", len(client.nthreads()), "workers")
