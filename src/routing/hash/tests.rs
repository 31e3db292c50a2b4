use super::*;
use crate::amqp::TableBuf;

fn set(exchange: &mut ConsistentHash<usize>, target: usize, weight: u64, bound: bool) {
    let change = if bound { ConsistentHash::add } else { ConsistentHash::remove };
    change(exchange, weight.to_string().as_bytes(), &["q", &target.to_string()], target);
}

fn weighted(weights: &[u64]) -> ConsistentHash<usize> {
    let mut exchange = ConsistentHash::new(HashOn::Key);
    weights
        .iter()
        .enumerate()
        .for_each(|(target, &weight)| set(&mut exchange, target, weight, true));
    exchange
}

/// Where each of the first `keys` keys goes, and the steps that it took.
fn choices(exchange: &ConsistentHash<usize>, keys: usize) -> (Vec<usize>, usize) {
    let mut scratch = Scratch::default();
    let choose =
        |key: usize| exchange.choose(key.to_string().as_bytes(), Content::EMPTY, &mut scratch);
    ((0..keys).map(choose).map(Option::unwrap).collect(), scratch.steps)
}

#[test]
fn shares_follow_the_weights_as_closely_as_chance_allows() {
    let many = Vec::from_iter((0..3000).map(|n| 1 + n % 2));
    let huge = [1 << 61, 1 << 62, i64::MAX as u64];
    for weights in [&[1, 1][..], &[1; 16], &[1, 2, 3, 10, 40], &huge, &many] {
        const KEYS: usize = 60_000;
        let mut counts = vec![0.0; weights.len()];
        choices(&weighted(weights), KEYS).0.into_iter().for_each(|target| counts[target] += 1.0);
        let total: f64 = weights.iter().map(|&weight| weight as f64).sum();
        let deviation = |(&weight, count): (&u64, f64)| {
            let expected = KEYS as f64 * weight as f64 / total;
            (count - expected).powi(2) / expected
        };
        let chi_squared: f64 = weights.iter().zip(counts).map(deviation).sum();
        let freedom = weights.len() as f64;
        assert!(
            chi_squared < freedom + 4.0 * (2.0 * freedom).sqrt(),
            "{chi_squared} for {freedom}"
        );
    }
}

#[test]
fn only_the_keys_of_a_destination_that_comes_or_goes_move() {
    for size in [3, 383, 1000] {
        let mut exchange = weighted(&vec![4; size]);
        let before = choices(&exchange, 3000).0;
        set(&mut exchange, size, 4, true);
        let grown = choices(&exchange, 3000).0;
        assert!(grown.contains(&size));
        assert!(before.iter().zip(&grown).all(|(old, new)| old == new || *new == size));
        set(&mut exchange, before[0], 4, false);
        let shrunk = choices(&exchange, 3000).0;
        assert!(grown.iter().zip(&shrunk).all(|(old, new)| (old != new) == (*old == before[0])));
    }
}

#[test]
fn searching_agrees_with_trying_everyone_whatever_the_history() {
    let mut rng = fastrand::Rng::with_seed(1);
    for heaviest in [1, 4, 1000, 1 << 40] {
        let weights = Vec::from_iter((0..2000).map(|_| rng.u64(1..=heaviest)));
        let mut bindings = Vec::from_iter(weights.iter().copied().enumerate());
        let passing = Vec::from_iter((0..1000).map(|_| (rng.usize(..3000), rng.u64(1..=heaviest))));
        bindings.extend(&passing);
        rng.shuffle(&mut bindings);
        let (mut exchange, fresh) = (weighted(&[]), weighted(&weights));
        bindings.into_iter().for_each(|(target, weight)| set(&mut exchange, target, weight, true));
        passing.into_iter().for_each(|(target, weight)| set(&mut exchange, target, weight, false));
        for hash in 0..300 {
            assert_eq!(exchange.lottery.draw(hash, &mut 0), fresh.lottery.draw_naively(hash));
        }
    }
}

#[test]
fn a_choice_among_thousands_takes_few_steps_however_large_the_weights() {
    let mut skewed = vec![1; 4000];
    skewed[0] = 1 << 50;
    for weights in [vec![1; 4000], vec![1_000_000_000; 4000], skewed] {
        let steps = choices(&weighted(&weights), 1000).1;
        assert!(steps < 30 * 1000, "{steps} steps");
    }
}

#[test]
fn a_destination_that_is_bound_twice_has_the_greater_weight() {
    let mut exchange = weighted(&[2, 5]);
    set(&mut exchange, 0, 9, true);
    assert_eq!(choices(&exchange, 200).0, choices(&weighted(&[9, 5]), 200).0);
    set(&mut exchange, 0, 9, false);
    assert_eq!(choices(&exchange, 200).0, choices(&weighted(&[2, 5]), 200).0);
}

#[test]
fn the_mapping_stays_the_same_from_release_to_release() {
    assert_eq!(
        choices(&weighted(&[1, 2, 3, 4]), 16).0,
        [1, 2, 2, 3, 3, 3, 3, 0, 3, 1, 2, 2, 3, 2, 3, 3]
    );
}

#[test]
fn a_header_hashes_alike_in_every_width() {
    let hash = |value| {
        let headers = TableBuf::new().with("h", value);
        let content = Content { headers: headers.as_table(), ..Content::EMPTY };
        HashOn::Header(b"h"[..].into()).hash(b"", content)
    };
    assert_eq!(hash(Value::I8(-7)), hash(Value::I64(-7)));
    assert_eq!(hash(Value::F32(0.5)), hash(Value::F64(0.5)));
    assert_eq!(hash("a".into()), hash(Value::Binary(b"a")));
    assert_ne!(hash(Value::I8(7)), hash(Value::I8(8)));
}
