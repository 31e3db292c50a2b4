#!/usr/bin/env bash
# Sourced by the benchmarks: a fresh shardmq with one shard on one core, which ends with the script.
#
# BROKER_CORE  the core for shardmq (default 0). Pin any peers to the same one.
# DATA_PARENT  where its temporary data folder goes (default target). Use the peers' file system.
# PROGRAMS     the folder with shardmq and shardmq-loadgen (default target/release)

target=$(dirname "${BASH_SOURCE[0]}")/../target
programs=${PROGRAMS:-$target/release}
if [[ ! -x $programs/shardmq || ! -x $programs/shardmq-loadgen ]]; then
    echo "error: $programs lacks shardmq or shardmq-loadgen; run cargo build --release" >&2
    exit 2
fi

folder=$(mktemp -d "${DATA_PARENT:-$target}/bench.XXXXXX")
trap 'stop_broker; rm -rf "$folder"' EXIT

# Listens on a free port for every protocol. $folder/cert.pem vouches for those with TLS.
start_broker() {
    local port flags=()
    for port in amqp amqps mqtt mqtts stomp stomps ws wss http https; do flags+=("--$port" 127.0.0.1:0); done
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE \
        -keyout "$folder/key.pem" -out "$folder/cert.pem" 2>/dev/null
    : >"$folder/log"
    # In a session of its own, so that it outlasts a Ctrl-C while the last run cleans up.
    setsid taskset -c "${BROKER_CORE:-0}" "$programs/shardmq" serve --shards 1 --data-dir "$folder/data" \
        --tls-cert "$folder/cert.pem" --tls-key "$folder/key.pem" "${flags[@]}" >>"$folder/log" 2>&1 &
    broker=$!
    until grep -q ' ready ' "$folder/log"; do
        if ! kill -0 "$broker" 2>/dev/null; then
            cat "$folder/log" >&2
            exit 2
        fi
        sleep 0.05
    done
}

stop_broker() {
    if kill "${broker:-}" 2>/dev/null; then wait "$broker" || true; fi
    broker=
    rm -rf "$folder/data"
}

# url SCHEME, such as amqps or mqtt+ws
url() {
    echo "$1://$(sed -n "s/.*listening protocol=\"${1#*+}\" address=//p" "$folder/log")"
}
