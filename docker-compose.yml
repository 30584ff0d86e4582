# The examples, served by two replicas behind a proxy, with PostgreSQL. See docs/deploy.md.
name: votary

x-confined: &confined
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *confined
  image: votary:local
  pull_policy: never
  init: true
  restart: unless-stopped
  command:
    - sh
    - -ec
    - |
      ln -sf /secrets/admin-token /state/admin-token
      VOTARY_API_KEYS=$$(cat /secrets/api-key)
      export VOTARY_API_KEYS
      exec votary serve
  environment:
    VOTARY_DATABASE: postgresql://votary@postgres/votary
    PGPASSFILE: /secrets/pgpass
    VOTARY_FILES: /files
    VOTARY_DRAIN_DELAY: 2
    VOTARY_MAX_SPOOL: 1GiB # Large replies wait in /tmp, which is memory here.
  stop_grace_period: 30s
  volumes: ["models:/models:ro", "files:/files", "secrets:/secrets:ro"]
  depends_on:
    setup: {condition: service_completed_successfully}
    postgres: {condition: service_healthy}

services:
  # Creates any passwords and examples that are missing, then exits.
  setup:
    <<: *confined
    build: .
    image: votary:local
    pull_policy: build
    network_mode: none
    healthcheck: {disable: true}
    command:
      - sh
      - -ec
      - |
        votary demo --build-only
        cd /secrets
        umask 077
        for name in admin-token api-key postgres-password grafana-password; do
          [ -s $$name ] || python -c 'import secrets; print(secrets.token_hex(24))' >$$name
        done
        echo "*:*:*:*:$$(cat postgres-password)" >pgpass
        chmod g+r api-key grafana-password
        echo "For the admin token: docker compose exec votary-1 cat /secrets/admin-token"
    volumes: ["models:/models", "secrets:/secrets"]

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: votary
      POSTGRES_PASSWORD_FILE: /secrets/postgres-password
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=votary]
      interval: 2s
      start_period: 1m
    volumes: ["postgres:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    depends_on:
      setup: {condition: service_completed_successfully}

  votary-1: *replica
  votary-2: *replica

  proxy:
    <<: *confined
    image: haproxy:3.0-alpine
    restart: unless-stopped
    ports: ["127.0.0.1:${VOTARY_PORT:-8000}:8000"]
    volumes: ["./deploy/docker/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on:
      votary-1: {condition: service_healthy}
      votary-2: {condition: service_healthy}

  prometheus:
    <<: *confined
    profiles: [monitoring]
    image: prom/prometheus:v3.4.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yaml, --storage.tsdb.path=/prometheus]
    group_add: ["10001"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus", "secrets:/secrets:ro"]
    depends_on:
      setup: {condition: service_completed_successfully}

  grafana:
    <<: *confined
    profiles: [monitoring]
    image: grafana/grafana:12.0.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/votary.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_LOG_MODE: console
    group_add: ["10001"]
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/votary.json:/etc/grafana/dashboards/votary.json:ro
      - ./deploy/grafana/datasource.yaml:/etc/grafana/provisioning/datasources/votary.yaml:ro
      - grafana:/var/lib/grafana
      - secrets:/secrets:ro
    depends_on: [prometheus]

volumes:
  models:
  files:
  secrets:
  postgres:
  prometheus:
  grafana:
