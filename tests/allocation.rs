//! Delivery allocates nothing for a message or a subscriber, and does not copy large bodies.

#[path = "../benches/micro/rig.rs"]
mod rig;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::BTreeMap;

use bytes::Bytes;
use rig::{FRAME_MAX, Rig};
use shardmq::amqp::{Frame, FrameKind, Properties, body_frame_capacity};
use shardmq::protocol::Protocol;

thread_local! {
    /// For each thread, because tests run side by side.
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to `System` unchanged, and counting neither allocates nor unwinds.
// The provided `realloc` and `alloc_zeroed` call `alloc`, so they are counted too.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Enough for every reused buffer to reach its size.
const WARM_UP_BATCHES: u64 = 8;
const COUNTED_BATCHES: u64 = 8;

/// The allocations of each batch in steady state, from its read to its last ack.
fn allocations(subscribers: usize, messages: usize, size: usize, no_ack: bool) -> Vec<usize> {
    allocations_in(Rig::new(subscribers, no_ack), subscribers, messages, size, no_ack)
}

fn allocations_in(
    mut rig: Rig,
    subscribers: usize,
    messages: usize,
    size: usize,
    no_ack: bool,
) -> Vec<usize> {
    let read = rig::publishes(messages, Properties::NONE, &vec![7; size]);
    let batch = |number: u64| {
        let acks = rig::acks(number * messages as u64 + 1..=(number + 1) * messages as u64);
        // The first clone of a `Bytes` allocates its count.
        let (read, acks) = (read.clone(), acks.clone());
        let (least, mut written) = (read.len() * subscribers, 0);
        let before = ALLOCATIONS.get();
        rig.publish(read, |_, output| written += output.len());
        if !no_ack {
            rig.acknowledge(&acks);
        }
        let allocations = ALLOCATIONS.get() - before;
        assert!(written > least, "not every message was delivered");
        allocations
    };
    let mut counts = Vec::from_iter((0..WARM_UP_BATCHES + COUNTED_BATCHES).map(batch));
    counts.split_off(WARM_UP_BATCHES as usize)
}

fn check_subscribers_cost_no_allocation(no_ack: bool) {
    for size in [64, 2048] {
        let [one, more @ ..] = [1, 10, 200].map(|count| allocations(count, 20, size, no_ack));
        assert!(one[0] > 0, "the allocator is not counting");
        assert_eq!(more, [one.clone(), one], "{size} bytes to 10 and 200 subscribers, against 1");
    }
}

fn check_messages_cost_no_allocation(no_ack: bool) {
    for (size, most) in [(64, 1000), (2048, 100)] {
        let [one, more @ ..] = [1, 10, most].map(|count| allocations(10, count, size, no_ack));
        assert_eq!(more, [one.clone(), one], "10 and {most} messages of {size} bytes, against 1");
    }
}

#[test]
fn auto_ack_subscribers_add_no_allocation_to_a_batch() {
    check_subscribers_cost_no_allocation(true);
}

#[test]
fn acknowledging_subscribers_add_no_allocation_to_a_batch() {
    check_subscribers_cost_no_allocation(false);
}

#[test]
fn stomp_subscribers_add_no_allocation_to_a_batch() {
    const GREETING: &[u8] = b"CONNECT\naccept-version:1.2\n\n\0\
        SUBSCRIBE\nid:1\ndestination:/exchange/amq.fanout\n\n\0";
    let [one, many] = [1, 200].map(|count| {
        let mut rig = Rig::new(0, true);
        (0..count).for_each(|_| rig.join(Protocol::Stomp, GREETING.into()));
        // The table of rendered pages grows in a batch that depends on its hashes.
        allocations_in(rig, count, 20, 64, true).into_iter().min()
    });
    assert_eq!(many, one);
}

#[test]
fn auto_acked_messages_add_no_allocation_to_a_batch() {
    check_messages_cost_no_allocation(true);
}

#[test]
fn acknowledged_messages_add_no_allocation_to_a_batch() {
    check_messages_cost_no_allocation(false);
}

/// Publishes in reads of `read_bytes`, and checks that each subscriber is sent the bodies.
/// Returns how many bytes of each subscriber's writes lay outside the reads and were body.
fn copied_body_bytes(size: usize, messages: usize, read_bytes: usize, no_ack: bool) -> Vec<usize> {
    let mut body = vec![0; size];
    fastrand::Rng::with_seed(1).fill(&mut body);
    let frames = rig::publishes(messages, Properties::NONE, &body);
    let reads = Vec::from_iter(frames.chunks(read_bytes).map(Bytes::copy_from_slice));
    let lies_in_a_read = |slice: &[u8]| {
        let inner = slice.as_ptr_range();
        let mut outers = reads.iter().map(|read| read.as_ptr_range());
        outers.any(|outer| outer.start <= inner.start && inner.end <= outer.end)
    };

    let mut rig = Rig::new(3, no_ack);
    let mut sockets = BTreeMap::<u32, (Vec<u8>, usize)>::new();
    for read in &reads {
        rig.publish(read.clone(), |slot, output| {
            let (stream, shared) = sockets.entry(slot).or_default();
            for slice in output.slices() {
                stream.extend_from_slice(slice);
                *shared += if lies_in_a_read(slice) { slice.len() } else { 0 };
            }
        });
    }
    let copied = sockets.into_values().map(|(stream, shared)| {
        assert!(bodies(&stream) == body.repeat(messages), "the bodies differ");
        size * messages - shared
    });
    copied.collect()
}

fn bodies(mut stream: &[u8]) -> Vec<u8> {
    let mut bodies = Vec::new();
    while let Some(frame) = Frame::parse(stream, FRAME_MAX).unwrap() {
        if frame.kind == FrameKind::Body {
            bodies.extend_from_slice(frame.payload);
        }
        stream = &stream[frame.wire_len()..];
    }
    bodies
}

#[test]
fn a_body_that_came_in_one_read_is_written_from_it() {
    for no_ack in [true, false] {
        for (size, messages) in [(1 << 10, 1), (1 << 10, 100), (64 << 10, 3)] {
            let copied = copied_body_bytes(size, messages, 256 << 10, no_ack);
            assert_eq!(copied, [0; 3], "{messages} of {size} bytes");
        }
    }
}

#[test]
fn a_body_that_came_in_several_frames_and_reads_is_written_from_them() {
    // A last frame of a few bytes is cheaper to copy, and 1 MiB is eight full frames and 64 bytes.
    let full_frames = 8 * body_frame_capacity(FRAME_MAX);
    // No read ends within 4 KiB of the start or the end of a full frame.
    for (size, read_bytes, expected) in [
        (64 << 10, 24 << 10, 0),
        (full_frames, 200 << 10, 0),
        (1 << 20, 200 << 10, 64),
        (1 << 20, 2 << 20, 64),
    ] {
        for no_ack in [true, false] {
            let copied = copied_body_bytes(size, 1, read_bytes, no_ack);
            assert_eq!(copied, [expected; 3], "{size} bytes in reads of {read_bytes}");
        }
    }
}

#[test]
fn a_read_that_ends_near_the_end_of_a_body_costs_a_copy_of_the_rest_only() {
    let size = 64 << 10;
    let frames = rig::publishes(1, Properties::NONE, &vec![0; size]);
    // The last read has 100 bytes of the body, and the frame's end marker.
    assert_eq!(copied_body_bytes(size, 1, frames.len() - 101, true), [100; 3]);
}
