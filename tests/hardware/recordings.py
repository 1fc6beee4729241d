"""Records a real PyTorch job second by second, and checks that only its hang is taken for one."""

import csv
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import Daemon, Host, Row, ask, cpu_seconds, line_from, parse_page, running, script

PHASES = [
    ("training", 15),
    ("checkpoint", 7),
    ("inference", 14),
    ("training", 8),
    ("small_inference", 8),
    ("training", 12),
    ("hang", 48),
]
TIME = "gpu_sample_timestamp_seconds"
COLUMNS = [
    "gpu_power_watts",
    "gpu_utilization_ratio",
    "gpu_memory_utilization_ratio",
    "gpu_memory_used_bytes",
    "gpu_memory_free_bytes",
    "gpu_temperature_celsius",
    "gpu_power_limit_watts",
    "gpu_memory_temperature_celsius",
    "gpu_sm_clock_hertz",
    "gpu_graphics_clock_hertz",
    "gpu_energy_joules_total",
    "gpu_sm_activity_ratio",
    "gpu_tensor_activity_ratio",
    "gpu_fp16_activity_ratio",
    "gpu_fp32_activity_ratio",
    "gpu_fp64_activity_ratio",
    "gpu_dram_activity_ratio",
]
Second = tuple[str, dict[str, float]]


def record(host: Host, daemon: Daemon, job: "subprocess.Popen[str]") -> list[Second]:
    seconds: dict[float, Second] = {}
    with ThreadPoolExecutor() as pool:
        for phase, length in PHASES:
            done = pool.submit(ask, job, f"{phase} {length}")
            # The next phase follows at once, so that the GPU does not rest between the two.
            while not done.done():
                if 0.2 < time.time() % 1 < 0.9 and int(time.time()) not in seconds:
                    values = parse_page(daemon.scrape(), host.uuid)
                    seconds[int(time.time())] = (phase, values)
                time.sleep(0.01)
            done.result()
    return list(seconds.values())


def rows(host: Host) -> Iterator[Row]:
    dmon = ["nvidia-smi", "dmon", "-i", host.uuid]
    with (
        running(*script("phases.py")) as job,
        host.daemon("--bench.every=off") as daemon,
        running(*dmon, stdout=subprocess.DEVNULL) as peer,
    ):
        line_from(job)
        start, before = time.monotonic(), [cpu_seconds(pid) for pid in (daemon.pid, peer.pid)]
        seconds = record(host, daemon, job)
        taken = [cpu_seconds(pid) - then for pid, then in zip((daemon.pid, peer.pid), before, strict=True)]
        ours, theirs = (cpu / (time.monotonic() - start) for cpu in taken)
        (host.out / "metrics.txt").write_text(daemon.scrape())
    yield (
        "share of a core, scraped each second",
        f"{ours:.3%}",
        f"under 0.2%; nvidia-smi dmon {theirs:.3%}",
        ours < 0.002,
    )

    with (host.out / "job.csv").open("w") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["phase", "second", *COLUMNS])
        for phase, values in seconds:
            cells = [f"{values[name]:.12g}" if name in values else "" for name in COLUMNS]
            table.writerow([phase, round(values[TIME] - seconds[0][1][TIME]), *cells])

    faults = [(phase, [name for name in values if name.startswith("gpu_fault{")]) for phase, values in seconds]
    early = {f"{name} in {phase}" for phase, names in faults if phase != "hang" for name in names}
    yield "faults while the job works", ", ".join(early) or "none", "none", not early
    hung = [any("job_hang" in name for name in names) for phase, names in faults if phase == "hang"]
    named = f"after {hung.index(True)} s" if any(hung) else "never"
    yield "the hang is named", named, "within 60 s", any(hung)
