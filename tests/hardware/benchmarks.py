"""The benchmarks: their speed beside PyTorch, their noise, the deep check, and how they give way."""

import csv
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

from harness import Host, Row, ask, line_from, marks, parse_page, running, script, smi, wait_for

Results = dict[str, dict[str, Any]]

RUNS = 30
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


def bench(host: Host, *flags: str) -> tuple[Results, float]:
    start = time.monotonic()
    results = host.json("bench", *flags)["gpus"][0]["results"]
    return {result["benchmark"]: result for result in results}, time.monotonic() - start


def rows(host: Host) -> Iterator[Row]:
    with running(*script("pytorch.py")) as pytorch:
        theirs = json.loads(line_from(pytorch))
    first, tuning = bench(host)
    yield "first run, with tuning", f"{tuning:.1f} s", "at most 20 s", tuning <= 20
    cold, times = zip(*(bench(host) for _ in range(RUNS)), strict=True)
    yield "tuned run", f"{statistics.median(times):.1f} s", "at most 3 s", statistics.median(times) <= 3
    cold_degrees = smi(host.uuid, "temperature.gpu")
    yield from compare_rates(first, list(cold), theirs)
    # The deep check leaves the heat sink hot, and PyTorch heats the chip again before each run.
    with running(*script("pytorch.py", "--wait")) as heater:
        yield from deep(host)
        hot, degrees = [], []
        for _ in range(RUNS):
            ask(heater, "heat")
            degrees.append(int(smi(host.uuid, "temperature.gpu")))
            hot.append(bench(host, "--force")[0])
    yield "temperature before a run", f"{statistics.median(degrees):.0f} C hot", f"{cold_degrees} C cold", None
    yield from compare_noise(host, {"cold": [first, *cold], "hot": hot})


def compare_rates(first: Results, runs: list[Results], pytorch: dict[str, float]) -> Iterator[Row]:
    tensor = "tensor_wgmma" if "tensor_wgmma" in first else "tensor_mma"
    for name, result in first.items():
        findings = {run[name]["reason"] for run in [first, *runs] if run[name]["verdict"] != "healthy"}
        if findings:
            yield name, "; ".join(findings), "healthy", False
            continue
        value = statistics.median(run[name]["value"] for run in runs)
        if not result["config"]:
            yield name, f"{value:.3g} s", "healthy", True
            continue
        # Whatever else the host does shows in copies to and from it.
        most = 0.2 if "host" in name else 0.02
        yield f"{name}: {result['config']}", f"gain {result['tuning_gain']:.2f}x", "healthy", True
        # The run that searched starts the baseline, so the search must not have affected it.
        drift = value / result["value"] - 1
        yield f"{name}: against the first run", f"{drift:+.2%}", f"within {most:.0%}", abs(drift) < most
        if theirs := pytorch.get("tensor" if name == tensor else name):
            yield name, f"{value:.4g}", f"PyTorch {theirs:.4g}", value >= theirs * (1 - most if "host" in name else 1)
        if result["peak"]:
            share = statistics.median(run[name]["value"] / run[name]["peak"] for run in runs)
            least = 0.95 if name == "fp32" else 0.5
            clock = runs[-1][name]["conditions"]["sm_clock_hertz"] / 1e6
            ours = f"{value:.4g}, {share:.1%} at {clock:.0f} MHz"
            yield f"{name}: share of peak", ours, f"{least:.0%} to 102%", least <= share <= 1.02


def compare_noise(host: Host, runs: dict[str, list[Results]]) -> Iterator[Row]:
    """The first ten cold runs teach the daemon what to allow. The others must stay within that."""
    names = list(runs["cold"][0])
    with (host.out / "runs.csv").open("w") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["state", *names])
        for state, each in runs.items():
            table.writerows([state, *(f"{run[name]['value'] or 0:.6g}" for name in names)] for run in each)
    findings = {name for run in runs["hot"] for name in run if run[name]["verdict"] != "healthy"}
    yield "findings in hot runs", ", ".join(findings) or "none", "none", not findings
    with host.daemon("--bench.every=off") as daemon:
        wait_for("the stored results", lambda: "gpu_bench_allowed_loss_ratio{" in daemon.scrape())
        page = parse_page(daemon.scrape(), host.uuid)
        yield marks(daemon, "after the benchmarks")
    for name in names:
        if allowed := page.get(f'gpu_bench_allowed_loss_ratio{{benchmark="{name}"}}'):
            usual = statistics.median(run[name]["value"] for run in runs["cold"][:10])
            for state, each in runs.items():
                losses = [1 - run[name]["value"] / usual for run in each]
                noise, repeated = statistics.stdev(losses), max(map(min, pairwise(losses)))
                ours = f"mean {statistics.mean(losses):+.2%}, twice {repeated:+.2%}, noise {noise:.2%}"
                yield f"{name}: loss when {state}", ours, f"learnt: at most {allowed:.1%}", repeated <= allowed


