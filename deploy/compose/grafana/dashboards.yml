apiVersion: 1
providers:
  - name: gpuvitals
    type: file
    options:
      path: /etc/grafana/dashboards
