"""PyTorch workloads for measuring what counting costs. Each line of input names one to time, or a
thing to do. The argument, if there is one, is a state to put CUPTI in."""

import ctypes
import gc
import hashlib
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable

import torch

# Values of CUpti_ActivityKind: copies, memsets, copies to peers and allocations; then graphs and kernels.
MEMORY = [1, 2, 22, 49]
KINDS = {"attached": [], "memory": MEMORY, "everything": [*MEMORY, 51, 10], "disabled": [*MEMORY, 51, 10]}
# The ids of cuMemAlloc_v2 and cuMemFree_v2 among CUPTI's driver calls.
ALLOCATION_CALLS = [243, 245]
BUFFER_BYTES = 8 << 20
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
Size = ctypes.POINTER(ctypes.c_size_t)


def lend(
    buffer: "ctypes.Array[ctypes.c_size_t]",
    size: "ctypes.Array[ctypes.c_size_t]",
    most: "ctypes.Array[ctypes.c_size_t]",
) -> None:
    buffer[0], size[0], most[0] = libc.malloc(BUFFER_BYTES), BUFFER_BYTES, 0


# The records are not read, so these states cost no more than CUPTI itself does.
CALLBACKS = [ctypes.CFUNCTYPE(None, Size, Size, Size)(lend), ctypes.CFUNCTYPE(None)(lambda: None)]


def switch_cupti(state: str, on: bool) -> None:
    cupti = ctypes.CDLL(f"libcupti.so.{torch.version.cuda.split('.')[0]}")
    change = cupti.cuptiActivityEnable if on else cupti.cuptiActivityDisable
    results = [cupti.cuptiActivityRegisterCallbacks(*CALLBACKS), *map(change, KINDS[state])]
    results += [cupti.cuptiActivityEnableDriverApi(call, on) for call in ALLOCATION_CALLS if KINDS[state]]
    if any(results):
        sys.exit(f"CUPTI answered {results}")


def workloads() -> dict[str, tuple[Callable[[], object], int]]:
    """Each step, and how many of them take about 15 ms on an H100."""

    def layers(count: int, width: int, kind: torch.dtype) -> torch.nn.Module:
        pairs = [(torch.nn.Linear(width, width, device="cuda", dtype=kind), torch.nn.ReLU()) for _ in range(count)]
        return torch.nn.Sequential(*(layer for pair in pairs for layer in pair))

    torch.manual_seed(0)
    large, small = layers(4, 4096, torch.bfloat16), layers(30, 128, torch.float32).requires_grad_(False)
    optimizer = torch.optim.SGD(large.parameters(), 1e-4)
    data, rows = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16), torch.randperm(8192).pin_memory()
    request = torch.randn(8, 128).pin_memory()
    inputs, graph = request.cuda(), torch.cuda.CUDAGraph()
    small(inputs)
    with torch.cuda.graph(graph):
        answer = small(inputs).sum()

    def train() -> object:
        loss = large(data[rows.cuda(non_blocking=True)]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    def eager() -> object:
        inputs.copy_(request, non_blocking=True)
        return small(inputs).clone().sum().item()

    def replay() -> object:
        inputs.copy_(request, non_blocking=True)
        graph.replay()
        return answer.item()

    return {"GPU-bound": (train, 3), "launch-bound": (eager, 20), "graph": (replay, 80)}


def profile(steps: list[Callable[[], object]]) -> Counter[str]:
    """What PyTorch's profiler sees on the GPU, by kind."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for step in steps:
            step()
    names = [event.name for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return Counter(name.split(" (")[0] if name.startswith(("Memcpy", "Memset")) else "kernel" for name in names)


def communicate() -> None:
    """NCCL launches no kernel for a collective of one rank, but does for a message to oneself."""
    dist = torch.distributed
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    sent, received = torch.rand(2, 1 << 20, device="cuda")
    for _ in range(10):
        dist.all_to_all([received], [sent])
    torch.cuda.synchronize()
    dist.destroy_process_group()


def main() -> None:
    state = sys.argv[1] if sys.argv[1:] else None
    if state:
        switch_cupti(state, True)
    steps = workloads()
    results = [step() for step, _ in steps.values() for _ in range(3)]
    if state == "disabled":
        switch_cupti(state, False)
    gc.disable()
    print(hashlib.sha256(repr(results).encode()).hexdigest()[:12], flush=True)
    cores = os.sched_getaffinity(0)
    mixed = [steps[name][0] for name in ("GPU-bound", "launch-bound")] * 5
    for order in map(str.strip, sys.stdin):
        answer: object = None
        if order in steps:
            # All the processes are timed on one core, one after the other.
            os.sched_setaffinity(0, {max(cores)})
            step, times = steps[order]
            step()
            start = time.perf_counter()
            for _ in range(times):
                step()
            answer = (time.perf_counter() - start) / times
            os.sched_setaffinity(0, cores)
        elif order == "profile":
            answer = profile(mixed)
        elif order == "mixed":
            answer = [step() for step in mixed]
        elif order == "communicate":
            communicate()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
