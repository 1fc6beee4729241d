"""Two jobs that do nothing but call the driver, and so suffer most from anyone who holds its lock.

Each line of input is a Unix time. They take turns until then, and print their steps a second."""

import json
import os
import sys
import time

from driver import Driver

TURN_SECONDS = 0.007


def main() -> None:
    driver = Driver()
    driver.enter()
    kernel, launch = driver.kernel("nothing"), driver.cuda.cuLaunchKernel
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def launches() -> None:
        for _ in range(20):
            launch(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        driver.call("cuCtxSynchronize")

    def allocations() -> None:
        driver.call("cuMemFree_v2", driver.allocate(32 << 20))

    jobs = {"launch-bound": launches, "allocation-heavy": allocations}
    print("ready", flush=True)
    for line in sys.stdin:
        steps, seconds = dict.fromkeys(jobs, 0), dict.fromkeys(jobs, 0.0)
        while time.time() < float(line):
            for name, step in jobs.items():
                start = time.perf_counter()
                while (taken := time.perf_counter() - start) < TURN_SECONDS:
                    step()
                    steps[name] += 1
                seconds[name] += taken
        print(json.dumps({name: steps[name] / seconds[name] for name in jobs}), flush=True)


if __name__ == "__main__":
    main()
