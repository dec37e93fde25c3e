apiVersion: 1
providers:
  - name: cachemeter
    type: file
    options:
      path: /etc/grafana/dashboards
