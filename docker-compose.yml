# sh deploy/compose/write-env.sh    once, for the passwords and tokens
# docker compose up --build --wait
name: cachemeter

services:
  cachemeter:
    build: .
    restart: unless-stopped
    environment:
      CACHEMETER_CONFIG: /etc/cachemeter/cachemeter.toml
      CACHEMETER_DATABASE_URL: postgresql://cachemeter:${POSTGRES_PASSWORD:?run sh deploy/compose/write-env.sh}@postgres/cachemeter
      CACHEMETER_TOKEN: ${CACHEMETER_TOKEN:?run sh deploy/compose/write-env.sh}
      CACHEMETER_INGEST_TOKEN: ${CACHEMETER_INGEST_TOKEN:?run sh deploy/compose/write-env.sh}
      CACHEMETER_READ_TOKEN: ${CACHEMETER_READ_TOKEN:?run sh deploy/compose/write-env.sh}
    volumes:
      - ./deploy/compose/cachemeter.toml:/etc/cachemeter/cachemeter.toml:ro
    ports:
      - 127.0.0.1:8722:8722
    depends_on:
      postgres:
        condition: service_healthy
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s # to finish the requests and deliveries under way

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: cachemeter
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run sh deploy/compose/write-env.sh}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on the socket and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cachemeter]
      interval: 5s
      start_period: 1m

  prometheus:
    image: prom/prometheus:v3.13.0
    restart: unless-stopped
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.external-url=http://127.0.0.1:9090
    secrets: [read_token]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      # Not forwarding.yml: cachemeter posts those alerts to Alertmanager itself.
      - ./deploy/prometheus/health.yml:/etc/prometheus/health.yml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090

  alertmanager:
    image: prom/alertmanager:v0.34.0
    restart: unless-stopped
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.external-url=http://127.0.0.1:9093
      - --cluster.listen-address=
    volumes:
      - ./deploy/compose/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports:
      - 127.0.0.1:9093:9093

  grafana:
    image: grafana/grafana:13.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run sh deploy/compose/write-env.sh}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cachemeter.json
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/cachemeter.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/cachemeter.yml:ro
      - ./deploy/grafana/cachemeter.json:/etc/grafana/dashboards/cachemeter.json:ro
      - grafana:/var/lib/grafana
    ports:
      - 127.0.0.1:3000:3000

secrets:
  read_token:
    environment: CACHEMETER_READ_TOKEN

volumes:
  alertmanager:
  grafana:
  postgres:
  prometheus:
