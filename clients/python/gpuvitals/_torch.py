"""What PyTorch knows. Nothing here imports it, starts CUDA or makes a context on a GPU."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

_GAUGES = {
    "allocated_bytes": "allocated_bytes.all.current",
    "peak_allocated_bytes": "allocated_bytes.all.peak",
    "reserved_bytes": "reserved_bytes.all.current",
    "inactive_split_bytes": "inactive_split_bytes.all.current",
}


def _cuda() -> Any:
    """`torch.cuda`, once the application has started it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


class Allocator:
    """The caching allocator's statistics, summed over GPUs and across resets."""

    def __init__(self) -> None:
        self._last: dict[int, Counter[str]] = {}
        self._totals: Counter[str] = Counter()

    def read(self) -> dict[str, object]:
        """The allocator's part of a push."""
        cuda = _cuda()
        gauges: Counter[str] = Counter()
        for device in range(cuda.device_count() if cuda else 0):
            stats = cuda.memory_stats(device)
            if stats.get("reserved_bytes.all.peak") or device in self._last:
                gauges.update({name: stats[key] for name, key in _GAUGES.items()})
                self._totals.update(self._gained(device, stats))
        if not gauges:
            return {}
        success, failed = self._totals["success"], self._totals["failed"]
        counts = {
            "cudaAllocCount": success + failed,
            "cudaAllocSuccessCount": success,
            "cudaAllocFailedCount": failed,
            "cudaAllocReuseCount": max(0, self._totals["requests"] - success),
            "cudaDeAllocCount": self._totals["freed"],
        }
        return {"gpu_statistics": counts, "allocator": gauges, "gpu": self._only_uuid(cuda)}

    def forget(self) -> None:
        """Counts only what comes after the last reading."""
        self._totals.clear()

    def _gained(self, device: int, stats: dict[str, int]) -> Counter[str]:
        now = Counter(
            requests=stats["allocation.all.allocated"],
            # Expandable segments are not counted as segments, and PyTorch before 2.3 has nothing else.
            success=stats.get("num_device_alloc", stats["segment.all.allocated"]),
            freed=stats.get("num_device_free", stats["segment.all.freed"]),
            # A failed attempt is retried once, and a failed retry is "out of memory".
            failed=stats["num_alloc_retries"] + stats["num_ooms"],
        )
        last, self._last[device] = self._last.get(device, Counter()), now
        was_reset = any(now[name] < last[name] for name in last)
        return now if was_reset else now - last

    def _only_uuid(self, cuda: Any) -> str | None:
        device, *others = self._last
        uuid = None if others else getattr(cuda.get_device_properties(device), "uuid", None)
        return None if uuid is None else f"GPU-{uuid}"


class Stopwatch:
    """Time on the current CUDA stream. Launches return at once, so the host's clock would miss the work."""

    _used_devices: set[int] = set()

    @classmethod
    def start(cls) -> Stopwatch | None:
        """None unless the application works on the current GPU."""
        cuda = _cuda()
        if cuda is None:
            return None
        device = cuda.current_device()
        if device not in cls._used_devices and not cuda.memory_reserved(device):
            return None
        cls._used_devices.add(device)
        return None if cuda.is_current_stream_capturing() else cls(cuda)

    def __init__(self, cuda: Any) -> None:
        self._cuda, self._stream = cuda, cuda.current_stream()
        self._start, self._end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        self._start.record(self._stream)

    def stop(self) -> None:
        self._end.record(self._stream)

    def seconds(self) -> float | None:
        """None until the GPU gets there. For the application's threads only: a query would break a graph's capture."""
        if self._cuda.is_current_stream_capturing() or not self._end.query():
            return None
        return float(self._start.elapsed_time(self._end)) / 1e3
