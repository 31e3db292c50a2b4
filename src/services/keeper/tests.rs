//! The lookup of retained messages, and what rests on a commit. tests/protocols has the keeper at work in a broker.

use std::collections::BTreeSet;

use super::database::Database;
use super::{Keeper, KeeperHandle, Surroundings};
use crate::amqp::{Properties, join_address};
use crate::auth::Seed;
use crate::catalog::Writer;
use crate::ids::{ChannelRef, ShardId};
use crate::message::{Body, Kept, Message};
use crate::protocol::mqtt::tests::{any_filter, any_topic, binding_key_of, key_of, matches};
use crate::shard::keeping::{Ask, Attach, Change, Told};

fn retain(database: &mut Database, vhost: &str, topic: &str, expiration: Option<&[u8]>) {
    let message = Message {
        address: &join_address(b"amq.topic", &key_of(topic)),
        properties: &Properties { expiration, ..Properties::default() }.to_vec(),
        notes: &[],
        body: Body::Whole(topic.as_bytes()),
        persistent: false,
        published_ms: 0,
    };
    database.retain(vhost, &Kept::new(&message));
}

/// The topics found at this time, sorted, and how many pages that took.
fn look_up(database: &Database, filter: &str, now_ms: u64) -> (Vec<String>, usize) {
    let (mut topics, mut pages, mut next) = (Vec::new(), 0, Some(Vec::new()));
    while let Some(from) = next {
        let found;
        (found, next) =
            database.look_up("/", &binding_key_of(filter), database.version, from, now_ms).unwrap();
        topics
            .extend(found.iter().map(|it| String::from_utf8(it.message().body.to_vec()).unwrap()));
        pages += 1;
    }
    topics.sort();
    (topics, pages)
}

fn database() -> (Database, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Database::open(&folder.path().join("mqtt.db")).unwrap(), folder)
}

#[test]
fn a_lookup_finds_just_what_its_filter_matches_in_its_vhost() {
    let ((mut database, _folder), mut rng) = (database(), fastrand::Rng::with_seed(1));
    let topics = BTreeSet::from_iter((0..300).map(|_| any_topic(&mut rng)));
    for topic in &topics {
        retain(&mut database, "/", topic, None);
        retain(&mut database, "other", &any_topic(&mut rng), None);
    }
    for _ in 0..300 {
        let filter = any_filter(&mut rng);
        let expected = Vec::from_iter(topics.iter().filter(|it| matches(&filter, it)).cloned());
        assert_eq!(look_up(&database, &filter, 0).0, expected, "{filter}");
    }
}

#[test]
fn a_lookup_skips_what_its_filter_rules_out() {
    let (mut database, _folder) = database();
    for (site, sensor) in (0..3).flat_map(|site| (0..1500).map(move |sensor| (site, sensor))) {
        retain(&mut database, "/", &format!("{site}/{sensor}/t"), None);
    }
    assert_eq!(
        look_up(&database, "+/77/t", 0),
        (["0/77/t", "1/77/t", "2/77/t"].map(String::from).into(), 1)
    );
    let (all, pages) = look_up(&database, "1/#", 0);
    assert_eq!((all.len(), pages), (1500, 2));
}

#[test]
fn an_expired_message_is_not_found_and_then_removed() {
    let (mut database, _folder) = database();
    retain(&mut database, "/", "brief", Some(b"1000"));
    retain(&mut database, "/", "long", Some(b"9000"));
    assert_eq!(look_up(&database, "#", 999).0, ["brief", "long"]);
    assert_eq!(look_up(&database, "#", 1000).0, ["long"]);
    assert_eq!(database.expire_retained(1000), Some(9000));
    assert_eq!(look_up(&database, "#", 0).0, ["long"]);
}

#[test]
fn a_lookup_leaves_out_what_was_retained_after_its_version() {
    let (mut database, _folder) = database();
    ["a", "b"].into_iter().for_each(|topic| retain(&mut database, "/", topic, None));
    let version = database.version;
    ["b", "c"].into_iter().for_each(|topic| retain(&mut database, "/", topic, None));
    let (found, _) = database.look_up("/", "#", version, Vec::new(), 0).unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.message().body.to_vec())), [b"a"]);
}

#[test]
fn a_resumed_session_rests_on_the_commit_only_if_that_has_records_of_its_last_connection() {
    let surroundings = Surroundings {
        drop_queues: Box::new(|_| Ok(())),
        shard_count: 1,
        post: Box::new(|_, _| {}),
        stopping: Default::default(),
    };
    let (_writer, catalog) = Writer::<()>::new(1, Seed::default().stored());
    let mut keeper = Keeper::open(None, catalog, surroundings, KeeperHandle::new().0).unwrap();
    let connection = |serial| ChannelRef { shard: ShardId(0), session: 0, number: 1, serial };
    let attach = || {
        let (vhost, client_id, user) = ("/".into(), "p".into(), "guest".into());
        let (may_take_over, clean, expiry_secs, will) = (true, false, 60, None);
        let attach = Attach { vhost, client_id, user, may_take_over, clean, expiry_secs, will };
        Ask::Attach(attach.into())
    };
    keeper.serve(connection(0), attach());
    keeper.conclude();
    for (serial, has_changes) in [(1, true), (2, false)] {
        let (old, new) = (connection(serial - 1), connection(serial));
        keeper.serve(new, attach());
        if has_changes {
            let changes = vec![Change::Put { key: "i1".into(), value: "received".into() }];
            keeper.serve(old, Ask::Change { changes, sync: true });
        }
        keeper.serve(old, Ask::Detach { expiry_secs: 60, publishes_will: false, last_serial: 0 });
        let Some((to, Told::Attached(Some(records)), needs_disk)) = keeper.answers.last() else {
            panic!("the session was not resumed");
        };
        assert_eq!((to.serial, records.len(), *needs_disk), (serial, 1, has_changes));
        keeper.conclude();
    }
}
