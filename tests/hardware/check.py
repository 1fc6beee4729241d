#!/usr/bin/env python3
"""Checks a gpuvitals binary on a real, idle GPU against nvidia-smi and PyTorch, and prints a table.

It takes under ten minutes, changes no setting of the card, and exits 1 if a row fails.
"""

import argparse
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

import benchmarks
import cost
import counting
import readings
import recordings
from harness import Host, Row, smi

PARTS: dict[str, Callable[[Host], Iterator[Row]]] = {
    "readings": readings.rows,
    "benchmarks": benchmarks.rows,
    "recordings": recordings.rows,
    "giving-way": benchmarks.give_way,
    "cost": cost.rows,
    "counts": counting.counts,
    "overhead": counting.overhead,
}


def rows(host: Host, parts: list[str]) -> Iterator[Row]:
    yield "card and driver", smi(host.uuid, "name"), smi(host.uuid, "driver_version"), None
    for part in parts:
        start = time.monotonic()
        try:
            yield from PARTS[part](host)
        # Time on a GPU is scarce, so a part that breaks is a failed row and the others still run.
        except Exception as error:
            traceback.print_exc()
            yield part, repr(error), "runs to its end", False
        yield f"time of the part {part}", f"{time.monotonic() - start:.0f} s", "", None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--gpu", default="0", help="index or UUID (default: 0)")
    parser.add_argument("--out", type=Path, default=Path("target/hardware"), help="folder for the table and recordings")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="parts to run (default: all)")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    host = Host(str(args.binary.resolve()), smi(args.gpu, "uuid"), args.out)
    failures = 0
    with tempfile.TemporaryDirectory() as home, (args.out / "table.txt").open("w") as table:
        os.environ.update(GPUVITALS_DATA_DIR=home, GPUVITALS_RUN_DIR=home, GPUVITALS_GPUS=host.uuid)
        os.environ.update(CUDA_VISIBLE_DEVICES=host.uuid)
        for what, ours, reference, passes in rows(host, args.only):
            status = {True: "ok", False: "FAIL", None: ""}[passes]
            for file in (sys.stdout, table):
                print(f"{status:4}  {what:64}  {ours:40}  {reference}", file=file, flush=True)
            failures += passes is False
    sys.exit(f"{failures} rows failed" if failures else 0)


if __name__ == "__main__":
    main()
