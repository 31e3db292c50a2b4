//! Starting MQTT's keeper.

use super::ServerError;
use crate::catalog::Reader;
use crate::config::Config;
use crate::runtime::{Fleet, Mail};
use crate::services::{Keeper, KeeperInbox, RunningKeeper, Surroundings};
use crate::shard::Common;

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
    let inboxes = fleet.inboxes.clone();
    let surroundings = Surroundings {
        catalog: fleet.catalog.clone(),
        shard_count: common.shard_count,
        post: Box::new(move |to, errand| inboxes[to.index()].push_patiently(Mail::Errand(errand))),
        stopping: common.stopping.clone(),
    };
    Ok(Some(Keeper::open(&path, reader, surroundings, fleet.keeper.clone())?.run(inbox)?))
}
