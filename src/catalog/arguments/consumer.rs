//! The arguments of a consume.

use super::queue::QueueType;
use super::{checks, invalid};
use crate::amqp::{Fault, Table};
use crate::catalog::{ConsumerSettings, QueueDef};

const STREAMS_ONLY: [&str; 3] = ["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"];

impl ConsumerSettings {
    pub fn parse(arguments: Table<'_>, queue: &QueueDef) -> Result<Self, Fault> {
        let priority = arguments.get(b"x-priority").map_or(Ok(0), checks::integer);
        let priority =
            priority.map_err(|problem| invalid("x-priority", &queue.describe(), &problem))?;
        for (name, _) in arguments.iter() {
            if let Some(name) = STREAMS_ONLY.iter().find(|only| only.as_bytes() == name) {
                return Err(
                    QueueType::of(queue.arguments.as_table()).refuses(name, &queue.describe())
                );
            }
        }
        Ok(Self { priority })
    }
}
