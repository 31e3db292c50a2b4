# Docker's default seccomp profile refuses io_uring. Run this image with tuning/seccomp.json, as compose.yaml does.

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends jq
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release \
    && install -Ds -t /out/bin target/release/shardmq target/release/shardmq-loadgen \
    && install -Dm644 -t /out/share/doc/shardmq LICENSE \
    && packaging/third-party-notices >/out/share/doc/shardmq/third-party-notices

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 5672 shardmq \
    && useradd --uid 5672 --gid 5672 --home-dir /var/lib/shardmq --shell /usr/sbin/nologin shardmq \
    && install -d -o shardmq -g shardmq -m 700 /var/lib/shardmq
COPY --from=build /out /usr/local

USER 5672:5672
VOLUME /var/lib/shardmq
ENV SHARDMQ_DATA_DIR=/var/lib/shardmq SHARDMQ_AMQP=0.0.0.0:5672 SHARDMQ_HTTP=0.0.0.0:15672
EXPOSE 5672 15672
HEALTHCHECK --interval=10s --start-period=5m \
    CMD ["curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:15672/api/health/checks/is-in-service"]
ENTRYPOINT ["shardmq"]
CMD ["serve"]
