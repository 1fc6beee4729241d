"""Compares the readings on a page of metrics with what nvidia-smi shows for the same GPU."""

import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from harness import Daemon, Host, Row, ask, marks, parse_page, running, script

# Longer than the pause between two reads of anything that changes on a healthy GPU.
WATCH_SECONDS = 7
UNITS = {"": 1, "x": 1, "C": 1, "W": 1, "%": 0.01, "MHz": 1e6, "MiB": 2**20, "KB/s": 1024, "us": 1e-6}
WORDS = {"No": 0, "Yes": 1, "Disabled": 0, "Enabled": 1, "Not Active": 0, "Active": 1, "None": 0, "Reset": 1}
# By GPM's id, which is also the order of nvidia-smi's columns.
ACTIVITY = {
    1: "gpu_engine_activity_ratio",
    2: "gpu_sm_activity_ratio",
    3: "gpu_sm_occupancy_ratio",
    5: "gpu_tensor_activity_ratio",
    10: "gpu_dram_activity_ratio",
    11: "gpu_fp64_activity_ratio",
    12: "gpu_fp32_activity_ratio",
    13: "gpu_fp16_activity_ratio",
}


def rows(host: Host) -> Iterator[Row]:
    with host.daemon("--bench.every=off") as daemon, running(*script("pytorch.py", "--wait")) as load:
        yield from compare_state(daemon, host.uuid, "idle")
        ask(load, "hold")
        yield from compare_state(daemon, host.uuid, "busy")
        command = ["nvidia-smi", "-i", host.uuid, "--query-compute-apps=used_memory", "--format=csv,noheader,nounits"]
        theirs = sum(map(int, subprocess.check_output(command).split()))
        series = re.findall(r"^gpu_workload_memory_used_bytes\{.* (\S+)$", daemon.scrape(), re.MULTILINE)
        ours = sum(map(float, series)) / 2**20
        yield "busy: memory of workloads", f"{ours:.0f} MiB", f"nvidia-smi {theirs} MiB", abs(ours - theirs) <= 1
        doctor = subprocess.run([host.binary, "doctor"], capture_output=True, text=True, check=False)
        (host.out / "doctor.txt").write_text(doctor.stdout)
        yield "busy: doctor", f"exit status {doctor.returncode}", "0", doctor.returncode == 0


def compare_state(daemon: Daemon, uuid: str, state: str) -> Iterator[Row]:
    time.sleep(4)
    for reading, ours, theirs, agrees in compare(daemon.scrape, uuid):
        yield f"{state}: {reading}", ours, f"nvidia-smi {theirs}", agrees
    yield marks(daemon, state)


def compare(scrape: Callable[[], str], uuid: str) -> list[Row]:
    """Watches the GPU, whose load must be steady, for about 15 s."""
    first = parse_page(scrape(), uuid)
    seen = [query(uuid)]
    deadline = time.monotonic() + WATCH_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.25)
        seen.append(query(uuid))
    ours = parse_page(scrape(), uuid)
    seen.append(query(uuid))

    rows = list(compare_identity(ours, seen[0]))
    for series, place, tolerance in table():
        values = [value for gpu in seen if (value := look_up(gpu, place)) is not None]
        # Where nvidia-smi has no such element, it says nothing; where it says N/A, we must too.
        if values or any(seen[0].find(path) is not None for path in re.split(r"[|+]", place)):
            rows.append(judge(series, ours.get(series), values, tolerance))
        if series == "gpu_power_watts" and values:
            rows.extend(compare_energy(first, ours, statistics.mean(values)))
    if ACTIVITY[1] in ours:
        rows.extend(compare_activity(scrape, uuid))
    return rows


def table() -> Iterator[tuple[str, str, float]]:
    for line in Path(__file__).with_suffix(".tsv").read_text().splitlines():
        if not line.startswith("#"):
            series, place, tolerance = line.split("\t")
            yield series, place, float(tolerance)


def query(uuid: str) -> ElementTree.Element:
    return ElementTree.fromstring(subprocess.check_output(["nvidia-smi", "-q", "-x", "-i", uuid])).findall("gpu")[0]


def number(text: str) -> float | None:
    if found := re.fullmatch(r"P?(-?[\d.]+) ?(\S*)", text):
        return float(found[1]) * UNITS[found[2]]
    return WORDS.get(text)


def look_up(gpu: ElementTree.Element, place: str) -> float | None:
    for choice in place.split("|"):
        terms = [number(gpu.findtext(path, "").strip()) for path in choice.split("+")]
        if present := [term for term in terms if term is not None]:
            return sum(present)
    return None


def judge(reading: str, ours: float | None, theirs: list[float], tolerance: float) -> Row:
    shown = "absent" if ours is None else f"{ours:.6g}"
    if not theirs:
        return reading, shown, "N/A", ours is None
    least, most = min(theirs), max(theirs)
    span = f"{least:.6g}" if least == most else f"{least:.6g} to {most:.6g}"
    return reading, shown, span, ours is not None and least - tolerance <= ours <= most + tolerance


def compare_identity(ours: dict[str, float], gpu: ElementTree.Element) -> Iterator[Row]:
    info = "".join(series for series in ours if series.startswith("gpu_info{"))
    labels = dict(re.findall(r'(\w+)="([^"]*)"', info))
    for label, path in [("name", "product_name"), ("pci_bus_id", "pci/pci_bus_id"), ("minor", "minor_number")]:
        own, theirs = labels.get(label) or "N/A", gpu.findtext(path, "N/A")
        yield f"gpu_info {label}", own, theirs, own == theirs


def compare_energy(first: dict[str, float], last: dict[str, float], watts: float) -> Iterator[Row]:
    """nvidia-smi shows no energy, so its rate is held against the power."""
    energy, stamp = "gpu_energy_joules_total", "gpu_sample_timestamp_seconds"
    if energy in first and energy in last:
        rate = (last[energy] - first[energy]) / (last[stamp] - first[stamp])
        yield judge(f"{energy} a second", rate, [watts], 0.1 * watts)


def compare_activity(scrape: Callable[[], str], uuid: str) -> Iterator[Row]:
    ids = ",".join(map(str, ACTIVITY))
    output = subprocess.check_output(["nvidia-smi", "dmon", "-i", uuid, "-c", "5", "--gpm-metrics", ids], text=True)
    ours = parse_page(scrape(), uuid)
    lines = [line.split()[-len(ACTIVITY) :] for line in output.splitlines() if line and not line.startswith("#")]
    for column, series in enumerate(ACTIVITY.values()):
        shares = [float(line[column]) / 100 for line in lines if line[column].isdigit()]
        yield judge(series, ours.get(series), shares, 0.03)
