"""What the parts of the hardware check share: the GPU, the binary, and the running of programs."""

import ctypes
import json
import re
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# What is checked, our figure, what it is held against, and whether it passes. A figure that is
# only reported has None for that.
Row = tuple[str, str, str, bool | None]

HERE = Path(__file__).parent
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def smi(gpu: str, field: str) -> str:
    command = ["nvidia-smi", "-i", gpu, f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


def script(name: str, *arguments: str) -> list[str]:
    """The command that runs one of this folder's programs."""
    return [sys.executable, str(HERE / name), *arguments]


@contextmanager
def running(*command: str, **options: Any) -> Iterator["subprocess.Popen[str]"]:
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def line_from(process: "subprocess.Popen[str]") -> str:
    line = process.stdout.readline() if process.stdout else ""
    if not line:
        raise RuntimeError(f"{process.args!r} ended without an answer")
    return line.strip()


def ask(process: "subprocess.Popen[str]", request: object = "") -> str:
    print(request, file=process.stdin, flush=True)
    return line_from(process)


def wait_for(what: str, look: Callable[[], Any]) -> Any:
    deadline = time.monotonic() + 60
    while not (found := look()):
        if time.monotonic() > deadline:
            raise RuntimeError(f"gave up waiting for {what}")
        time.sleep(0.05)
    return found


def family(pid: int) -> list[int]:
    """A process and its children."""
    found = [pid]
    for status in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            if f"\nPPid:\t{pid}\n" in status.read_text():
                found.append(int(status.parent.name))
    return found


def cpu_seconds(pid: int) -> float:
    """The time that a process and its children have run, inside the driver too."""
    total, clock = 0.0, ctypes.c_int()
    for process in family(pid):
        if ctypes.CDLL(None).clock_getcpuclockid(process, ctypes.byref(clock)):
            raise RuntimeError(f"process {process} has ended")
        total += time.clock_gettime(clock.value)
    return total


def parse_page(page: str, uuid: str) -> dict[str, float]:
    """The GPU's series, without the labels `gpu` and `uuid`."""
    values = {}
    for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", page, re.MULTILINE):
        pairs = re.findall(r'\w+="(?:[^"\\]|\\.)*"', labels)
        if f'uuid="{uuid}"' in pairs:
            own = ",".join(pair for pair in pairs if not pair.startswith(("gpu=", "uuid=")))
            values[f"{name}{{{own}}}" if own else name] = float(value)
    return values


@dataclass
class Daemon:
    pid: int
    url: str
    push_url: str

    def get(self, path: str) -> str:
        return str(DIRECT.open(self.url + path).read().decode())

    def scrape(self) -> str:
        return self.get("/metrics")


@dataclass
class Host:
    binary: str
    uuid: str
    # The folder for the table and the recordings.
    out: Path

    @contextmanager
    def daemon(self, *flags: str) -> Iterator[Daemon]:
        """A daemon on free loopback ports, once it has readings."""
        ports = ["--web.listen-address=127.0.0.1:0", "--push.listen-address=127.0.0.1:0"]
        command = [self.binary, "serve", *ports, *flags]
        with tempfile.NamedTemporaryFile() as log, running(*command, stderr=log) as process:
            addresses = re.compile(r"(http://\S+)/metrics.*(http://\S+)/api", re.DOTALL)
            urls = wait_for("the daemon", lambda: addresses.search(Path(log.name).read_text()))
            daemon = Daemon(process.pid, urls[1], urls[2])
            wait_for("readings", lambda: re.search(r"^gpu_up\{.* 1$", daemon.scrape(), re.MULTILINE))
            yield daemon

    def json(self, *arguments: str) -> Any:
        """What a subcommand prints. Exit status 1 is a verdict, which the output holds too."""
        run = subprocess.run([self.binary, *arguments, "--format=json"], stdout=subprocess.PIPE, check=False)
        if run.returncode > 1:
            raise RuntimeError(f"gpuvitals {' '.join(arguments)} failed")
        return json.loads(run.stdout)


def marks(daemon: Daemon, when: str) -> Row:
    """The status page marks every fault that gpuvitals knows of, and must mark none."""
    page = daemon.get("/")
    found = re.findall(r'<span class="tag bad">([^<]*)', page)
    return f"faults, {when}", ", ".join(found) or "none", "none", "no faults seen" in page
