//! Splitting one read into frames, and decoding and validating them.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use shardmq::amqp::{Ack, ContentHeader, Frame, FrameKind, Properties, Publish, TableBuf};

use crate::rig::{self, FRAME_MAX};

const MESSAGES: usize = 500;

pub fn run(criterion: &mut Criterion) {
    let headers = TableBuf::from_iter(
        ["region", "tenant", "trace", "schema", "origin"].map(|name| (name, "some-value".into())),
    );
    let rich = Properties {
        content_type: Some(b"application/json"),
        headers: Some(headers.as_table()),
        delivery_mode: Some(2),
        correlation_id: Some(b"0b8f6c1e-5d0a-4c53-9f0e-7a1d2b3c4d5e"),
        reply_to: Some(b"replies"),
        timestamp: Some(1_700_000_000),
        ..Properties::default()
    };
    let mut group = criterion.benchmark_group("parse");
    group.throughput(Throughput::Elements(MESSAGES as u64));
    for (name, properties) in [("publish", Properties::NONE), ("publish-rich", &rich.to_vec())] {
        let read = rig::publishes(MESSAGES, properties, &[0; 256]);
        group.bench_function(name, |bencher| bencher.iter(|| publishes(black_box(&read)).unwrap()));
    }
    let read = rig::acks(1..=MESSAGES as u64);
    group.bench_function("ack", |bencher| bencher.iter(|| acks(black_box(&read)).unwrap()));
}

#[inline(always)]
fn next_payload<'a>(read: &mut &'a [u8], kind: FrameKind) -> Option<&'a [u8]> {
    let (frame, rest) = Frame::split(read, kind, FRAME_MAX)?;
    *read = rest;
    Some(frame.payload)
}

fn publishes(mut read: &[u8]) -> Option<()> {
    while !read.is_empty() {
        let publish = Publish::decode(next_payload(&mut read, FrameKind::Method)?)?;
        let header = ContentHeader::try_decode(next_payload(&mut read, FrameKind::Header)?)?;
        let properties = Properties::try_parse(header.properties)?;
        let body = next_payload(&mut read, FrameKind::Body)?;
        black_box((publish.address, properties.headers, properties.is_persistent(), body));
    }
    Some(())
}

fn acks(mut read: &[u8]) -> Option<()> {
    while !read.is_empty() {
        black_box(Ack::decode(next_payload(&mut read, FrameKind::Method)?)?);
    }
    Some(())
}