def deep(host: Host) -> Iterator[Row]:
    start = time.monotonic()
    report = host.json("bench", "--deep")["gpus"][0]
    taken, load = time.monotonic() - start, report["load"]
    yield "deep check", f"{taken:.1f} s", "60 s, within 3", abs(taken - 60) <= 3
    for what, part, whole in [("memory", "swept_bytes", "free_bytes"), ("power", "power_watts", "power_limit_watts")]:
        share = load[part] / load[whole]
        yield (
            f"deep check: {what}",
            f"{load[part]:.4g}, {share:.1%}",
            f"at least 95% of {load[whole]:.4g}",
            share >= 0.95,
        )
    ours = f"{load['sm_clock_hertz'] / 1e6:.0f} MHz, {load['temperature_celsius']} C"
    yield "deep check: clock and temperature", ours, ", ".join(load["throttled"]), None
    errors = len(load["xids"]) + sum(load["ecc_errors"].values())
    yield "deep check: XIDs and ECC errors", f"{errors:.0f}", "none", errors == 0
    for result in report["results"]:
        is_healthy = result["verdict"] == "healthy"
        yield result["benchmark"], f"{result['value']:.4g}" if is_healthy else result["reason"], "healthy", is_healthy
    for name, reason in report["unsupported"].items():
        yield name, "unsupported", reason, False if "never worked" in reason else None


@contextmanager
def long_run(host: Host) -> Iterator["subprocess.Popen[str]"]:
    with running(host.binary, "bench", "--strategy=exhaustive", stderr=subprocess.DEVNULL) as run:
        wait_for("the run", lambda: int(smi(host.uuid, "memory.used")) > 100)
        time.sleep(1.5)
        yield run


def give_way(host: Host) -> Iterator[Row]:
    with long_run(host) as run:
        used, limit = int(smi(host.uuid, "memory.used")), min(2048, int(smi(host.uuid, "memory.total")) // 20)
        yield "memory of a run", f"{used} MiB", f"at most {limit} MiB", used <= limit
        subprocess.run([host.binary, "reserve", host.uuid, "--job=check"], check=True)
        returned = time.time()
        claim = max(Path(os.environ["GPUVITALS_RUN_DIR"]).glob("reservations/*"), key=os.path.getmtime)
        delay = returned - os.path.getmtime(claim)
        gone = run.wait() == 2 and delay <= 0.3
        yield "gives way to a reservation", f"{delay * 1e3:.0f} ms", "at most 300 ms", gone
        subprocess.run([host.binary, "free", "--job=check"], check=True)
    with running(sys.executable, "-c", INTRUDER) as intruder, long_run(host) as run:
        print(file=intruder.stdin, flush=True)
        status, ended = run.wait(), time.monotonic()
        delay = ended - float(line_from(intruder))
        yield "gives way to a new context", f"{delay * 1e3:.0f} ms", "at most 300 ms", status == 2 and delay <= 0.3
    yield from schedule(host)


def schedule(host: Host) -> Iterator[Row]:
    start = time.time()
    with host.daemon("--bench.every=10s", "--bench.idle-for=2s") as daemon:

        def fresh() -> list[str]:
            times = re.findall(r"^gpu_bench_timestamp_seconds\{.* (\S+)$", daemon.scrape(), re.MULTILINE)
            return [stamp for stamp in times if float(stamp) > start]

        count = len(wait_for("a scheduled run", fresh))
        healthy = len(re.findall(r'^gpu_bench_healthy\{.*benchmark="(?!deep).* 1$', daemon.scrape(), re.MULTILINE))
        yield "scheduled run", f"{healthy} healthy", f"{count} results", healthy == count
