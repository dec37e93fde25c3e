global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - health.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  - job_name: cachemeter
    authorization:
      credentials_file: /run/secrets/read_token
    static_configs:
      - targets: [cachemeter:8722]
