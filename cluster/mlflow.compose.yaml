# An MLflow server on PostgreSQL:
#   POSTGRES_PASSWORD=... docker compose -f cluster/mlflow.compose.yaml up -d
# It has no log-in, so it listens on 127.0.0.1:5000. To let a cluster's head reach it, set MLFLOW_BIND to an
# address on the private network, and MLFLOW_HOST to the name or address that the head and browsers use for it.
name: halrp-mlflow

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlflow]
      interval: 2s
      retries: 30

  mlflow:
    build:
      dockerfile_inline: |
        FROM python:3.14-slim-bookworm
        RUN pip install --no-cache-dir mlflow==3.19.0 psycopg2-binary
    restart: unless-stopped
    depends_on:
      database: { condition: service_healthy }
    environment:
      PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD} # so that it is in no URI, which MLflow may log
      MLFLOW_DISABLE_TELEMETRY: "true"
      MLFLOW_MODEL_CATALOG_URI: ""
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    command:
      - mlflow
      - server
      - --backend-store-uri=postgresql+psycopg2://mlflow@database/mlflow
      - --artifacts-destination=/artifacts
      - --host=0.0.0.0
      - --allowed-hosts=localhost:*,127.0.0.1:*,${MLFLOW_HOST:-localhost}:*
      - --cors-allowed-origins=http://${MLFLOW_HOST:-localhost}:5000 # else a browser's requests from there get 403
    ports: ["${MLFLOW_BIND:-127.0.0.1}:5000:5000"]
    volumes: [artifacts:/artifacts]

volumes:
  database:
  artifacts:
