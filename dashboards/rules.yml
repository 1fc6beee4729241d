# Recording and alert rules for Prometheus, vmalert or Mimir. rules.test.yml tests each one.
groups:
  - name: gpuvitals-hardware
    rules:
      - record: instance:gpu_busy_seconds:mean_rate5m
        expr: avg without (gpu, uuid) (rate(gpu_busy_seconds_total[5m]))
      - record: instance:gpu_energy_joules:rate5m
        expr: sum without (gpu, uuid) (rate(gpu_energy_joules_total[5m]))
      - record: gpu:gpu_nvlink_up:sum
        expr: sum without (link) (gpu_nvlink_up)

      - alert: GpuDriverDown
        expr: gpuvitals_driver_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The NVIDIA driver on {{ $labels.instance }} does not answer.
          description: Run `gpuvitals doctor` there; it names the cause. After a driver upgrade, reboot.

      - alert: GpuDown
        expr: gpu_up == 0 unless on (job, instance) gpuvitals_driver_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is hung or lost.
          description: Drain the host, look for NVRM lines in dmesg, and reset the GPU or reboot.

      - alert: GpuMissing
        expr: gpuvitals_missing_device_info unless on (job, instance) gpuvitals_driver_up == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The driver on {{ $labels.instance }} does not list the GPU at {{ $labels.pci_bus_id }}.
          description: Look for NVRM lines in dmesg and power-cycle the host. If the GPU stays away, reseat or replace it.

      # By the XID's time, since a counter would miss one that came before the first scrape.
      - alert: GpuSeriousXid
        expr: time() - max_over_time(gpu_xid_timestamp_seconds{xid=~"48|62|63|64|74|79|92|94|95|119|120|140|143"}[1h]) < 3600
        labels: { severity: critical }
        annotations:
          summary: "GPU {{ $labels.gpu }} on {{ $labels.instance }} had XID {{ $labels.xid }}: {{ $labels.meaning }}."
          description: Drain the GPU, save the output of nvidia-bug-report.sh, and reset it. If the XID comes back, replace it.

      # The driver counts from its own start, so this fires until the GPU has been reset.
      - alert: GpuUncorrectableEcc
        expr: gpu_ecc_errors_total{type="uncorrectable"} > 0
        labels: { severity: critical }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has had uncorrectable memory errors.
          description: Distrust the job that ran then. Drain the GPU and reset it, which sets the bad memory aside.

      - alert: GpuRowRemapFailed
        expr: gpu_row_remap_failed == 1
        labels: { severity: critical }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} could not replace a bad memory row.
          description: Take the GPU out of service and ask the vendor for a replacement. A reset does not help.

      - alert: GpuNeedsReset
        expr: gpu_recovery_action > 0 or gpu_row_remap_pending == 1 or gpu_page_retirement_pending == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is waiting for a reset.
          description: Let its jobs end, then reset it. If gpu_recovery_action is 2, reboot the host.

      # The flag stands in where the driver does not count throttled time.
      - alert: GpuThermalThrottling
        expr: |
          max without (reason) (
            rate(gpu_throttled_seconds_total{reason=~".*thermal"}[10m])
            or avg_over_time(gpu_throttled{reason=~".*thermal"}[10m])
          ) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Heat slows GPU {{ $labels.gpu }} on {{ $labels.instance }} for {{ $value | humanizePercentage }} of the time.
          description: Check the fans, the airflow and the inlet temperature. If its siblings are cool, check its heat sink.

      # An idle GPU lowers its link to save power.
      - alert: GpuPcieDegraded
        expr: |
          (
            max_over_time(gpu_pcie_link_width[15m]) < gpu_pcie_link_width_max
            or max_over_time(gpu_pcie_link_generation[15m]) < gpu_pcie_link_generation_max
          ) and rate(gpu_busy_seconds_total[15m]) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The PCIe link of GPU {{ $labels.gpu }} on {{ $labels.instance }} is narrow or slow under load.
          description: Compare LnkSta with LnkCap in `lspci -vv`, and reseat the card or its riser. If the slot has fewer lanes by design, silence this.

      # Against its own past and its siblings, since a card without a bridge has all links down.
      - alert: GpuNvlinkDown
        expr: |
          gpu:gpu_nvlink_up:sum < max_over_time(gpu:gpu_nvlink_up:sum[1d])
          or (gpu:gpu_nvlink_up:sum > 0) < ignoring (gpu, uuid) group_left () max without (gpu, uuid) (gpu:gpu_nvlink_up:sum)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has only {{ $value }} NVLinks up.
          description: Run `nvidia-smi nvlink --status`, check the fabric manager's log or the bridge, and reset the GPUs.

  - name: gpuvitals-benchmarks
    rules:
      # Copies that leave the GPU depend on the host, and the deep check on its duration, so they are not compared.
      - record: gpu:gpu_bench_result:by_model
        expr: |
          (gpu_bench_flops_per_second{benchmark!~"deep_.*"} or gpu_bench_bandwidth_bytes_per_second{benchmark=~"memory_.*"})
          * on (job, instance, uuid) group_left (name) max by (job, instance, uuid, name) (gpu_info)
      - record: gpu:gpu_bench_result:ratio_to_model_median
        expr: |
          gpu:gpu_bench_result:by_model / on (name, benchmark) group_left () (
            quantile by (name, benchmark) (0.5, gpu:gpu_bench_result:by_model)
            and count by (name, benchmark) (gpu:gpu_bench_result:by_model) >= 5
          )

      - alert: GpuSlowOrWrong
        expr: min without (benchmark) (gpu_bench_healthy) == 0
        labels: { severity: critical }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} was slow or wrong in a benchmark.
          description: Drain the GPU and read the reason on its host's status page. Replace a GPU that computes wrongly.

      # Finds what a host cannot see alone: a card without siblings, or one whose siblings are as slow.
      - alert: GpuSlowForItsModel
        expr: |
          min without (benchmark) (
            gpu:gpu_bench_result:ratio_to_model_median{benchmark!~"tensor_.*"} < 0.9
            or gpu:gpu_bench_result:ratio_to_model_median < 0.8
          )
        labels: { severity: warning }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} reaches {{ $value | humanizePercentage }} of the median {{ $labels.name }}.
          description: Compare its power limit, clocks, driver and cooling with another host's, then run `gpuvitals bench` with the daemon's --data-dir.

      - alert: GpuLosingSpeed
        expr: gpu_fault{fault="small_loss"}
        labels: { severity: warning }
        annotations:
          summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is a little slower than it used to be.
          description: It may stay in use. Compare its clocks and cooling with its siblings', and run `gpuvitals bench --gpus {{ $labels.gpu }}` when it is free and cool.

      - alert: GpuBenchmarkFailing
        expr: increase(gpu_bench_failures_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: A benchmark on GPU {{ $labels.gpu }} of {{ $labels.instance }} did not finish ({{ $labels.reason }}).
          description: Jobs may fail there too. Read the daemon's log, and run `gpuvitals bench --gpus {{ $labels.gpu }}`.

  - name: gpuvitals-operations
    rules:
      - alert: GpuJobHung
        expr: gpu_fault{fault="job_hang"}
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: The job on GPU {{ $labels.gpu }} of {{ $labels.instance }} seems to hang.
          description: Its GPUs are fully utilized, but only wait. Read the job's log, and restart it if it has stopped.

      - alert: GpuHeldButIdle
        expr: |
          rate(gpu_workload_held_seconds_total[1h]) > 0.95
          and gpu_workload_held_seconds_total
          and on (job, instance, uuid) rate(gpu_busy_seconds_total[1h]) < 0.01
        labels: { severity: info }
        annotations:
          summary: The {{ $labels.kind }} {{ $labels.workload }} has held GPU {{ $labels.gpu }} on {{ $labels.instance }} for an hour without using it.
          description: Ask its owner to end it. With the daemon's --data-dir, `gpuvitals report` shows what it has used.

      - alert: GpuvitalsDown
        expr: up{job=~".*gpuvitals.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: gpuvitals on {{ $labels.instance }} cannot be scraped, so no other alert can fire there.
          description: Check that the host is up, and read the daemon's log.

      - alert: GpuvitalsHistoryFailing
        expr: |
          gpuvitals_history_up == 0
          or time() - gpuvitals_history_write_timestamp_seconds > 300
          or increase(gpuvitals_history_dropped_records_total[15m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: gpuvitals on {{ $labels.instance }} cannot keep its history.
          description: The daemon's log names the cause. Free space on the data directory's disk, or lower --retention.size.

      # The source proc is down by design wherever the daemon has process ids of its own.
      - alert: GpuvitalsWorkloadSourceDown
        expr: gpuvitals_workload_source_up{source!="proc"} == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: gpuvitals on {{ $labels.instance }} cannot read {{ $labels.source }}, so it runs no benchmarks.
          description: Run `gpuvitals doctor` there, and check the mount and the permissions that it names.
