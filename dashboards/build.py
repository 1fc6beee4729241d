#!/usr/bin/env python3
"""Writes the dashboards in grafana/. With --check, fails if they are out of date."""

import argparse
import json
import sys
from pathlib import Path

from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import Dashboard
from panels import board, choice, figure, graph, listing, states

HOSTS = 'instance=~"$instance"'
GPU = "GPU {{gpu}}"
HOPPER = "Needs Hopper or later."


def rate(counter: str, labels: str) -> str:
    return f"rate({counter}{{{labels}}}[$__rate_interval])"


def increase(counter: str, labels: str) -> str:
    return f"increase({counter}{{{labels}}}[$__range])"


def spread(expression: str) -> dict[str, str]:
    return {"highest": f"max({expression})", "median": f"quantile(0.5, {expression})", "lowest": f"min({expression})"}


def fleet() -> Dashboard:
    """No panel draws a line for each GPU, so it stays readable with thousands."""
    busy, watts = rate("gpu_busy_seconds_total", HOSTS), rate("gpu_energy_joules_total", HOSTS)
    verdicts = f"min by (instance, uuid) (gpu_bench_healthy{{{HOSTS}}})"
    alerts = f'ALERTS{{alertname=~"Gpu.*", alertstate="firing", {HOSTS}}}'
    held_down = rate("gpu_throttled_seconds_total", HOSTS)
    return board(
        "Fleet",
        "6h",
        [choice("instance", "Host", "gpuvitals_driver_up")],
        {
            "Now": [
                figure("GPUs", "none", f"count(gpu_up{{{HOSTS}}})"),
                figure("Busy", "percentunit", f"avg({busy})"),
                figure("Power", "watt", f"sum({watts})"),
                figure("GPUs down", "none", f"sum(1 - gpu_up{{{HOSTS}}})", fault=True),
                figure("Drivers down", "none", f"sum(1 - gpuvitals_driver_up{{{HOSTS}}})", fault=True),
                figure("Slow or wrong", "none", f"sum(1 - {verdicts})", "By their last benchmarks.", fault=True),
                listing(
                    "Alerts",
                    f"group by (alertname, severity, instance, gpu) ({alerts})",
                    None,
                    "Needs rules.yml.",
                ),
                listing("Models", f"count by (name, driver_version) (gpu_info{{{HOSTS}}})", ("GPUs", "none")),
            ],
            "Load": [
                graph("Busy", "percentunit", {"mean": f"avg({busy})", **spread(busy)}),
                graph(
                    "Memory in use", "percentunit", spread(f"gpu_memory_used_bytes{{{HOSTS}}} / gpu_memory_total_bytes")
                ),
                graph("Power", "watt", {"drawn": f"sum({watts})", "limit": f"sum(gpu_power_limit_watts{{{HOSTS}}})"}),
                graph(
                    "Temperature",
                    "celsius",
                    spread(f"gpu_temperature_peak_celsius{{{HOSTS}}}"),
                    "Each GPU's peak in a minute.",
                ),
                graph("GPUs throttled", "none", {"{{reason}}": f"sum by (reason) ({held_down})"}),
                graph("XIDs a minute", "none", {"all": f"60 * sum({rate('gpu_xid_errors_total', HOSTS)})"}),
            ],
            "Where to look": [
                listing(
                    "Least busy hosts",
                    f"bottomk(20, avg by (instance) (rate(gpu_busy_seconds_total{{{HOSTS}}}[1h])))",
                    ("Busy in the last hour", "percentunit"),
                    rising=True,
                    span=8,
                ),
                listing(
                    "Hottest GPUs",
                    f"topk(20, max by (instance, gpu) (gpu_temperature_peak_celsius{{{HOSTS}}}))",
                    ("Peak", "celsius"),
                    span=8,
                ),
                listing(
                    "Most memory errors",
                    f"topk(20, max by (instance, gpu, type) (gpu_ecc_errors_total{{{HOSTS}}}))",
                    ("Since the driver started", "none"),
                    span=8,
                ),
            ],
        },
    )


def host() -> Dashboard:
    own = 'instance="$instance", gpu=~"$gpu"'

    def each(metric: str) -> dict[str, str]:
        return {GPU: f"{metric}{{{own}}}"}

    def both_ways(received: str, sent: str) -> dict[str, str]:
        return {f"{GPU} in": received, f"{GPU} out": f"-{sent}"}

    def nvlink(way: str) -> str:
        return f"sum by (gpu) ({rate(f'gpu_nvlink_{way}_bytes_total', own)})"

    busy, watts = rate("gpu_busy_seconds_total", own), rate("gpu_energy_joules_total", own)
    variables = [
        choice("instance", "Host", "gpuvitals_driver_up", many=False),
        choice("gpu", "GPU", 'gpu_info{instance="$instance"}'),
    ]
    return board(
        "Host",
        "30m",
        variables,
        {
            "Now": [
                figure("Busy", "percentunit", f"avg({busy})"),
                figure("Memory in use", "bytes", f"sum(gpu_memory_used_bytes{{{own}}})"),
                figure("Power", "watt", f"sum({watts})"),
                figure("Hottest", "celsius", f"max(gpu_temperature_celsius{{{own}}})"),
                figure("GPUs down", "none", f"sum(1 - gpu_up{{{own}}})", fault=True),
                figure("Slow or wrong", "none", f"sum(1 - min by (uuid) (gpu_bench_healthy{{{own}}}))", fault=True),
            ],
            "Load": [
                graph("Busy", "percentunit", {GPU: busy}, "From every one-second reading, not only the scraped ones."),
                graph("Memory in use", "bytes", each("gpu_memory_used_bytes")),
                graph("Power", "watt", each("gpu_power_watts")),
                graph("Multiprocessors active", "percentunit", each("gpu_sm_activity_ratio"), HOPPER),
                graph("Tensor cores active", "percentunit", each("gpu_tensor_activity_ratio"), HOPPER),
                graph("Memory bandwidth in use", "percentunit", each("gpu_dram_activity_ratio"), HOPPER),
            ],
            "Heat and clocks": [
                graph("Temperature", "celsius", each("gpu_temperature_celsius")),
                graph("Multiprocessor clock", "hertz", each("gpu_sm_clock_hertz")),
                graph("Time throttled", "percentunit", {GPU + " {{reason}}": rate("gpu_throttled_seconds_total", own)}),
            ],
            "Links": [
                graph(
                    "PCIe",
                    "Bps",
                    both_ways(
                        f"gpu_pcie_receive_bytes_per_second{{{own}}}", f"gpu_pcie_transmit_bytes_per_second{{{own}}}"
                    ),
                ),
                graph("NVLink", "Bps", both_ways(nvlink("receive"), nvlink("transmit"))),
                graph(
                    "Share of PCIe lanes in use",
                    "percentunit",
                    {GPU: f"gpu_pcie_link_width{{{own}}} / gpu_pcie_link_width_max"},
                ),
            ],
            "Health": [
                states("State", GPU, f"gpu_up{{{own}}}", "up", "down"),
                listing("GPUs", f"group by (gpu, name, uuid, driver_version) (gpu_info{{{own}}})", None),
                listing("Last XID", f"max by (gpu, meaning) (gpu_xid_last_code{{{own}}})", ("XID", "none")),
                graph(
                    "Memory errors",
                    "none",
                    {GPU + " {{type}}": f"gpu_ecc_errors_total{{{own}}}"},
                    "Since the driver started.",
                    span=12,
                ),
            ],
        },
    )


def workloads() -> Dashboard:
    own, app = f'{HOSTS}, namespace=~"$namespace"', f'{HOSTS}, app=~"$app"'
    who, name = "sum by (kind, namespace, workload)", "{{kind}} {{namespace}} {{workload}}"
    held, busy, energy = (f"gpu_workload_{part}_total" for part in ["held_seconds", "busy_seconds", "energy_joules"])
    estimate = "The 20 largest. On a shared GPU the split is an estimate."
    idle_while_held = f"0 * {held}{{{own}}} + on (instance, uuid) group_left () (1 - gpu_utilization_ratio{{{HOSTS}}})"

    def largest(expression: str) -> dict[str, str]:
        return {name: f"topk(20, {who} ({expression}))"}

    def by(label: str, counter: str) -> dict[str, str]:
        return {"{{app}} {{" + label + "}}": f"sum by (app, {label}) ({rate(counter, app)})"}

    def per_app(series: dict[str, str]) -> dict[str, str]:
        return {"{{app}} " + legend: f"sum by (app) ({expression})" for legend, expression in series.items()}

    variables = [
        choice("instance", "Host", "gpuvitals_driver_up"),
        choice("namespace", "Namespace", f"gpu_workload_info{{{HOSTS}}}"),
        choice("app", "Application", f"gpu_app_running_ranks{{{HOSTS}}}"),
    ]
    return board(
        "Workloads and applications",
        "3h",
        variables,
        {
            "Pods, containers and jobs": [
                graph("GPUs kept busy", "none", largest(rate(busy, own)), estimate, stack=True),
                graph(
                    "Memory",
                    "bytes",
                    largest(f"gpu_workload_memory_used_bytes{{{own}}}"),
                    "The 20 largest.",
                    stack=True,
                ),
                graph("Power", "watt", largest(rate(energy, own)), estimate, stack=True),
                listing(
                    "Who is where",
                    f"group by (instance, gpu, kind, namespace, workload) (gpu_workload_info{{{own}}})",
                    None,
                ),
                listing(
                    "Held but not used",
                    f"topk(20, {who} ({increase(held, own)} * avg_over_time(({idle_while_held})[$__range:]))) / 3600",
                    ("Idle GPU-hours", "none"),
                    "Time held, times the share of that time in which the GPU was idle.",
                ),
                listing("Time held", f"topk(20, {who} ({increase(held, own)})) / 3600", ("GPU-hours", "none")),
                listing("Energy", f"topk(20, {who} ({increase(energy, own)})) / 3600", ("Energy", "watth"), estimate),
            ],
            "Applications' own counters": [
                graph(
                    "Parallel efficiency",
                    "percentunit",
                    {"{{app}}": f"avg by (app) (gpu_app_parallel_efficiency_ratio{{{app}}})"},
                    "The mean over hosts.",
                ),
                graph(
                    "Load balance",
                    "percentunit",
                    {"{{app}}": f"min by (app) (gpu_app_load_balance_ratio{{{app}}})"},
                    "On the worst host.",
                ),
                graph(
                    "Ranks computing and communicating",
                    "none",
                    per_app(
                        {
                            "computing": rate("gpu_app_computation_seconds_total", app),
                            "communicating": rate("gpu_app_communication_seconds_total", app),
                        }
                    ),
                    stack=True,
                ),
                graph("Allocations", "ops", by("result", "gpu_app_allocations_total")),
                graph("Seconds a second in copies", "none", by("direction", "gpu_app_transfer_seconds_total")),
                graph(
                    "Allocator",
                    "bytes",
                    per_app(
                        {
                            "allocated": f"gpu_app_memory_allocated_bytes{{{app}}}",
                            "reserved": f"gpu_app_memory_reserved_bytes{{{app}}}",
                        }
                    ),
                ),
                graph(
                    "Seconds a second in the costliest instructions",
                    "none",
                    {
                        legend: f"topk(10, {lines})"
                        for legend, lines in by("instruction", "gpu_app_instruction_seconds_total").items()
                    },
                    stack=True,
                    span=24,
                ),
            ],
        },
    )


