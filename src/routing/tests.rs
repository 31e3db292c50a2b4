use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;
use crate::amqp::{TableBuf, Value};

#[derive(Clone, Debug, Default)]
struct Owned {
    key: String,
    table: TableBuf,
}

impl Owned {
    fn key(key: &str) -> Self {
        Self { key: key.into(), ..Self::default() }
    }

    fn table(entries: &[(&str, Value<'_>)]) -> Self {
        Self { table: entries.iter().copied().collect(), ..Self::default() }
    }

    fn subject(&self) -> Subject<'_> {
        Subject { key: self.key.as_bytes(), table: self.table.as_table() }
    }
}

fn targets(matcher: &Matcher<u32>, message: &Owned, scratch: &mut Scratch) -> BTreeSet<u32> {
    let mut all = BTreeSet::new();
    matcher.matches(message.subject(), scratch, |found| {
        assert!(!found.is_empty());
        assert_eq!(BTreeSet::from_iter(found).len(), found.len(), "a slice repeats a target");
        all.extend(found);
    });
    all
}

fn matches(kind: MatcherKind, binding: Owned, message: Owned) -> bool {
    let mut matcher = Matcher::new(kind);
    matcher.add(binding.subject(), 1);
    !targets(&matcher, &message, &mut Scratch::default()).is_empty()
}

fn naive_topic(pattern: &[&str], key: &[&str]) -> bool {
    match pattern {
        [] => key.is_empty(),
        ["#", rest @ ..] => (0..=key.len()).any(|taken| naive_topic(rest, &key[taken..])),
        [word, rest @ ..] => {
            key.first().is_some_and(|first| *word == "*" || word == first)
                && naive_topic(rest, &key[1..])
        }
    }
}

fn naive_headers(arguments: Table<'_>, headers: Table<'_>) -> bool {
    let mode = arguments.get(b"x-match").and_then(|mode| mode.as_bytes()).unwrap_or(b"all");
    let mut results = arguments
        .iter()
        .filter(|(name, _)| {
            *name != b"x-match" && (mode.ends_with(b"-x") || !name.starts_with(b"x-"))
        })
        .map(|(name, wanted)| {
            let header = headers.iter().filter(|header| header.0 == name).last();
            header.is_some_and(|(_, value)| wanted == Value::Void || wanted.equivalent(&value))
        });
    if mode.starts_with(b"any") { results.any(|met| met) } else { results.all(|met| met) }
}

fn naive(kind: MatcherKind, binding: &Owned, message: &Owned) -> bool {
    fn words(key: &str) -> Vec<&str> {
        if key.is_empty() { Vec::new() } else { key.split('.').collect() }
    }
    match kind {
        MatcherKind::Direct => binding.key == message.key,
        MatcherKind::Fanout => true,
        MatcherKind::Topic => naive_topic(&words(&binding.key), &words(&message.key)),
        MatcherKind::Headers => naive_headers(binding.table.as_table(), message.table.as_table()),
    }
}

fn any_subject() -> impl Strategy<Value = Owned> {
    let word = select(&["a", "a", "b", "", "*", "#", "#", "a-word-too-long-to-be-inline"][..]);
    let name = select(&["a", "b", "c", "x-a"][..]);
    const VALUES: &[Value<'_>] = &[
        Value::Void,
        Value::U8(1),
        Value::I64(1),
        Value::F32(1.0),
        Value::F64(1.0),
        Value::Bool(true),
        Value::LongStr(b"1"),
        Value::LongStr(b""),
    ];
    let mode = proptest::option::of(select(&["all", "any", "all-with-x", "any-with-x"][..]));
    (vec(word, 0..6), vec((name, select(VALUES)), 0..5), mode).prop_map(
        |(words, mut entries, mode)| {
            entries.extend(mode.map(|mode| ("x-match", mode.into())));
            Owned { key: words.join("."), table: entries.into_iter().collect() }
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_matcher_agrees_with_a_naive_one_as_bindings_come_and_go(
        kind in select(MatcherKind::ALL),
        edits in vec((any_subject(), 0..24u32, proptest::option::weighted(0.3, any::<Index>())), 1..40),
        messages in vec(any_subject(), 6),
    ) {
        let (mut matcher, mut scratch) = (Matcher::new(kind), Scratch::default());
        let mut bound: Vec<(Owned, u32)> = Vec::new();
        let mut check = |matcher: &Matcher<u32>, bound: &[(Owned, u32)]| {
            for message in &messages {
                let expected = bound.iter().filter(|(binding, _)| naive(kind, binding, message));
                let expected: BTreeSet<u32> = expected.map(|binding| binding.1).collect();
                assert_eq!(targets(matcher, message, &mut scratch), expected, "{message:?}");
                let mut other = message.clone();
                if !matcher.uses_key() {
                    other.key.clone_from(&messages[0].key);
                }
                if !matcher.uses_headers() {
                    other.table.clone_from(&messages[0].table);
                }
                assert_eq!(targets(matcher, &other, &mut scratch), expected, "{other:?}");
            }
        };
        for (binding, target, removal) in edits {
            matcher.add(binding.subject(), target);
            bound.push((binding, target));
            if let Some(index) = removal {
                let (binding, target) = bound.swap_remove(index.index(bound.len()));
                matcher.remove(binding.subject(), target);
            }
            check(&matcher, &bound);
        }
        while !bound.is_empty() {
            let (binding, target) = bound.swap_remove(0);
            matcher.remove(binding.subject(), target);
            check(&matcher, &bound);
        }
        prop_assert!(!matcher.uses_key() && !matcher.uses_headers());
    }
}

#[test]
fn topic_edge_cases_match_as_in_rabbitmq() {
    for (pattern, key, expected) in [
        ("#", "", true),
        ("*", "", false),
        ("", "", true),
        ("", ".", false),
        ("a.#", "a", true),
        ("a.*", "a.", true),
        ("a.*.c", "a..c", true),
        ("a*", "ab", false),
        ("*.#.*", "a", false),
        ("a.b", "a.*", false),
    ] {
        let found = matches(MatcherKind::Topic, Owned::key(pattern), Owned::key(key));
        assert_eq!(found, expected, "{pattern:?} against {key:?}");
    }
}

#[test]
fn a_pattern_that_would_make_backtracking_explode_is_matched() {
    let (pattern, key) = (format!("{}b", "#.a.".repeat(62)), "a.".repeat(127));
    for (last, expected) in [("a", false), ("b", true)] {
        let message = Owned::key(&format!("{key}{last}"));
        assert_eq!(matches(MatcherKind::Topic, Owned::key(&pattern), message), expected);
    }
}

#[test]
fn matching_reports_its_work_which_is_at_most_a_visit_to_each_node_for_each_word() {
    let (mut matcher, mut scratch) = (Matcher::new(MatcherKind::Topic), Scratch::default());
    matcher.add(Owned::key(&"#.a.".repeat(50)).subject(), 1);
    targets(&matcher, &Owned::key(&"a.".repeat(100)), &mut scratch);
    assert!((2500..=102 * 101).contains(&scratch.steps), "{} steps", scratch.steps);
}

#[test]
fn a_topic_exchange_with_only_catch_all_bindings_ignores_the_key() {
    let mut matcher = Matcher::new(MatcherKind::Topic);
    matcher.add(Owned::key("#").subject(), 1);
    matcher.add(Owned::key("#.#").subject(), 2);
    assert!(!matcher.uses_key());
    matcher.add(Owned::key("").subject(), 3);
    assert!(matcher.uses_key());
}

#[test]
fn header_values_compare_as_in_rabbitmq() {
    for (wanted, header, expected) in [
        (Value::I8(-1), Value::I64(-1), true),
        (Value::I8(-1), Value::U8(255), false),
        (Value::I8(1), Value::F64(1.0), false),
        (Value::Bool(true), Value::I8(1), false),
        (Value::F64(0.0), Value::F64(-0.0), false),
        (Value::LongStr(b"x"), Value::Binary(b"x"), true),
        (Value::Void, Value::I8(1), true),
        (Value::Timestamp(1000), Value::Timestamp(1000), false),
        (Value::Timestamp(1000), Value::I32(1000), true),
        (Value::I32(1_000_000), Value::Timestamp(1000), true),
    ] {
        let (binding, message) = (Owned::table(&[("a", wanted)]), Owned::table(&[("a", header)]));
        let found = matches(MatcherKind::Headers, binding, message);
        assert_eq!(found, expected, "{wanted:?} against {header:?}");
    }
}

#[test]
fn a_binding_with_very_many_headers_needs_no_deep_stack() {
    let table = (0..20_000).map(|n| (n.to_string(), Value::I32(n))).collect();
    let binding = Owned { table, ..Owned::default() };
    let (mut matcher, mut scratch) = (Matcher::new(MatcherKind::Headers), Scratch::default());
    matcher.add(binding.subject(), 1);
    assert_eq!(targets(&matcher.clone(), &binding, &mut scratch), BTreeSet::from([1]));
    matcher.remove(binding.subject(), 1);
    assert!(targets(&matcher, &binding, &mut scratch).is_empty());
}

#[test]
fn survivors_still_match_after_the_tables_shrink() {
    for &kind in MatcherKind::ALL {
        let binding = |n: u32| Owned {
            key: format!("k.{n}"),
            ..Owned::table(&[("shared", Value::Void), ("own", Value::U32(n))])
        };
        let (mut matcher, mut scratch) = (Matcher::new(kind), Scratch::default());
        (0..2000).for_each(|n| matcher.add(binding(n).subject(), n));
        (0..2000).filter(|n| n % 100 != 0).for_each(|n| matcher.remove(binding(n).subject(), n));
        for n in 0..2000 {
            assert_eq!(targets(&matcher, &binding(n), &mut scratch).contains(&n), n % 100 == 0);
        }
    }
}

#[test]
fn a_reused_set_forgets_both_large_and_small_contents() {
    let mut seen = Seen::default();
    for size in [10_000, 20, 3, 40, 10_000] {
        seen.clear();
        let items = Vec::from_iter(0..size);
        seen.insert_distinct(&items[..size / 2]);
        seen.insert_distinct(&items);
        assert_eq!(seen.as_slice(), items);
    }
}
