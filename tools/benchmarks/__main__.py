"""Print every speed and memory target beside what this machine measures, on one thread.

python -m tools.benchmarks SEQUENCES PHOTOGRAPHS... [--only PART...]

SEQUENCES holds kitti00, tum_desk, euroc_stereo, gardens_day and lip6_outdoor.
The photographs give large maps their distractors. The parts `server` and `live` need `.ci/system-packages`.
All parts together take about 90 minutes, 8 GB of memory and 7 GB of temporary disk.
"""

import argparse
from pathlib import Path

from tools.benchmarks import (
    correction,
    interfaces,
    kernels,
    keyframe,
    live,
    maps,
    merging,
    poses,
    replay,
    scale,
    server,
    startup,
    video,
)
from tools.benchmarks.yardstick import Inputs, in_fresh_process, rows_on_one_thread
from tools.decision.tables import print_row

PARTS = {
    "keyframe": keyframe.rows,
    "others": keyframe.other_rows,
    "poses": poses.rows,
    "latency": maps.latency,
    "kernels": kernels.rows,
    "avx2": keyframe.rows_for_avx2,
    "correction": correction.rows,
    "server": server.rows,
    "startup": startup.rows,
    "cores": replay.rows,
    "video": video.rows,
    "interfaces": interfaces.rows,
    "live": live.rows,
    "tokens": scale.token_rows,
    "scale": scale.rows,
    "merging": merging.rows,
    "million": scale.million,
    "soak": maps.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sequences", type=Path)
    parser.add_argument("photographs", type=Path, nargs="+")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    arguments = parser.parse_args()
    print("| measure | result | target |\n|---|---|---|")
    for part in arguments.only:
        for row in in_fresh_process(
            rows_on_one_thread, PARTS[part], Inputs(arguments.sequences, arguments.photographs)
        ):
            print_row(*row)


if __name__ == "__main__":
    main()
