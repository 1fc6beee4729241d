# gpuvitals, Prometheus and Grafana on one host: docker compose up --detach, then http://localhost:3000
# All three share the host's network, so that applications can push, and listen on loopback only.
name: gpuvitals

x-confined: &confined
  network_mode: host
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gpuvitals:
    <<: *confined
    build: ../..
    read_only: true
    # Docker makes /run/gpuvitals anew after each boot, and only for root.
    user: "0:0"
    environment:
      GPUVITALS_WEB_LISTEN_ADDRESS: 127.0.0.1:9480
      GPUVITALS_RUN_DIR: /run/gpuvitals
      GPUVITALS_BENCH_EVERY: 6h
      GPUVITALS_PROBE_EXIT_WHEN_DENIED: "true"
    volumes:
      - history:/var/lib/gpuvitals
      - /run/gpuvitals:/run/gpuvitals
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu, compute, utility] }

  prometheus:
    <<: *confined
    image: docker.io/prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
      - --web.listen-address=127.0.0.1:9090
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/rules.yml:/etc/prometheus/rules.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: docker.io/grafana/grafana:12.1.1
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      # Whoever is on this host may look. There is no account, so there is no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/host.json
    volumes:
      - ./grafana/datasource.yml:/etc/grafana/provisioning/datasources/gpuvitals.yml:ro
      - ./grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/gpuvitals.yml:ro
      - ../../dashboards/grafana:/etc/grafana/dashboards:ro

volumes:
  history:
  prometheus:
