#!/usr/bin/env bash
# Follows one losing route through the running compose stack.
set -euo pipefail
# shellcheck source=/dev/null
source .env

# Waits until the JSON that curl gets passes a jq test.
expect() {
    local claim=$1 test=$2
    shift 2
    for _ in {1..90}; do
        if [[ $(curl --silent --fail --max-time 10 "$@" | jq "$test") == true ]]; then
            echo "ok: $claim"
            return
        fi
        sleep 2
    done
    echo "FAILED: $claim"
    return 1
}

misses=$(jq --null-input '[range(40) | {
    route: "smoke", id: tostring, model: "claude-sonnet-4-6", timestamp: (now - 3600 - . * 600 | floor),
    input_tokens: 300, cache_creation_input_tokens: 50000, cache_read_input_tokens: 0
}]')

expect "cachemeter stores the calls" '.accepted + .duplicates == 40' \
    --oauth2-bearer "$CACHEMETER_INGEST_TOKEN" --data-binary "$misses" http://127.0.0.1:8722/v1/usage
expect "Prometheus scrapes them" '.data.result[0].value[1] == "40"' \
    --data-urlencode 'query=cachemeter_window_requests{route="smoke", window="7d"}' http://127.0.0.1:9090/api/v1/query
expect "Prometheus runs the health rules" '[.data.groups[].rules[].health] | unique == ["ok"]' \
    http://127.0.0.1:9090/api/v1/rules
expect "Alertmanager has the alert, once" '[.[].labels.alertname] == ["CacheBelowBreakEven"]' \
    http://127.0.0.1:9093/api/v2/alerts
expect "Grafana reaches Prometheus" '.status == "OK"' \
    --user "admin:$GRAFANA_PASSWORD" http://127.0.0.1:3000/api/datasources/uid/prometheus/health
expect "Grafana has the dashboard" '.dashboard.panels | length > 0' \
    --user "admin:$GRAFANA_PASSWORD" http://127.0.0.1:3000/api/dashboards/uid/cachemeter