def benchmarks() -> Dashboard:
    own = f'{HOSTS}, benchmark=~"$benchmark"'
    verdicts = f"min by (instance, gpu) (gpu_bench_healthy{{{own}}})"
    of_median = f"gpu:gpu_bench_result:ratio_to_model_median{{{own}}}"
    age = f"time() - max by (instance, gpu) (gpu_bench_timestamp_seconds{{{own}}})"

    def by_model(metric: str, worst: str = "min") -> dict[str, str]:
        results = (
            f"{metric}{{{own}}} * on (instance, uuid) group_left (name) group by (instance, uuid, name) (gpu_info)"
        )
        return {
            "{{name}} {{benchmark}} median": f"quantile by (name, benchmark) (0.5, {results})",
            "{{name}} {{benchmark}} worst": f"{worst} by (name, benchmark) ({results})",
        }

    variables = [
        choice("instance", "Host", "gpuvitals_driver_up"),
        choice("benchmark", "Benchmark", f"gpu_bench_healthy{{{HOSTS}}}"),
    ]
    return board(
        "Benchmarks",
        "24h",
        variables,
        {
            "Verdicts": [
                figure("GPUs examined", "none", f"count({verdicts})"),
                figure("Slow or wrong", "none", f"sum(1 - {verdicts})", fault=True),
                figure("Never examined", "none", f"count(gpu_up{{{HOSTS}}}) - (count({verdicts}) or vector(0))"),
                figure("Oldest result", "s", f"max({age})", "A GPU that is never idle is never examined."),
                figure("Running now", "none", f"sum(gpu_bench_running{{{HOSTS}}})"),
                figure("Not reserved", "none", f"sum(gpuvitals_pool_available_devices{{{HOSTS}}})"),
                listing("Slow or wrong", f"min by (instance, gpu, benchmark) (gpu_bench_healthy{{{own}}}) == 0", None),
                listing(
                    "Slowest for their model",
                    f"bottomk(20, min by (instance, gpu, name, benchmark) ({of_median}))",
                    ("Of the median", "percentunit"),
                    "Needs rules.yml, and five GPUs of a model.",
                    rising=True,
                ),
            ],
            "Results": [
                graph("Arithmetic", "flops", by_model("gpu_bench_flops_per_second"), span=12),
                graph("Bandwidth", "Bps", by_model("gpu_bench_bandwidth_bytes_per_second"), span=12),
                graph("Share of the theoretical peak", "percentunit", by_model("gpu_bench_peak_ratio"), span=12),
                graph("Latency", "s", by_model("gpu_bench_latency_seconds", worst="max"), span=12),
            ],
            "Runs": [
                listing("Longest since a run", f"topk(20, {age})", ("Age", "s")),
                listing(
                    "Configurations",
                    f'count by (benchmark, config) (gpu_bench_config_info{{{own}, config!=""}})',
                    ("GPUs", "none"),
                ),
            ],
        },
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    check = parser.parse_args().check
    for make in [fleet, host, workloads, benchmarks]:
        file = Path(__file__).parent / "grafana" / f"{make.__name__}.json"
        text = json.dumps(make(), cls=JSONEncoder, indent=1) + "\n"
        if not check:
            file.write_text(text)
        elif file.read_text() != text:
            sys.exit(f"{file} is out of date; run {sys.argv[0]}")


if __name__ == "__main__":
    main()
