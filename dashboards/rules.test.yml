# promtool test rules dashboards/rules.test.yml
# Each case has series that must raise an alert beside similar ones that must not.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a driver that is down raises one alert, not one for each GPU
    interval: 1m
    input_series:
      - { series: 'gpuvitals_driver_up{instance="a"}', values: 0x10 }
      - { series: 'gpu_up{instance="a", gpu="0"}', values: 0x10 }
      - { series: 'gpuvitals_missing_device_info{instance="a"}', values: 1x10 }
      - { series: 'gpuvitals_driver_up{instance="b"}', values: 1x10 }
      - { series: 'gpu_up{instance="b", gpu="0"}', values: 1x4 0x5 }
      - { series: 'gpu_up{instance="b", gpu="1"}', values: 1x9 0 }
      - { series: 'gpuvitals_missing_device_info{instance="b"}', values: 1x10 }
    promql_expr_test:
      - expr: &firing group without (alertstate, severity, uuid) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuDriverDown", instance="a"}' }
          - { value: 1, labels: '{alertname="GpuDown", instance="b", gpu="0"}' }
          - { value: 1, labels: '{alertname="GpuMissing", instance="b"}' }

  - name: the first serious XID counts for an hour, also if the daemon then restarts
    interval: 1m
    input_series:
      - { series: 'gpu_xid_timestamp_seconds{instance="a", gpu="3", xid="79", meaning="gone"}', values: _x5 290 stale }
      - { series: 'gpu_xid_timestamp_seconds{instance="a", gpu="4", xid="31", meaning="page fault"}', values: _x5 290x70 }
      - { series: 'gpu_xid_timestamp_seconds{instance="a", gpu="5", xid="48", meaning="old"}', values: -4000x70 }
    alert_rule_test:
      - { alertname: GpuSeriousXid, eval_time: 4m }
      - alertname: GpuSeriousXid
        eval_time: 5m
        exp_alerts: &xid
          - exp_labels: { instance: a, gpu: "3", xid: "79", meaning: gone, severity: critical }
            exp_annotations:
              summary: "GPU 3 on a had XID 79: gone."
              description: Drain the GPU, save the output of nvidia-bug-report.sh, and reset it. If the XID comes back, replace it.
      - { alertname: GpuSeriousXid, eval_time: 64m, exp_alerts: *xid }
      - { alertname: GpuSeriousXid, eval_time: 66m }

  - name: memory faults count from the first scrape until a reset
    interval: 1m
    input_series:
      - { series: 'gpu_ecc_errors_total{gpu="0", type="uncorrectable"}', values: 1x10 }
      - { series: 'gpu_ecc_errors_total{gpu="1", type="uncorrectable"}', values: 2x5 0x4 }
      - { series: 'gpu_ecc_errors_total{gpu="1", type="correctable"}', values: 0+9x10 }
      - { series: 'gpu_row_remap_failed{gpu="1"}', values: 0x10 }
      - { series: 'gpu_row_remap_failed{gpu="2"}', values: 1x10 }
      - { series: 'gpu_recovery_action{gpu="3"}', values: 0x10 }
      - { series: 'gpu_row_remap_pending{gpu="3"}', values: 1x10 }
      - { series: 'gpu_recovery_action{gpu="4"}', values: 2x10 }
      - { series: 'gpu_page_retirement_pending{gpu="5"}', values: 1x10 }
      - { series: 'gpu_recovery_action{gpu="6"}', values: 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuUncorrectableEcc", gpu="0", type="uncorrectable"}' }
          - { value: 1, labels: '{alertname="GpuRowRemapFailed", gpu="2"}' }
          - { value: 1, labels: '{alertname="GpuNeedsReset", gpu="3"}' }
          - { value: 1, labels: '{alertname="GpuNeedsReset", gpu="4"}' }
          - { value: 1, labels: '{alertname="GpuNeedsReset", gpu="5"}' }

  - name: lasting heat counts, and a power cap or a hot moment does not
    interval: 1m
    input_series:
      - { series: 'gpu_throttled_seconds_total{gpu="0", reason="sw_thermal"}', values: 0+20x30 }
      - { series: 'gpu_throttled{gpu="0", reason="sw_thermal"}', values: 0x30 }
      - { series: 'gpu_throttled{gpu="1", reason="hw_thermal"}', values: 1x30 }
      - { series: 'gpu_throttled_seconds_total{gpu="2", reason="sw_power_cap"}', values: 0+60x30 }
      - { series: 'gpu_throttled_seconds_total{gpu="3", reason="thermal"}', values: 0x15 30x15 }
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuThermalThrottling", gpu="0"}' }
          - { value: 1, labels: '{alertname="GpuThermalThrottling", gpu="1"}' }

  - name: a PCIe link is judged only under load
    interval: 1m
    input_series:
      - { series: 'gpu_busy_seconds_total{gpu="narrow"}', values: 0+60x30 }
      - { series: 'gpu_pcie_link_width{gpu="narrow"}', values: 8x30 }
      - { series: 'gpu_pcie_link_width_max{gpu="narrow"}', values: 16x30 }
      - { series: 'gpu_busy_seconds_total{gpu="slow"}', values: 0+60x30 }
      - { series: 'gpu_pcie_link_generation{gpu="slow"}', values: 3x30 }
      - { series: 'gpu_pcie_link_generation_max{gpu="slow"}', values: 5x30 }
      - { series: 'gpu_busy_seconds_total{gpu="idle"}', values: 0x30 }
      - { series: 'gpu_pcie_link_generation{gpu="idle"}', values: 1x30 }
      - { series: 'gpu_pcie_link_generation_max{gpu="idle"}', values: 5x30 }
      - { series: 'gpu_busy_seconds_total{gpu="resting"}', values: 0+60x20 1200x10 }
      - { series: 'gpu_pcie_link_generation{gpu="resting"}', values: 5x20 1x10 }
      - { series: 'gpu_pcie_link_generation_max{gpu="resting"}', values: 5x30 }
    promql_expr_test:
      - expr: *firing
        eval_time: 28m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuPcieDegraded", gpu="narrow"}' }
          - { value: 1, labels: '{alertname="GpuPcieDegraded", gpu="slow"}' }

  - name: an NVLink counts if it was up, or if a sibling has more
    interval: 1m
    input_series:
      - { series: 'gpu_nvlink_up{instance="a", gpu="sound", link="0"}', values: 1x20 }
      - { series: 'gpu_nvlink_up{instance="a", gpu="sound", link="1"}', values: 1x20 }
      - { series: 'gpu_nvlink_up{instance="a", gpu="since boot", link="0"}', values: 1x20 }
      - { series: 'gpu_nvlink_up{instance="a", gpu="since boot", link="1"}', values: 0x20 }
      - { series: 'gpu_nvlink_up{instance="a", gpu="no bridge", link="0"}', values: 0x20 }
      - { series: 'gpu_nvlink_up{instance="b", gpu="lost", link="0"}', values: 1x10 0x10 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuNvlinkDown", instance="a", gpu="since boot"}' }
          - { value: 1, labels: '{alertname="GpuNvlinkDown", instance="b", gpu="lost"}' }

  - name: bad verdicts raise one alert a GPU, and the first failed run counts for an hour
    interval: 1m
    input_series:
      - { series: 'gpu_bench_healthy{gpu="0", benchmark="fp32"}', values: 0x130 }
      - { series: 'gpu_bench_healthy{gpu="0", benchmark="fp64"}', values: 0x130 }
      - { series: 'gpu_bench_healthy{gpu="0", benchmark="launch"}', values: 1x130 }
      - { series: 'gpu_bench_healthy{gpu="1", benchmark="fp32"}', values: 1x130 }
      - { series: 'gpu_bench_failures_total{gpu="first"}', values: 0x129 1 }
      - { series: 'gpu_bench_failures_total{gpu="never"}', values: _x120 0x10 }
      - { series: 'gpu_bench_failures_total{gpu="again"}', values: 1x100 2x30 }
      - { series: 'gpu_bench_failures_total{gpu="long ago"}', values: 1x130 }
    promql_expr_test:
      - expr: *firing
        eval_time: 130m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuSlowOrWrong", gpu="0"}' }
          - { value: 1, labels: '{alertname="GpuBenchmarkFailing", gpu="first"}' }
          - { value: 1, labels: '{alertname="GpuBenchmarkFailing", gpu="again"}' }

  - name: a GPU is compared with its own model, once there are five
    interval: 1m
    input_series:
      - { series: 'gpu_info{instance="a", uuid="a", name="big"}', values: 1 }
      - { series: 'gpu_info{instance="b", uuid="b", name="big"}', values: 1 }
      - { series: 'gpu_info{instance="c", uuid="c", name="big"}', values: 1 }
      - { series: 'gpu_info{instance="d", uuid="d", name="big"}', values: 1 }
      - { series: 'gpu_info{instance="e", uuid="e", name="big"}', values: 1 }
      - { series: 'gpu_info{instance="f", uuid="f", name="small"}', values: 1 }
      - { series: 'gpu_info{instance="g", uuid="g", name="small"}', values: 1 }
      - { series: 'gpu_bench_flops_per_second{instance="a", uuid="a", benchmark="fp32"}', values: 88 }
      - { series: 'gpu_bench_flops_per_second{instance="b", uuid="b", benchmark="fp32"}', values: 93 }
      - { series: 'gpu_bench_flops_per_second{instance="c", uuid="c", benchmark="fp32"}', values: 100 }
      - { series: 'gpu_bench_flops_per_second{instance="d", uuid="d", benchmark="fp32"}', values: 101 }
      - { series: 'gpu_bench_flops_per_second{instance="e", uuid="e", benchmark="fp32"}', values: 150 }
      - { series: 'gpu_bench_flops_per_second{instance="f", uuid="f", benchmark="fp32"}', values: 10 }
      - { series: 'gpu_bench_flops_per_second{instance="g", uuid="g", benchmark="fp32"}', values: 20 }
      - { series: 'gpu_bench_flops_per_second{instance="a", uuid="a", benchmark="tensor_mma"}', values: 100 }
      - { series: 'gpu_bench_flops_per_second{instance="b", uuid="b", benchmark="tensor_mma"}', values: 85 }
      - { series: 'gpu_bench_flops_per_second{instance="c", uuid="c", benchmark="tensor_mma"}', values: 75 }
      - { series: 'gpu_bench_flops_per_second{instance="d", uuid="d", benchmark="tensor_mma"}', values: 100 }
      - { series: 'gpu_bench_flops_per_second{instance="e", uuid="e", benchmark="tensor_mma"}', values: 100 }
      - { series: 'gpu_bench_bandwidth_bytes_per_second{instance="a", uuid="a", benchmark="memory_copy"}', values: 7 }
      - { series: 'gpu_bench_bandwidth_bytes_per_second{instance="a", uuid="a", benchmark="peer_copy"}', values: 3 }
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuSlowForItsModel", instance="a", name="big"}' }
          - { value: 1, labels: '{alertname="GpuSlowForItsModel", instance="c", name="big"}' }
      - expr: sum by (benchmark) (gpu:gpu_bench_result:by_model{instance="a"} < 10)
        eval_time: 1m
        exp_samples: [{ value: 7, labels: '{benchmark="memory_copy"}' }]
      - expr: sum(gpu:gpu_bench_result:ratio_to_model_median{instance="a", benchmark="fp32"})
        eval_time: 1m
        exp_samples: [{ value: 0.88, labels: "{}" }]

  - name: a holder counts after an hour on an idle GPU, until it ends
    interval: 1m
    input_series:
      - { series: 'gpu_busy_seconds_total{uuid="idle"}', values: 5x70 }
      - { series: 'gpu_busy_seconds_total{uuid="busy"}', values: 0+3x70 }
      - { series: 'gpu_workload_held_seconds_total{uuid="idle", workload="notebook"}', values: 0+60x70 }
      - { series: 'gpu_workload_held_seconds_total{uuid="idle", workload="new"}', values: _x40 0+60x30 }
      - { series: 'gpu_workload_held_seconds_total{uuid="idle", workload="ended"}', values: 0+60x69 stale }
      - { series: 'gpu_workload_held_seconds_total{uuid="busy", workload="training"}', values: 0+60x70 }
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples: [{ value: 1, labels: '{alertname="GpuHeldButIdle", workload="notebook"}' }]

  - name: a hang must last, and a small loss is told at once
    interval: 1m
    input_series:
      - { series: 'gpu_fault{gpu="0", fault="job_hang"}', values: 1x10 }
      - { series: 'gpu_fault{gpu="1", fault="job_hang"}', values: _x9 1 1 }
      - { series: 'gpu_fault{gpu="2", fault="small_loss"}', values: _x9 1 1 }
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuJobHung", gpu="0", fault="job_hang"}' }
          - { value: 1, labels: '{alertname="GpuLosingSpeed", gpu="2", fault="small_loss"}' }

  - name: the daemon's own troubles
    interval: 1m
    input_series:
      - { series: 'up{job="gpuvitals"}', values: 0x20 }
      - { series: 'up{job="node"}', values: 0x20 }
      - { series: 'gpuvitals_history_up{instance="full"}', values: 0x20 }
      - { series: 'gpuvitals_history_up{instance="hung"}', values: 1x20 }
      - { series: 'gpuvitals_history_write_timestamp_seconds{instance="hung"}', values: 0x20 }
      - { series: 'gpuvitals_history_dropped_records_total{instance="lossy"}', values: 0x10 7x10 }
      - { series: 'gpuvitals_history_up{instance="sound"}', values: 1x20 }
      - { series: 'gpuvitals_history_write_timestamp_seconds{instance="sound"}', values: 0+60x20 }
      - { series: 'gpuvitals_history_dropped_records_total{instance="sound"}', values: 3x20 }
      - { series: 'gpuvitals_workload_source_up{source="kubelet"}', values: 0x20 }
      - { series: 'gpuvitals_workload_source_up{source="proc"}', values: 0x20 }
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - { value: 1, labels: '{alertname="GpuvitalsDown", job="gpuvitals"}' }
          - { value: 1, labels: '{alertname="GpuvitalsHistoryFailing", instance="full"}' }
          - { value: 1, labels: '{alertname="GpuvitalsHistoryFailing", instance="hung"}' }
          - { value: 1, labels: '{alertname="GpuvitalsHistoryFailing", instance="lossy"}' }
          - { value: 1, labels: '{alertname="GpuvitalsWorkloadSourceDown", source="kubelet"}' }

  - name: a host's busy share is a mean, and its power a sum
    interval: 1m
    input_series:
      - { series: 'gpu_busy_seconds_total{instance="a", gpu="0"}', values: 0+60x10 }
      - { series: 'gpu_busy_seconds_total{instance="a", gpu="1"}', values: 0x10 }
      - { series: 'gpu_energy_joules_total{instance="a", gpu="0"}', values: 0+42000x10 }
      - { series: 'gpu_energy_joules_total{instance="a", gpu="1"}', values: 0+6000x10 }
    promql_expr_test:
      - expr: instance:gpu_busy_seconds:mean_rate5m
        eval_time: 10m
        exp_samples: [{ value: 0.5, labels: 'instance:gpu_busy_seconds:mean_rate5m{instance="a"}' }]
      - expr: instance:gpu_energy_joules:rate5m
        eval_time: 10m
        exp_samples: [{ value: 800, labels: 'instance:gpu_energy_joules:rate5m{instance="a"}' }]
