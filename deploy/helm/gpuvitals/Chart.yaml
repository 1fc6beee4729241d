apiVersion: v2
name: gpuvitals
description: NVIDIA GPU metrics for Prometheus, a one-second history, and benchmarks that find slow GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.26.0-0"
