use bytes::Bytes;

use super::*;
use crate::amqp::{ArrayBuf, Properties, Table, TableBuf, Value};

fn message<'a>(properties: &'a [u8], notes: &'a [u8], body: Body<'a>) -> Message<'a> {
    Message { address: b"\0\x01k", properties, notes, body, persistent: false, published_ms: 1 }
}

#[test]
fn notes_are_weighed_and_survive_selection_and_copying() {
    let pieces = [Bytes::from("in "), Bytes::from("pieces")];
    let bodies = [Body::Whole(b"one"), Body::Whole(b""), Body::Pieces { pieces: &pieces, len: 9 }];
    let notes: [&[u8]; 3] = [b"first", b"", b"third notes"];
    let mut builder = BatchBuilder::default();
    for (notes, body) in notes.into_iter().zip(bodies) {
        builder.push_assembled(message(Properties::NONE, notes, body));
    }
    let batch = builder.finish();
    assert_eq!(batch.weight(0..1), OVERHEAD_BYTES + 3 + 2 + 5 + 3);
    for message in batch.select([2, 1, 0].into_iter(), 3).messages(0..3) {
        builder.push_copy(message);
    }
    let copy = builder.finish();
    assert!(copy.messages(0..3).map(|message| message.notes).eq(notes.into_iter().rev()));
    assert_eq!(copy.message(0).body.to_vec(), b"in pieces");
}

#[test]
fn a_selection_knows_whether_its_own_messages_expire_and_are_persistent() {
    let expiring = Properties { expiration: Some(b"5"), ..Properties::default() }.to_vec();
    let mut builder = BatchBuilder::default();
    for properties in [Properties::NONE, &expiring] {
        builder.push_copy(message(properties, &[], Body::Whole(b"body")));
    }
    builder.restamp(9);
    let batch = builder.finish();
    let (first, second) = (batch.select_persistent(0..1), batch.select_persistent(1..2));
    assert_eq!([&batch, &first, &second].map(Batch::may_expire), [true, false, true]);
    assert_eq!([&batch, &second].map(Batch::persistent_count), [0, 1]);
    assert_eq!((second.message(0).persistent, second.message(0).published_ms), (true, 9));
}

#[test]
fn notes_overrule_the_cc_header() {
    let cc: ArrayBuf = ["a".into(), Value::I32(1), "b".into()].into_iter().collect();
    let bcc: ArrayBuf = ["c".into()].into_iter().collect();
    let headers = TableBuf::new().with("CC", Value::Array(cc.as_array()));
    let plain = message(Properties::NONE, &[], Body::Whole(b""));
    assert!(Notes::of(&plain, headers.as_table()).keys().eq([b"a", b"b"]));
    assert_eq!(Notes::of(&plain, Table::EMPTY), Notes::default());

    let full = Notes { cc: cc.as_array(), bcc: bcc.as_array(), died: true };
    assert!(full.keys().eq([b"a", b"b", b"c"]));
    for notes in [full, Notes::default()] {
        let mut bytes = Vec::new();
        notes.encode(&mut bytes);
        assert_eq!(Notes::of(&Message { notes: &bytes, ..plain }, headers.as_table()), notes);
    }
}
