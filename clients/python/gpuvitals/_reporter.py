"""The timers, and the thread that pushes them."""

from __future__ import annotations

import atexit
import itertools
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar

from . import _connection, _launcher
from ._torch import Allocator, Stopwatch

_log = logging.getLogger("gpuvitals")

_EXIT_SECONDS = 1.0
# The daemon's limits.
_NAME_BYTES = 128
_INSTRUCTIONS = 256


def start(
    app: str, *, run: str | None = None, rank: int | None = None, url: str | None = None, interval: float = 5.0
) -> Reporter:
    """Reports every `interval` seconds, in the background, until the process exits or the reporter is closed."""
    if not 0.01 <= interval <= 240:
        raise ValueError("interval must be from 0.01 to 240 seconds; a longer silence ends the run")
    url = url or os.environ.get("GPUVITALS_PUSH_URL") or "http://127.0.0.1:9481"
    return Reporter(app, run or _launcher.run(), (_launcher.rank() or 0) if rank is None else rank, url, interval)


class _Total:
    def __init__(self) -> None:
        self.count, self.seconds, self.bytes = 0, 0.0, 0


class _Block:
    """One timed block. What it takes does not count for `outer` too."""

    def __init__(self, total: _Total, outer: _Block | None) -> None:
        self.total, self.outer, self.inner_seconds = total, outer, 0.0

    def add(self, seconds: float) -> None:
        self.total.seconds += max(0.0, seconds - self.inner_seconds)
        if self.outer:
            self.outer.inner_seconds += seconds


class Reporter:
    """One rank of one run. Make it with `start`. Any thread may use it."""

    def __init__(self, app: str, run: str, rank: int, url: str, interval: float) -> None:
        self._app, self._run, self._rank, self._url = app, run, rank, url
        self._computation, self._communication = _Total(), _Total()
        self._instructions: dict[str, _Total] = {}
        self._on_gpu: deque[tuple[Stopwatch, _Block]] = deque()
        self._phase: ContextVar[_Block | None] = ContextVar("computation or communication", default=None)
        self._lock = threading.Lock()
        self._allocator = Allocator()
        self._warned: set[type] = set()
        self._claimed: dict[str, object] | None = None
        self._closing = threading.Event()
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._report, args=(interval,), name="gpuvitals", daemon=True)
        # What the process did before this run is no part of it.
        self._values()
        self._allocator.forget()
        with self._harmless("cannot start"):
            self._thread.start()
        atexit.register(self.close)

    def computation(self) -> AbstractContextManager[None]:
        """Times a block as computation, less any communication within it."""
        return self._timed(self._computation)

    def communication(self, bytes_transferred: int = 0) -> AbstractContextManager[None]:
        """Times a block as communication, and counts one synchronization."""
        return self._timed(self._communication, max(0, int(bytes_transferred)))

    def instruction(self, name: str) -> AbstractContextManager[None]:
        """Times a block under a name of its own. It may lie within the other two."""
        total = self._instructions.get(name)
        if total is None:
            name = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", name or "(unnamed)")
            name = name.encode(errors="replace")[:_NAME_BYTES].decode(errors="ignore")
            has_room = name in self._instructions or len(self._instructions) < _INSTRUCTIONS - 1
            total = self._instructions.setdefault(name if has_room else "(other)", _Total())
        return self._timed(total)

    def close(self) -> None:
        """Ends the run with a last push, for which it waits at most a second."""
        if self._closing.is_set() or self._is_forked():
            return
        atexit.unregister(self.close)
        deadline = time.monotonic() + _EXIT_SECONDS
        while self._collect() and time.monotonic() < deadline - _EXIT_SECONDS / 2:
            time.sleep(0.002)
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join(deadline - time.monotonic())

    def __enter__(self) -> Reporter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _is_forked(self) -> bool:
        return os.getpid() != self._process

    @contextmanager
    def _timed(self, total: _Total, size: int = 0) -> Iterator[None]:
        # A forked child has no thread to push, and may have inherited a held lock.
        if self._is_forked():
            yield
            return
        is_phase = total is self._computation or total is self._communication
        block = _Block(total, self._phase.get() if is_phase else None)
        if is_phase:
            self._phase.set(block)
        stopwatch, started = None, time.perf_counter()
        with suppress(Exception):
            stopwatch = Stopwatch.start()
        try:
            yield
        finally:
            if is_phase:
                self._phase.set(block.outer)
            with self._lock:
                total.count += 1
                total.bytes += size
                if not stopwatch:
                    block.add(time.perf_counter() - started)
            if stopwatch:
                with self._harmless("cannot time the GPU"):
                    stopwatch.stop()
                    self._on_gpu.append((stopwatch, block))
                self._collect()

    def _collect(self) -> bool:
        """Adds up the blocks that the GPU has finished, and says whether any are left."""
        with self._harmless("cannot time the GPU"), self._lock:
            while self._on_gpu:
                stopwatch, block = self._on_gpu.popleft()
                seconds = stopwatch.seconds()
                if seconds is None:
                    self._on_gpu.appendleft((stopwatch, block))
                    break
                block.add(seconds)
        return bool(self._on_gpu)

    def _report(self, interval: float) -> None:
        for sequence in itertools.count(1):
            is_final = self._closing.is_set()
            values = self._values()
            with self._harmless(f"cannot push to {self._url}"):
                self._claimed = self._claimed or self._claim()
                _connection.push(self._url, {**self._claimed, "sequence": sequence, "final": is_final, **values})
            if is_final:
                return
            self._closing.wait(interval)

    def _claim(self) -> dict[str, object]:
        """Launchers repeat names, as for two scripts in one job. Under a used name, nothing would count."""
        for suffix in itertools.chain([""], (f".{number}" for number in range(2, 10_000))):
            identity = {"app": self._app, "run": self._run + suffix, "rank": self._rank}
            if _connection.push(self._url, {**identity, "sequence": 0, "final": True}):
                return identity
        raise ValueError(f"the run {self._run!r} exists; name a new one")

    def _values(self) -> dict[str, object]:
        values: dict[str, object] = {}
        with self._harmless("cannot read PyTorch's allocator"):
            values = self._allocator.read()
        if self._computation.count or self._communication.count:
            values["distributed"] = {
                "computation_time": self._computation.seconds,
                "communication_time": self._communication.seconds,
                "synchronizations": self._communication.count,
                "bytes_transferred": self._communication.bytes,
            }
        named = itertools.islice(self._instructions.copy().items(), _INSTRUCTIONS)
        values["instructions"] = [{"name": name, "count": t.count, "seconds": t.seconds} for name, t in named]
        return values

    @contextmanager
    def _harmless(self, problem: str) -> Iterator[None]:
        """Keeps an error from the application, and logs the first of its kind."""
        try:
            yield
        except Exception as error:
            if type(error) not in self._warned:
                self._warned.add(type(error))
                _log.warning("gpuvitals: %s (%s); the application goes on", problem, error)
