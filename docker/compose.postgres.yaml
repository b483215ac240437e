# Two nodes on PostgreSQL, behind Caddy. In this folder:
# docker compose -f compose.postgres.yaml up -d --build
#
# TRILANE_TOKEN      The token of both nodes. `openssl rand -hex 24` makes one.
# POSTGRES_PASSWORD  Another such string.
# TRILANE_DOMAIN and TRILANE_PREFIX are as in compose.yaml.

x-service: &service
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The relay takes up to 8 seconds to close its connections, and then closes its database.
  stop_grace_period: 15s
  ulimits:
    nofile: {soft: 65536, hard: 65536}

x-node: &node
  <<: *service
  build:
    context: ..
    dockerfile: docker/Dockerfile
  depends_on:
    postgres: {condition: service_healthy}
  environment:
    TRILANE_STORE: postgresql://trilane@postgres/trilane
    PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env}
    TRILANE_TOKEN: ${TRILANE_TOKEN:?set it in .env}
    TRILANE_TRUSTED_PROXIES: &proxy-address 172.29.74.2
  networks: [trilane, database]

services:
  node-1: *node
  node-2: *node

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: trilane
      POSTGRES_PASSWORD: *password
    healthcheck:
      # While it sets itself up, it listens only on its socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=trilane]
      interval: 2s
      retries: 60
    volumes:
      - trilane-postgres:/var/lib/postgresql/data
    networks: [database]

  caddy:
    <<: *service
    image: caddy:2.11
    cap_add: [NET_BIND_SERVICE]
    depends_on: [node-1, node-2]
    environment:
      TRILANE_DOMAIN: ${TRILANE_DOMAIN:-localhost}
      TRILANE_PREFIX: ${TRILANE_PREFIX:-}
      TRILANE_UPSTREAM: node-1:7410 node-2:7410
    ports: ["80:80", "443:443", "443:443/udp"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - trilane-caddy-data:/data
      - trilane-caddy-config:/config
    networks:
      trilane:
        ipv4_address: *proxy-address

networks:
  database:
    internal: true
  trilane:
    ipam:
      config:
        - subnet: 172.29.74.0/24
          gateway: 172.29.74.1
          # Other containers get addresses from this half alone, and so never the trusted one.
          ip_range: 172.29.74.128/25

volumes:
  trilane-postgres:
  trilane-caddy-data:
  trilane-caddy-config:
