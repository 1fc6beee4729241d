"""What the client uses of `torch.cuda`: two GPUs with a caching allocator, and a stream with a clock of its own."""

import sys
from collections import Counter
from types import SimpleNamespace
from typing import Any


class Event:
    def __init__(self, enable_timing: bool) -> None:
        assert enable_timing

    def record(self, stream: str) -> None:
        self.milliseconds = cuda.queued_milliseconds

    def query(self) -> bool:
        assert not cuda.capturing
        return self.milliseconds <= cuda.finished_milliseconds

    def elapsed_time(self, end: "Event") -> float:
        assert end.query()
        return end.milliseconds - self.milliseconds


class Cuda:
    Event = Event

    def __init__(self) -> None:
        self.devices: list[Counter[str]] = [Counter(), Counter()]
        self.initialized = self.capturing = False
        self.queued_milliseconds = self.finished_milliseconds = 0.0

    def allocate(self, device: int, size: int, reuse: bool = False) -> None:
        gains = {"allocation.all.allocated": 1, "allocated_bytes.all.current": size}
        if not reuse:
            gains |= {"num_device_alloc": 1, "reserved_bytes.all.current": size, "reserved_bytes.all.peak": size}
        self.initialized = True
        self.devices[device] = self.devices[device] + Counter(gains)

    def reset_accumulated_memory_stats(self, device: int) -> None:
        self.devices[device] = Counter({key: value for key, value in self.devices[device].items() if "bytes" in key})

    def is_initialized(self) -> bool:
        return self.initialized

    def device_count(self) -> int:
        return len(self.devices)

    def current_device(self) -> int:
        assert self.initialized, "this would start CUDA"
        return 1

    def current_stream(self) -> str:
        return "default"

    def is_current_stream_capturing(self) -> bool:
        return self.capturing

    def memory_stats(self, device: int) -> Counter[str]:
        return self.devices[device]

    def memory_reserved(self, device: int) -> int:
        return self.devices[device]["reserved_bytes.all.current"]

    def get_device_properties(self, device: int) -> SimpleNamespace:
        return SimpleNamespace(uuid=f"{device}abc")


cuda = Cuda()
torch: Any = SimpleNamespace(cuda=cuda)
sys.modules["torch"] = torch
