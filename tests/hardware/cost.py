"""What watching a GPU costs a job on it, beside `nvidia-smi dmon`.

The effect of one monitor is below the noise. So eight run at once, which is also as many reads as
a host with eight GPUs has, and they are stopped for one second in three.
"""

import json
import math
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack

from harness import Host, Row, ask, family, line_from, running, script

COPIES = 8
PAIRS = 9


def send(pids: list[int], which: signal.Signals) -> None:
    for pid in pids:
        os.kill(pid, which)


def losses(job: "subprocess.Popen[str]", pids: list[int]) -> dict[str, list[float]]:
    """For each job, what one monitor took of its throughput in each pair."""
    # gpuvitals reads at whole seconds. Woken just before one, it reads as often as it does otherwise.
    now = math.ceil(time.time()) + 0.96
    ask(job, now)
    paused, watched = [], []
    try:
        for pair in range(PAIRS + 1):
            send(pids, signal.SIGSTOP)
            paused.append(json.loads(ask(job, now := now + 1)))
            send(pids, signal.SIGCONT)
            if pair < PAIRS:
                watched.append(json.loads(ask(job, now := now + 2)))
    finally:
        send(pids, signal.SIGCONT)
    pairs = list(zip(paused, watched, paused[1:], strict=False))
    return {name: [(1 - 2 * on[name] / (a[name] + b[name])) / COPIES for a, on, b in pairs] for name in paused[0]}


def rows(host: Host) -> Iterator[Row]:
    with running(*script("calls.py")) as job:
        line_from(job)
        with ExitStack() as stack:
            homes = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in range(COPIES)]
            flags = [["--bench.every=off", f"--data-dir={home}", f"--run-dir={home}"] for home in homes]
            daemons = [stack.enter_context(host.daemon(*each)) for each in flags]
            ours = losses(job, [pid for daemon in daemons for pid in family(daemon.pid)])
        with ExitStack() as stack:
            dmon = ["nvidia-smi", "dmon", "-i", host.uuid]
            peers = [stack.enter_context(running(*dmon, stdout=subprocess.DEVNULL)) for _ in range(COPIES)]
            theirs = losses(job, [peer.pid for peer in peers])

    def shown(values: list[float]) -> str:
        return f"{statistics.mean(values):+.3%} ± {statistics.stdev(values) / len(values) ** 0.5:.3%}"

    for name, values in ours.items():
        reference = f"under 0.1%; nvidia-smi dmon {shown(theirs[name])}"
        yield f"throughput lost by the {name} job", shown(values), reference, statistics.mean(values) < 0.001
