#!/bin/sh
# Writes random passwords and tokens to .env, for docker-compose.yml.
set -eu
cd "$(dirname "$0")/../.."

if [ -e .env ]; then
    echo ".env exists and was left alone: PostgreSQL and Grafana keep the passwords of their first start."
    exit 0
fi

umask 077
for name in CACHEMETER_TOKEN CACHEMETER_INGEST_TOKEN CACHEMETER_READ_TOKEN POSTGRES_PASSWORD GRAFANA_PASSWORD; do
    echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
done >.env
echo "Wrote .env. Next: docker compose up --build --wait"
