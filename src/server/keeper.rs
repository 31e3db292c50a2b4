//! Starting MQTT's keeper.

use super::ServerError;
use crate::catalog::Reader;
use crate::config::Config;
use crate::runtime::{Fleet, Mail};
use crate::services::{Keeper, KeeperInbox, RunningKeeper, Surroundings};
use crate::shard::{Asker, Common};

const KEEPER_FILE: &str = "mqtt.db";

/// Only if a port takes MQTT, or one has before: sessions and deleted vhosts still need seeing to.
pub(super) fn start(
    config: &Config,
    fleet: &Fleet,
    common: &Common,
    reader: Reader,
    inbox: KeeperInbox,
) -> Result<Option<RunningKeeper>, ServerError> {
    let path = fleet.folder.path().join(KEEPER_FILE);
    let ports = [config.mqtt, config.mqtts, config.ws, config.wss];
    if ports.iter().all(Option::is_none) && !path.exists() {
        return Ok(None);
    }
    let (inboxes, catalog) = (fleet.inboxes.clone(), fleet.catalog.clone());
    let drop_queues = move |queues| {
        let (to, reply) = tokio::sync::oneshot::channel();
        catalog.submit(Keeper::request_to_drop(queues, Asker::Outside(to)));
        // A shard that has stopped passes on no reply, but the catalog still does as it is asked.
        reply.blocking_recv().map_or(Ok(()), |reply| reply.map(drop).map_err(|it| it.fault.text))
    };
    let surroundings = Surroundings {
        drop_queues: Box::new(drop_queues),
        shard_count: common.shard_count,
        post: Box::new(move |to, errand| inboxes[to.index()].push_patiently(Mail::Errand(errand))),
        stopping: common.stopping.clone(),
    };
    Ok(Some(Keeper::open(Some(&path), reader, surroundings, fleet.keeper.clone())?.run(inbox)?))
}
