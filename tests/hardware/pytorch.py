"""Prints, as JSON, PyTorch's rates on the first visible GPU, or with --wait loads it on demand."""

import json
import statistics
import sys
import time
from collections.abc import Callable

import torch

HEAT_SECONDS = 0.8


def seconds(work: Callable[[], object], repeats: int) -> float:
    """The median of five samples of device time, from rest, as gpuvitals takes them."""
    work()
    torch.cuda.synchronize()
    time.sleep(1)
    samples = []
    for _ in range(5):
        time.sleep(0.06)
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        work()
        start.record()
        for _ in range(repeats):
            work()
        end.record()
        end.synchronize()
        samples.append(float(start.elapsed_time(end)) / 1e3 / repeats)
    return statistics.median(samples)


def product(kind: torch.dtype, size: int, repeats: int) -> float:
    a, b = (torch.randn(size, size, device="cuda", dtype=kind) for _ in range(2))
    return 2 * size**3 / seconds(lambda: a @ b, repeats)


def rates() -> dict[str, float]:
    a, b, c = (torch.rand(160 << 20, device="cuda") for _ in range(3))
    pinned = torch.rand(16 << 20).pin_memory()
    part = a[: len(pinned)]
    size, moved = int(a.nbytes), int(pinned.nbytes)
    return {
        "memory_copy": 2 * size / seconds(lambda: a.copy_(b), 24),
        "memory_triad": 3 * size / seconds(lambda: torch.add(b, c, alpha=6, out=a), 16),
        "memory_read": size / seconds(a.sum, 48),
        "host_to_device": moved / seconds(lambda: part.copy_(pinned, non_blocking=True), 8),
        "device_to_host": moved / seconds(lambda: pinned.copy_(part, non_blocking=True), 8),
        "tensor": product(torch.bfloat16, 8192, 7),
        "fp32": product(torch.float32, 8192, 1),
    }


def obey() -> None:
    """Touches the GPU only when a line of input says `heat` or `hold`."""
    for order in sys.stdin:
        if order.strip() == "hold":
            source = torch.rand(256 << 20, device="cuda")
            print("holding", flush=True)
            while True:
                source.sum()
        a, end = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16), time.monotonic() + HEAT_SECONDS
        while time.monotonic() < end:
            for _ in range(16):
                a @ a
            torch.cuda.synchronize()
        print("hot", flush=True)


if __name__ == "__main__":
    if "--wait" in sys.argv:
        obey()
    else:
        print(json.dumps(rates()), flush=True)
