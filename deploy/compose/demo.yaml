# The same with eight simulated GPUs: docker compose --file compose.yaml --file demo.yaml up
# Its own name gives it volumes of its own, so that simulated and real samples never mix.
name: gpuvitals-demo

services:
  gpuvitals:
    user: !reset null
    deploy: !reset null
    environment: !override
      GPUVITALS_WEB_LISTEN_ADDRESS: 127.0.0.1:9480
      GPUVITALS_DEMO: "true"
      NVIDIA_VISIBLE_DEVICES: void
    volumes: !override
      - history:/var/lib/gpuvitals
