#!/usr/bin/env python3
"""Checks a gpuvitals binary on a real, idle GPU against nvidia-smi and PyTorch, and prints a table.

It takes about two minutes, changes no setting of the card, and exits 1 if a row fails.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import readings

# What is checked, our figure, what it is held against, and whether it passes.
Row = tuple[str, str, str, bool]
Results = dict[str, dict[str, Any]]

TUNED_RUNS = 5
# Makes a CUDA context when told to, and says when it has it.
INTRUDER = """
import ctypes, sys, time
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
sys.stdin.readline()
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
print(time.monotonic(), flush=True)
time.sleep(60)
"""


def smi(uuid: str, field: str) -> str:
    command = ["nvidia-smi", "-i", uuid, f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


@contextmanager
def running(*command: str, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def line_from(process: "subprocess.Popen[str]") -> str:
    line = process.stdout.readline() if process.stdout else ""
    return line or sys.exit(f"{process.args!r} ended without an answer")


def wait_for(what: str, look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 60
    while not (found := look()):
        if time.monotonic() > deadline:
            sys.exit(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found


class Check:
    def __init__(self, binary: str, uuid: str) -> None:
        self.binary, self.uuid = binary, uuid

    @contextmanager
    def daemon(self, *flags: str) -> Iterator[Callable[[], str]]:
        """A daemon on free loopback ports, as a function that scrapes it."""
        ports = ["--web.listen-address=127.0.0.1:0", "--push.listen-address=127.0.0.1:0"]
        with tempfile.NamedTemporaryFile() as log, running(self.binary, "serve", *ports, *flags, stderr=log):
            url = wait_for("the daemon", lambda: re.search(r"http://\S+/metrics", Path(log.name).read_text()))[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def scrape() -> str:
                return str(direct.open(url).read().decode())

            wait_for("readings", lambda: re.search(r"^gpu_up\{.* 1$", scrape(), re.MULTILINE))
            yield scrape

    def bench(self) -> tuple[Results, float]:
        start = time.monotonic()
        run = subprocess.run([self.binary, "bench", "--format=json"], stdout=subprocess.PIPE, check=False)
        if run.returncode > 1:
            sys.exit("the benchmarks could not run")
        results = json.loads(run.stdout)["gpus"][0]["results"]
        return {result["benchmark"]: result for result in results}, time.monotonic() - start

    def compare_readings(self, state: str, scrape: Callable[[], str]) -> Iterator[Row]:
        time.sleep(4)
        for reading, ours, theirs, agrees in readings.compare(scrape, self.uuid):
            yield f"{state}: {reading}", ours, f"nvidia-smi {theirs}", agrees

    def compare_workload(self, scrape: Callable[[], str]) -> Row:
        command = ["nvidia-smi", "-i", self.uuid, "--query-compute-apps=used_memory", "--format=csv,noheader,nounits"]
        theirs = sum(map(int, subprocess.check_output(command).split()))
        series = re.findall(r"^gpu_workload_memory_used_bytes\{.* (\S+)$", scrape(), re.MULTILINE)
        ours = sum(map(float, series)) / 2**20
        return "busy: memory of workloads", f"{ours:.0f} MiB", f"nvidia-smi {theirs} MiB", abs(ours - theirs) <= 1

    def compare_rates(self, pytorch: dict[str, float]) -> Iterator[Row]:
        first, tuning = self.bench()
        runs, times = zip(*(self.bench() for _ in range(TUNED_RUNS)), strict=True)
        yield "first run, with tuning", f"{tuning:.1f} s", "at most 20 s", tuning <= 20
        yield "tuned run", f"{statistics.median(times):.1f} s", "at most 3 s", statistics.median(times) <= 3
        tensor = "tensor_wgmma" if "tensor_wgmma" in first else "tensor_mma"
        for name, result in first.items():
            findings = {run[name]["reason"] for run in [first, *runs] if run[name]["verdict"] != "healthy"}
            if findings:
                yield name, "; ".join(findings), "healthy", False
                continue
            values = [run[name]["value"] for run in runs]
            value = statistics.median(values)
            if not result["config"]:
                yield name, f"{value:.3g} s", "healthy", True
                continue
            spread = (max(values) - min(values)) / value
            # Whatever else the host does shows in copies to and from it.
            most = 0.2 if "host" in name else 0.02
            yield f"{name}: {result['config']}", f"gain {result['tuning_gain']:.2f}x", "healthy", True
            yield f"{name}: spread of {TUNED_RUNS} runs", f"{spread:.2%}", f"under {most:.0%}", spread < most
            # The run that searched starts the baseline, so the search must not have affected it.
            drift = value / result["value"] - 1
            yield f"{name}: against the first run", f"{drift:+.2%}", f"within {most:.0%}", abs(drift) < most
            if theirs := pytorch.get("tensor" if name == tensor else name):
                yield (
                    name,
                    f"{value:.4g}",
                    f"PyTorch {theirs:.4g}",
                    value >= theirs * (1 - most if "host" in name else 1),
                )
            if result["peak"]:
                share = statistics.median(run[name]["value"] / run[name]["peak"] for run in runs)
                least = 0.95 if name == "fp32" else 0.5
                clock = runs[-1][name]["conditions"]["sm_clock_hertz"] / 1e6
                ours = f"{value:.4g}, {share:.1%} at {clock:.0f} MHz"
                yield f"{name}: share of peak", ours, f"{least:.0%} to 102%", least <= share <= 1.02

    @contextmanager
    def long_run(self) -> Iterator["subprocess.Popen[str]"]:
        with running(self.binary, "bench", "--strategy=exhaustive", stderr=subprocess.DEVNULL) as bench:
            wait_for("the run", lambda: int(smi(self.uuid, "memory.used")) > 100)
            time.sleep(1.5)
            yield bench

    def give_way(self) -> Iterator[Row]:
        with self.long_run() as bench:
            used, limit = int(smi(self.uuid, "memory.used")), min(2048, int(smi(self.uuid, "memory.total")) // 20)
            yield "memory of a run", f"{used} MiB", f"at most {limit} MiB", used <= limit
            subprocess.run([self.binary, "reserve", self.uuid, "--job=check"], check=True)
            returned = time.time()
            claim = max(Path(os.environ["GPUVITALS_RUN_DIR"]).glob("reservations/*"), key=os.path.getmtime)
            delay = returned - os.path.getmtime(claim)
            gone = bench.wait() == 2 and delay <= 0.3
            yield "gives way to a reservation", f"{delay * 1e3:.0f} ms", "at most 300 ms", gone
            subprocess.run([self.binary, "free", "--job=check"], check=True)
        with running(sys.executable, "-c", INTRUDER) as intruder, self.long_run() as bench:
            print(file=intruder.stdin, flush=True)
            status, ended = bench.wait(), time.monotonic()
            delay = ended - float(line_from(intruder))
            yield "gives way to a new context", f"{delay * 1e3:.0f} ms", "at most 300 ms", status == 2 and delay <= 0.3

    def schedule(self) -> Iterator[Row]:
        start = time.time()
        with self.daemon("--bench.every=10s", "--bench.idle-for=2s") as scrape:

            def fresh() -> list[str]:
                times = re.findall(r"^gpu_bench_timestamp_seconds\{.* (\S+)$", scrape(), re.MULTILINE)
                return [stamp for stamp in times if float(stamp) > start]

            count = len(wait_for("a scheduled run", fresh))
            healthy = len(re.findall(r"^gpu_bench_healthy\{.* 1$", scrape(), re.MULTILINE))
            yield "scheduled run", f"{healthy} healthy", f"{count} results", healthy == count

    def rows(self) -> Iterator[Row]:
        with self.daemon("--bench.every=off") as scrape:
            yield from self.compare_readings("idle", scrape)
            with running(sys.executable, str(Path(__file__).with_name("pytorch.py")), "--hold") as load:
                pytorch = json.loads(line_from(load))
                yield from self.compare_readings("busy", scrape)
                yield self.compare_workload(scrape)
            yield from self.compare_rates(pytorch)
        yield from self.give_way()
        yield from self.schedule()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--gpu", default="0", help="index or UUID (default: 0)")
    args = parser.parse_args()
    uuid = smi(args.gpu, "uuid")
    print(smi(uuid, "name,driver_version"))
    failures = 0
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(GPUVITALS_DATA_DIR=home, GPUVITALS_RUN_DIR=home, GPUVITALS_GPUS=uuid)
        os.environ.update(CUDA_VISIBLE_DEVICES=uuid)
        for what, ours, reference, passes in Check(str(args.binary.resolve()), uuid).rows():
            print(f"{'ok' if passes else 'FAIL':4}  {what:64}  {ours:30}  {reference}", flush=True)
            failures += not passes
    sys.exit(f"{failures} rows failed" if failures else 0)


if __name__ == "__main__":
    main()
