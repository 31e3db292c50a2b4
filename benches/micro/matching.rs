//! Each matcher from ten bindings to a million, without the route cache that stands before it.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use shardmq::amqp::TableBuf;
use shardmq::routing::{Matcher, MatcherKind, Scratch, Subject};

const BINDINGS: [u32; 4] = [10, 1_000, 100_000, 1_000_000];

/// Subjects are taken in turn from this many, spread over the bindings.
const SAMPLES: u32 = 4096;

#[derive(Default)]
struct OwnedSubject {
    key: String,
    table: TableBuf,
}

impl OwnedSubject {
    /// Topic bindings alternate between the load generator's two shapes.
    fn binding(kind: MatcherKind, number: u32) -> Self {
        match kind {
            MatcherKind::Topic if number.is_multiple_of(2) => {
                Self::key(format!("app.*.k{number}.#"))
            }
            MatcherKind::Topic => Self::key(format!("*.eu.k{number}.*.created.*")),
            _ => Self::message(kind, number),
        }
    }

    /// It matches the binding of that number alone, except in a fanout.
    fn message(kind: MatcherKind, number: u32) -> Self {
        match kind {
            MatcherKind::Fanout => Self::default(),
            MatcherKind::Headers => {
                let table = TableBuf::new().with("region", "eu".into());
                let table = table.with("tenant", format!("k{number}").as_str().into());
                Self { table, ..Self::default() }
            }
            _ => Self::key(format!("app.eu.k{number}.order.created.v1")),
        }
    }

    fn key(key: String) -> Self {
        Self { key, ..Self::default() }
    }

    fn view(&self) -> Subject<'_> {
        Subject { key: self.key.as_bytes(), table: self.table.as_table() }
    }
}

pub fn run(criterion: &mut Criterion) {
    for &kind in MatcherKind::ALL {
        BINDINGS.into_iter().for_each(|bindings| run_one(criterion, kind, bindings));
    }
}

fn run_one(criterion: &mut Criterion, kind: MatcherKind, bindings: u32) {
    let id = || BenchmarkId::new(kind.name(), bindings);
    // Built on first use, so that a benchmark that is filtered out costs nothing.
    let mut matcher = None;
    let build = || {
        let mut matcher = Matcher::new(kind);
        (0..bindings).for_each(|it| matcher.add(OwnedSubject::binding(kind, it).view(), it));
        matcher
    };

    let mut random = fastrand::Rng::with_seed(1);
    let messages = (0..SAMPLES).map(|_| OwnedSubject::message(kind, random.u32(..bindings)));
    let messages = Vec::from_iter(messages);
    let expected = if kind == MatcherKind::Fanout { bindings as usize } else { 1 };
    criterion.benchmark_group("route").bench_function(id(), |bencher| {
        let matcher = matcher.get_or_insert_with(build);
        let (mut messages, mut scratch) = (messages.iter().cycle(), Scratch::default());
        bencher.iter(|| {
            let (message, mut found) = (messages.next().unwrap().view(), 0);
            matcher.matches(message, &mut scratch, |targets| found += black_box(targets).len());
            assert_eq!(found, expected);
        });
    });

    let numbers = bindings..bindings + SAMPLES;
    let newcomers = Vec::from_iter(numbers.map(|it| (OwnedSubject::binding(kind, it), it)));
    criterion.benchmark_group("add-remove").bench_function(id(), |bencher| {
        let (matcher, mut newcomers) =
            (matcher.get_or_insert_with(build), newcomers.iter().cycle());
        bencher.iter(|| {
            let (binding, target) = newcomers.next().unwrap();
            matcher.add(binding.view(), *target);
            matcher.remove(binding.view(), *target);
        });
    });
}
