//! A real data folder with damage that the checksums miss. The broker must refuse it with an error,
//! or start and serve what it has found.

use std::time::Duration;

use super::choices::Choices;
use super::furniture::{Arguments, QUORUM, STREAM, furnish};
use super::stage::{AMPLE_MEMORY_BYTES, SHARDS, Stage};
use crate::amqp::client::requests;
use crate::amqp::{ArrayBuf, Method, Properties, Table, TableBuf, Value, write_content};
use crate::ids::ShardId;
use crate::simulation::catalog::Database;
use crate::store::fake::FakeDisk;
use crate::store::{BLIND_CHECKSUMS, FileName, FileSystem, RecoveryError, examine, recover};

const QUEUES: [(&str, Arguments); 5] = [
    ("plain", &[]),
    ("ranked", &[("x-max-priority", Value::I64(3))]),
    ("quorum", &[QUORUM]),
    ("stream", &[STREAM]),
    ("mortal", &[("x-dead-letter-exchange", Value::LongStr(b""))]),
];

struct Image {
    database: Database,
    disk: FakeDisk,
    /// The bytes that are not zero. Most of the rest is padding.
    spots: Vec<(FileName, usize)>,
    /// Those near the start of a block, where headers and records are.
    early_spots: Vec<(FileName, usize)>,
}

thread_local! {
    static IMAGES: Vec<Image> = images();
}

pub fn play(choices: &mut Choices) {
    BLIND_CHECKSUMS.set(true);
    let (salvage, consumes) = (choices.flag(), !choices.one_in(4));
    let (database, disk) = IMAGES.with(|images| {
        let image = &images[choices.below(images.len())];
        let disk = image.disk.copy(0);
        for _ in 0..choices.pick(&[1, 2, 3, 8]) {
            let spots = if choices.one_in(3) { &image.spots } else { &image.early_spots };
            let (file, at) = choices.pick(spots);
            if disk.list().unwrap().iter().any(|(name, _)| *name == file) {
                damage(choices, &disk, file, at);
            }
        }
        (image.database.clone(), disk)
    });
    let owner = |id| database.has_queue(id).then_some(ShardId(0));
    if salvage {
        recover(&disk, SHARDS, owner, true, |_, _| {}).expect("a salvage goes past any damage");
    } else if let Err(error) = examine(&disk, SHARDS, owner, false, |_, _| {}) {
        return assert!(matches!(error, RecoveryError::Damaged(_)), "{error}");
    }
    let mut stage = Stage::new(0, AMPLE_MEMORY_BYTES, database, disk);
    let client = stage.visit();
    publish(&mut stage, client, 0);
    if consumes {
        QUEUES.iter().for_each(|(queue, ..)| consume(&mut stage, queue));
    }
    stage.wait(Duration::from_secs(100_000));
    stage.finish();
}

fn damage(choices: &mut Choices, disk: &FakeDisk, file: FileName, at: usize) {
    let (kind, at) = (choices.below(16), at + choices.pick(&[0, 0, 0, 0, 1, 2, 3, 7]));
    let new = match kind {
        0..6 => vec![choices.byte()],
        6..8 => choices.bytes().into(),
        8 => choices.number().to_le_bytes().into(),
        9 => (choices.number() as u32).to_le_bytes().into(),
        10 => (choices.number() as u32).wrapping_mul(4096).to_le_bytes().into(),
        11 | 12 => varint(choices.number()),
        13 => disk.read(file, choices.below(1 << 16) as u64, choices.below(256)).unwrap(),
        14 => return disk.damage(file, |bytes| bytes.truncate(at)),
        _ => return disk.remove(file).unwrap(),
    };
    disk.damage(file, |bytes| {
        bytes.iter_mut().skip(at).zip(new).for_each(|(old, new)| *old = new);
    });
}

fn varint(value: u64) -> Vec<u8> {
    let shifts = (0..64).step_by(7).filter(|&shift| shift == 0 || value >> shift > 0);
    shifts
        .map(|shift| (value >> shift) as u8 & 0x7F | u8::from(value >> shift > 0x7F) << 7)
        .collect()
}

/// After a crash; after a clean stop, in a second generation; and after a checkpoint.
fn images() -> Vec<Image> {
    let mut stage = Stage::new(0, AMPLE_MEMORY_BYTES, Database::new(), FakeDisk::new(0));
    furnish(&mut stage, &QUEUES);
    let client = stage.visit();
    (0..2).for_each(|round| work(&mut stage, client, round));
    let crashed = Image::of(&stage);

    stage.restart(false);
    let client = stage.visit();
    work(&mut stage, client, 2);
    stage.stop();
    let stopped = Image::of(&stage);

    stage.restart(false);
    let client = stage.visit();
    (3..12).for_each(|round| work(&mut stage, client, round));
    vec![crashed, stopped, Image::of(&stage)]
}

impl Image {
    fn of(stage: &Stage) -> Self {
        let (disk, mut spots) = (stage.cluster.disk.copy(0), Vec::new());
        for (file, len) in disk.list().unwrap() {
            let bytes = disk.read(file, 0, len as usize).unwrap();
            spots.extend((0..bytes.len()).filter(|&at| bytes[at] != 0).map(|at| (file, at)));
        }
        assert!((1000..1 << 16).contains(&spots.len()), "{} spots", spots.len());
        let early_spots = spots.iter().copied().filter(|(_, at)| at % 4096 < 160).collect();
        Self { database: stage.cluster.catalog.database.clone(), disk, spots, early_spots }
    }
}

/// Messages of each kind that is stored differently.
fn publish(stage: &mut Stage, client: usize, round: u8) {
    let keys = ArrayBuf::from_iter(["plain".into()]);
    let hidden = TableBuf::new().with("BCC", Value::Array(keys.as_array()));
    let delayed = TableBuf::new().with("x-delay", Value::I64(60_000));
    let plain = Properties { delivery_mode: Some(2), priority: Some(round % 3), ..<_>::default() };
    let mut bytes = Vec::new();
    for properties in [
        plain,
        Properties { delivery_mode: Some(1 + round % 2), ..plain },
        Properties { expiration: Some(b"90000"), ..plain },
        Properties { headers: Some(hidden.as_table()), ..plain },
        Properties { headers: Some(delayed.as_table()), ..plain },
    ] {
        let (exchange, routing_key, mandatory, immediate) = (b"x", b"plain", false, false);
        Method::BasicPublish { exchange, routing_key, mandatory, immediate }.encode(1, &mut bytes);
        write_content(&mut bytes, 1, &properties.to_vec(), b"m", 0);
    }
    stage.send(client, &bytes);
    stage.run();
}

/// Leaves records of removals and of deliveries.
fn work(stage: &mut Stage, client: usize, round: u8) {
    publish(stage, client, round);
    for queue in ["plain", "quorum", "mortal"].map(str::as_bytes) {
        stage.ask(client, Method::BasicGet { queue, no_ack: false });
        let requeue = queue == b"quorum";
        stage.ask(client, Method::BasicNack { delivery_tag: 0, multiple: true, requeue });
    }
    stage.wait(Duration::from_millis(100));
}

fn consume(stage: &mut Stage, queue: &str) {
    let client = stage.visit_deaf();
    stage.ask(client, requests::qos(1000));
    let from_start = TableBuf::new().with("x-stream-offset", "first".into());
    let arguments = if queue == "stream" { from_start.as_table() } else { Table::EMPTY };
    stage.ask(client, requests::consume(queue.as_bytes(), "", false, arguments));
    stage.ask(client, Method::BasicAck { delivery_tag: 0, multiple: true });
}
