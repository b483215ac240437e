# Trilane behind Caddy. In this folder: docker compose up -d --build
#
# TRILANE_DOMAIN  The name to serve. A public one gets a public certificate. The default,
#                 localhost, gets one from Caddy's own CA.
# TRILANE_PREFIX  A path to serve under, such as /trilane, with no slash at its end.
# TRILANE_TOKEN   Without it, the relay makes one: docker compose exec relay cat /data/token

x-service: &service
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # The relay takes up to 8 seconds to close its connections, and then closes its database.
  stop_grace_period: 15s
  ulimits:
    nofile: {soft: 65536, hard: 65536}

services:
  relay:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
    environment:
      TRILANE_TOKEN:  # Passed on only if it is set, since to a client an empty one means none.
      TRILANE_TRUSTED_PROXIES: &proxy-address 172.29.74.2
    volumes:
      - trilane-data:/data
    networks: [trilane]

  caddy:
    <<: *service
    image: caddy:2.11
    cap_add: [NET_BIND_SERVICE]
    depends_on: [relay]
    environment:
      TRILANE_DOMAIN: ${TRILANE_DOMAIN:-localhost}
      TRILANE_PREFIX: ${TRILANE_PREFIX:-}
      TRILANE_UPSTREAM: relay:7410
    ports: ["80:80", "443:443", "443:443/udp"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - trilane-caddy-data:/data
      - trilane-caddy-config:/config
    networks:
      trilane:
        ipv4_address: *proxy-address

networks:
  trilane:
    ipam:
      config:
        - subnet: 172.29.74.0/24
          gateway: 172.29.74.1
          # Other containers get addresses from this half alone, and so never the trusted one.
          ip_range: 172.29.74.128/25

volumes:
  trilane-data:
  trilane-caddy-data:
  trilane-caddy-config:
