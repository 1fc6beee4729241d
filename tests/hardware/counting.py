"""`gpuvitals run`: whether its counts are right, and what it and CUPTI cost a program."""

import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from harness import HERE, Host, Row, ask, line_from, running, script

WORKLOADS = ["GPU-bound", "launch-bound", "graph"]
ROUNDS = 16
# A final push is in the history after about a second.
STORING_SECONDS = 2.5
# The counts of PyTorch's profiler, and where a report has each.
PROFILED = {
    "Memcpy HtoD": "cudaToDevCount",
    "Memcpy DtoH": "cudaFromDevCount",
    "Memcpy DtoD": "on_device_count",
    "Memset": "cudaMemSet0Count",
    "kernel": "executedGpuInstructions",
}


def report(host: Host, name: str) -> dict[str, Any]:
    """An ended run, with the values of its groups beside its other fields."""
    (run,) = host.json("report", "--run", name, "--top=300")["runs"]
    return {**run, **run["gpu_statistics"], **run["copies"], **run["distributed"]}


def counts(host: Host) -> Iterator[Row]:
    with host.daemon("--bench.every=off") as daemon, tempfile.TemporaryDirectory() as folder:
        os.environ["GPUVITALS_PUSH_URL"] = daemon.push_url
        # The linker does not search LD_LIBRARY_PATH, where a container may have its driver.
        places = [f"-L{place}" for place in os.environ.get("LD_LIBRARY_PATH", "").split(":") if place]
        program = f"{folder}/counted"
        subprocess.run(
            ["c++", "-std=c++20", HERE / "counted.cpp", *places, "-l:libcuda.so.1", "-o", program], check=True
        )
        own = json.loads(subprocess.check_output([host.binary, "run", "--run=own", "--kernels", program]))
        time.sleep(STORING_SECONDS)
        run = report(host, "own")
        for name, count in own.items():
            yield f"run: {name}", str(run[name]), f"the program's own {count}", run[name] == count
        yield "run: GPU", ", ".join(run["gpus"]), host.uuid, run["gpus"] == [host.uuid]
        kernels = {each["name"]: each["count"] for each in run["instructions"]}
        launched = [kernels.get("saxpy"), run.get("synchronizations")]
        yield "run --kernels: launches", str(launched), "the program's own [700, 30]", launched == [700, 30]
        yield from against_pytorch(host)


def against_pytorch(host: Host) -> Iterator[Row]:
    """The profiler cannot see the program's start, so a run of the start alone is subtracted."""
    orders = {"start": "", "mixed": "mixed\n", "profile": "profile\n", "communicate": "communicate\n"}
    with ExitStack() as stack:
        jobs = {}
        for name in orders:
            flags = [] if name == "profile" else ["--kernels"]
            jobs[name] = stack.enter_context(running(host.binary, "run", f"--run={name}", *flags, *script("steps.py")))
        printed = {name: job.communicate(orders[name])[0].splitlines() for name, job in jobs.items()}
        statuses = [job.returncode for job in jobs.values()]
    yield "run: exit status of PyTorch", str(statuses), "all 0", not any(statuses)
    theirs = json.loads(printed["profile"][-1])
    time.sleep(STORING_SECONDS)
    runs = {name: report(host, name) for name in orders}
    for kind, field in PROFILED.items():
        # Under the profiler, gpuvitals counts the very same calls. Kernels need a run of their own.
        ours = runs["mixed" if kind == "kernel" else "profile"][field] - runs["start"][field]
        yield f"run: {kind}", str(ours), f"torch.profiler {theirs.get(kind, 0)}", ours == theirs.get(kind)
    slowest = runs["mixed"]["instructions"][0]
    yield "run --kernels: slowest", f"{slowest['seconds']:.4f} s", slowest["name"], None
    nccl = [each for each in runs["communicate"]["instructions"] if each["name"].startswith("nccl")]
    ours = f"{runs['communicate'].get('communication_time')} s in {runs['communicate'].get('synchronizations')} kernels"
    yield "run --kernels: NCCL", ours, "10 messages", sum(each["count"] for each in nccl) == 10


def overhead(host: Host) -> Iterator[Row]:
    """Equal processes differ a little, so each state has several, and all take turns in random order."""
    steps = script("steps.py")
    states = {
        "nothing": (steps, 6),
        "run": ([host.binary, "run", *steps], 6),
        "run --kernels": ([host.binary, "run", "--kernels", *steps], 2),
        **{f"CUPTI {state}": ([*steps, state], 3) for state in ("attached", "memory", "everything", "disabled")},
    }
    with host.daemon("--bench.every=off", "--interval=60s") as daemon, ExitStack() as stack:
        # With one layout of memory and one order of dictionaries, equal processes differ less.
        environment = {
            **os.environ,
            "GPUVITALS_PUSH_URL": daemon.push_url,
            "PYTHONHASHSEED": "0",
            "OMP_NUM_THREADS": "1",
        }
        jobs = {
            state: [stack.enter_context(running("setarch", "-R", *command, env=environment)) for _ in range(copies)]
            for state, (command, copies) in states.items()
        }
        everyone = [job for each in jobs.values() for job in each]
        digests = {line_from(job) for job in everyone}
        yield "results of PyTorch in every state", f"{len(digests)} distinct", "all the same", len(digests) == 1
        for workload in WORKLOADS:
            times: dict[int, list[float]] = {job.pid: [] for job in everyone}
            for _ in range(ROUNDS):
                for job in random.sample(everyone, len(everyone)):
                    times[job.pid].append(float(ask(job, workload)))
            medians = {state: [statistics.median(times[job.pid]) for job in each] for state, each in jobs.items()}
            plain = medians.pop("nothing")
            usual = statistics.mean(plain)
            for state, own in medians.items():
                cost = statistics.mean(own) / usual - 1
                error = sum(statistics.variance(each) / len(each) for each in (own, plain)) ** 0.5 / usual
                reference = f"of a step of {usual * 1e6:.0f} us" + ("; under 1%" if state == "run" else "")
                yield (
                    f"{workload}: {state}",
                    f"{cost:+.2%} ± {error:.2%}",
                    reference,
                    cost < 0.01 if state == "run" else None,
                )
        for first, *_ in jobs.values():
            print("profile", file=first.stdin, flush=True)
        seen = {state: json.loads(line_from(first)).get("kernel", 0) for state, (first, *_) in jobs.items()}
        for state, kernels in seen.items():
            passes = kernels == seen["nothing"] > 0 if state.startswith("run") else None
            yield f"torch.profiler with {state}", f"{kernels} kernels", f"{seen['nothing']} with nothing", passes
