//! The thread that asks the directory, and its ties to the shards.

use std::io;
use std::sync::Arc;

use futures_lite::future::block_on;
use tokio::runtime;

use super::{Handle, side_runtime};
use crate::auth::{Credentials, DirectoryAnswer, DirectoryFailure};
use crate::metrics::LdapMetrics;
use crate::protocol::Hub;
use crate::services::Directory;

pub const DIRECTORY_THREAD: &str = "ldap";

/// Reaches the directory from any thread.
#[derive(Clone)]
pub struct DirectoryHandle {
    directory: Arc<Directory>,
    runtime: runtime::Handle,
}

impl DirectoryHandle {
    /// The thread lasts as long as the process.
    pub(super) fn start(directory: Directory) -> io::Result<Self> {
        let runtime = side_runtime("ldap-worker")?;
        let handle = Self { directory: directory.into(), runtime: runtime.handle().clone() };
        let thread = std::thread::Builder::new().name(DIRECTORY_THREAD.into());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    }

    pub fn metrics(&self) -> &LdapMetrics {
        &self.directory.metrics
    }

    pub async fn log_in(&self, credentials: Credentials) -> DirectoryAnswer {
        let directory = self.directory.clone();
        let answer = self.runtime.spawn(async move { directory.log_in(&credentials).await });
        answer.await.unwrap_or_else(|error| Err(DirectoryFailure::Unavailable(error.to_string())))
    }

    /// Has the shards send their logins here, and hear when rights are withdrawn.
    pub(super) fn serve(&self, broker: &Handle) {
        for shard in broker.shards() {
            let (Self { directory, runtime }, own) = (self.clone(), broker.clone());
            let ask = move |asker, credentials| {
                let (directory, broker) = (directory.clone(), own.clone());
                runtime.spawn(async move {
                    let answer = directory.log_in(&credentials).await;
                    broker.ask_shard(shard, move |hub| hub.directory_answered(asker, answer)).await;
                });
            };
            let _timers = self.runtime.enter();
            block_on(broker.ask_shard(shard, |hub| hub.set_directory(Box::new(ask))));
        }
        let (directory, interval) =
            (self.directory.clone(), broker.config().auth_ldap_review_interval);
        self.runtime.spawn(async move {
            loop {
                tokio::time::sleep(interval).await;
                directory.review().await;
            }
        });
        let (directory, broker) = (self.directory.clone(), broker.clone());
        self.runtime.spawn(async move {
            loop {
                directory.withdrawals.notified().await;
                for shard in broker.shards() {
                    broker.ask_shard(shard, Hub::dismiss_withdrawn).await;
                }
            }
        });
    }
}
