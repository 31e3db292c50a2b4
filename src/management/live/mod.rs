//! The routes that show what the broker is doing. Their figures are asked of the shards for each
//! request, so none is stale.

pub mod asking;
mod channels;
mod connections;
mod consumers;
pub mod declared;
mod exchanges;
mod nodes;
mod overview;
mod queues;
mod shards;
mod stats;

pub use overview::{put_vhost_figures, read_vhosts};

use super::Routes;

pub fn routes() -> Routes {
    let files = [
        channels::routes(),
        connections::routes(),
        consumers::routes(),
        exchanges::routes(),
        nodes::routes(),
        overview::routes(),
        queues::routes(),
        shards::routes(),
    ];
    files.into_iter().fold(Routes::default(), Routes::merge)
}
