//! Each shard's load, which RabbitMQ has no route for.

use super::asking::ask_all;
use super::stats;
use crate::management::object::{Object, fields};
use crate::management::{Access, Call, Result, Routes};
use crate::metrics::{Kind, Latencies, Reading, Readings, SERIES_COUNT, SHARD_SERIES};

pub fn routes() -> Routes {
    Routes::default().get("/api/shards", Access::Monitoring, list)
}

/// One of the [`SHARD_SERIES`].
pub(super) fn series(readings: &Readings<SERIES_COUNT>, name: &str) -> Reading {
    let index = SHARD_SERIES.iter().position(|series| series.name == name);
    readings.0[index.expect("there is such a series")]
}

async fn list(call: Call) -> Result {
    let all = ask_all(&call.broker, |shard| (shard.read_series(), shard.latencies().snapshot()));
    let shards = Vec::from_iter(all.await.into_iter().enumerate());
    call.list()?.reply(shards, |(id, it), out| write(*id, &it.0, &it.1, out)).await
}

fn write(id: usize, readings: &Readings<SERIES_COUNT>, all: &Latencies, out: &mut Object<'_>) {
    let busy = series(readings, "busy_nanoseconds").rate / 1e9;
    fields!(out, {"id": id, "busy_fraction": (busy.min(1.0) * 1e4).round() / 1e4});
    for (series, reading) in SHARD_SERIES.iter().zip(readings.0) {
        match series.kind {
            // One shard may count out what another counted in.
            Kind::Gauge => out.put(series.name, reading.total.cast_signed()),
            Kind::Counter => stats::put(out, series.name, reading),
        }
    }
    out.nest("latency_seconds", |out| {
        for (name, _, latency) in all.named() {
            out.nest(name, |out| {
                fields!(out, {
                    "count": latency.count(),
                    "sum": latency.sum_secs(),
                    "p50": latency.quantile_secs(0.5),
                    "p99": latency.quantile_secs(0.99),
                    "p999": latency.quantile_secs(0.999),
                    "max": latency.quantile_secs(1.0),
                });
            });
        }
    });
}
