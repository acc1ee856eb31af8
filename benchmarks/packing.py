"""Report how close `pack` comes to the live-size bound on every CSV file under a folder.

The files have the columns `lower`, `upper` and `size`, as MiniMalloc's and idealloc's do.
"""

import argparse
import csv
import time
from pathlib import Path

from nbpasses.memory.packing.offsets import live_bound, pack


def read(path: Path) -> list[tuple[int, int, int]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        return [(int(row["lower"]), int(row["upper"]), int(row["size"])) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.packing", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--alignment", type=int, default=64)
    arguments = parser.parse_args()
    paths = sorted(arguments.folder.rglob("*.csv"))
    if not paths:
        parser.error(f"no .csv files under {arguments.folder}")
    print("| instance | buffers | bound, bytes | arena / bound | CPU seconds |")
    print("|---|--:|--:|--:|--:|")
    for path in paths:
        buffers = read(path)
        start = time.process_time()
        offsets = pack(buffers, arguments.alignment)
        seconds = time.process_time() - start
        arena = max(offset + size for offset, (_, _, size) in zip(offsets, buffers, strict=True))
        bound = live_bound(buffers)
        name = path.relative_to(arguments.folder).with_suffix("")
        print(f"| {name} | {len(buffers):,} | {bound:,} | {arena / bound:.4f} | {seconds:.2f} |")


if __name__ == "__main__":
    main()
