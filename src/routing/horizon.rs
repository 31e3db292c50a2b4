//! How far a federated message may go.

use super::refusal;
use crate::amqp::{Array, Fault, Table, TableBuf, Value};

/// The header that lists the brokers a message has come through, the latest first.
pub const RECEIVED_FROM: &str = "x-received-from";

const MAX_HOPS: &str = "x-max-hops";
const NAME: &str = "x-downstream-name";
const VHOST: &str = "x-downstream-vhost";

/// What one downstream takes: nothing that has come too far, or has been there before.
#[derive(Clone, Debug)]
pub struct Horizon {
    pub max_hops: i64,
    pub cluster_name: Vec<u8>,
    pub vhost: Vec<u8>,
}

impl Horizon {
    /// From the arguments of an `x-federation-upstream` exchange.
    pub fn parse(arguments: Table<'_>) -> Result<Self, Fault> {
        let get = |name: &str| arguments.get(name.as_bytes());
        let hops = get(MAX_HOPS).ok_or_else(|| refusal(format!("Argument {MAX_HOPS} missing")))?;
        let max_hops = (hops.as_i64())
            .ok_or_else(|| refusal(format!("Argument {MAX_HOPS} must be of type long")))?;
        let text = |name| get(name).and_then(|it| it.as_bytes()).unwrap_or_default().to_vec();
        Ok(Self { max_hops, cluster_name: text(NAME), vhost: text(VHOST) })
    }

    pub fn arguments(&self) -> TableBuf {
        TableBuf::new()
            .with(MAX_HOPS, Value::I64(self.max_hops))
            .with(NAME, Value::LongStr(&self.cluster_name))
            .with(VHOST, Value::LongStr(&self.vhost))
    }

    pub fn admits(&self, headers: Table<'_>) -> bool {
        let trail = headers.get(RECEIVED_FROM.as_bytes()).and_then(|it| it.as_array());
        trail.is_none_or(|trail| {
            (trail.iter().count() as i64) < self.max_hops
                && !has_visited(trail, &self.cluster_name, &self.vhost)
        })
    }
}

/// Whether the trail of a message or of a binding names that place.
pub fn has_visited(trail: Array<'_>, cluster_name: &[u8], vhost: &[u8]) -> bool {
    trail.iter().filter_map(|stop| stop.as_table()).any(|stop| {
        stop.get(b"cluster-name") == Some(Value::LongStr(cluster_name))
            && stop.get(b"vhost") == Some(Value::LongStr(vhost))
    })
}
