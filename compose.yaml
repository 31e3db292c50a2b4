# BROKER_PASSWORD=... docker compose up --detach --wait
name: shardmq

services:
  shardmq:
    build: .
    image: shardmq
    pull_policy: build
    restart: unless-stopped
    environment:
      # To the broker the host is not loopback, so guest would be refused. These count only for a new volume.
      SHARDMQ_DEFAULT_USER: ${BROKER_USER:-admin}
      SHARDMQ_DEFAULT_PASS: ${BROKER_PASSWORD:?choose a password for the administrator}
    ports:
      # Take 127.0.0.1 away to serve other machines.
      - 127.0.0.1:5672:5672
      - 127.0.0.1:15672:15672
    volumes:
      - data:/var/lib/shardmq
    read_only: true
    cap_drop: [ALL]
    security_opt:
      - seccomp=./tuning/seccomp.json
      - no-new-privileges=true
    ulimits:
      memlock: -1
      nofile: 524288
    # Stopping closes every connection and syncs the disk.
    stop_grace_period: 60s

volumes:
  data:
