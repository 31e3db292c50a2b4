//! Importing RabbitMQ's JSON. The whole file becomes a list of commands, which is tried on a copy
//! of the catalog before the real one is asked.

mod pending;
mod plan;

use std::convert::Infallible;
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use futures_lite::{future, stream};
use multer::Multipart;
use tokio::sync::Mutex;

use crate::catalog::{Refusal, Rehearsal, User};
use crate::management::Access::Administrator;
use crate::management::reply::{aside, no_content};
use crate::management::{Call, Error, Result, Routes, http};
use crate::server::Handle;
use pending::{Pending, Request};
use plan::{Import, Plan};

/// A file may have this much, and this share of the memory limit.
const FILE_LIMIT_BYTES: u64 = 128 << 20;
const FILE_SHARE: u64 = 8;

/// The memory limit must have this much for each value in a file. Importing one took 90 to 130 bytes.
const BYTES_PER_VALUE: u64 = 256;

/// One at a time bounds their memory, and keeps one from spoiling the rehearsal of another.
static TURN: Mutex<()> = Mutex::const_new(());

pub(super) fn routes() -> Routes {
    Routes::default()
        .post("/api/definitions", Administrator, post)
        .post("/api/all-configuration", Administrator, post)
        .post("/api/definitions/{vhost}", Administrator, post)
}

type Started = std::result::Result<(), String>;

/// Reads the file now, so that bad JSON is refused before a data folder is made. The result imports
/// it into a broker that is not serving yet.
pub fn import_at_start(
    file: Option<&Path>,
) -> std::result::Result<impl FnOnce(&Handle) -> Started + use<>, String> {
    let name = file.unwrap_or(Path::new("")).display().to_string();
    let refusal = move |cause: &dyn Display| format!("cannot import {name}: {cause}");
    let bytes = file.map(std::fs::read).transpose().map_err(|error| refusal(&error))?;
    let import = bytes.map(|bytes| Import::parse(&bytes)).transpose();
    let import = import.map_err(|error| refusal(&error))?;
    Ok(move |broker: &Handle| {
        let runtime = http::runtime().map_err(|error| error.to_string())?;
        if let Err(error) = runtime.block_on(finish_pending(broker)) {
            tracing::error!(%error, "cannot finish the import that the last stop interrupted");
        }
        let Some(import) = import else { return Ok(()) };
        let imported = async { apply(rehearse(import, broker, None, None).await?, broker).await };
        runtime.block_on(imported).map_err(|error| refusal(&error))
    })
}

/// To import a file again adds just what is missing.
async fn finish_pending(broker: &Handle) -> Result<()> {
    let pending = Pending::of(broker);
    let Some((Request { into, importer }, bytes)) = pending.read().map_err(disk_error)? else {
        return Ok(());
    };
    tracing::info!("finishing the import that the last stop interrupted");
    let importer = importer.and_then(|name| broker.read(|catalog| catalog.user(&name).cloned()));
    let finished = async {
        apply(rehearse(Import::parse(&bytes)?, broker, into, importer).await?, broker).await
    };
    finished.await.and(pending.clear().map_err(disk_error))
}

fn disk_error(error: std::io::Error) -> Error {
    let reason = format!("cannot keep the import in the data folder: {error}");
    Error::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_server_error", reason)
}

async fn rehearse(
    import: Import,
    broker: &Handle,
    into: Option<Arc<str>>,
    importer: Option<Arc<User>>,
) -> Result<Plan> {
    let broker = broker.clone();
    aside(move || {
        let plan = import.plan(&broker, into, importer.as_ref())?;
        let outcome = broker.read(Rehearsal::of).run("", &plan.commands);
        outcome.map_err(|Refusal { index, fault }| plan.places[index].blame(fault))?;
        Ok(plan)
    })
    .await
}

async fn apply(Plan { commands, places }: Plan, broker: &Handle) -> Result<()> {
    let newest = broker.read(|catalog| catalog.queues().map(|queue| queue.id).max());
    let outcome = broker.apply("", commands).await;
    let declared = broker.read(|catalog| {
        let declared = catalog.queues().filter(|queue| Some(queue.id) > newest);
        declared.map(|queue| queue.reference()).collect()
    });
    broker.open_queues(declared).await;
    if let Err(Refusal { index, fault }) = outcome {
        return Err(places[index].blame(fault).at("the import stopped part of the way, at"));
    }
    tracing::info!(changes = places.len(), "imported definitions");
    Ok(())
}

/// The field called `file`, from a body of the type `multipart/form-data`.
async fn uploaded(body: Vec<u8>, boundary: String) -> Result<Vec<u8>> {
    let unreadable = |error| Error::bad_request(format!("cannot read the form: {error}"));
    let mut form = Multipart::new(stream::once(Ok::<_, Infallible>(body)), boundary);
    while let Some(field) = form.next_field().await.map_err(unreadable)? {
        if field.name() == Some("file") {
            return Ok(field.bytes().await.map_err(unreadable)?.into());
        }
    }
    Err(Error::bad_request("the form has no field called file"))
}

fn check_fits(file: &[u8], memory_limit: u64) -> Result<()> {
    let (values, most) = (memchr::memchr_iter(b',', file).count(), memory_limit / BYTES_PER_VALUE);
    if values as u64 > most {
        return Err(Error::bad_request(format!(
            "the file has {values} values, and the memory limit leaves room for {most}; \
             import it in parts, or raise memory_limit"
        )));
    }
    Ok(())
}

async fn post(call: Call) -> Result {
    let into = call.optional("vhost").map(|_| call.vhost()).transpose()?;
    let media_type = call.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let boundary = media_type.and_then(|text| multer::parse_boundary(text).ok());
    let _turn = TURN.lock().await;
    let memory_limit = call.broker.metrics().memory_limit.get();
    let bytes = call.bytes(FILE_LIMIT_BYTES.min(memory_limit / FILE_SHARE) as usize).await?;
    let (import, bytes) = aside(move || {
        check_fits(&bytes, memory_limit)?;
        let bytes = match boundary {
            Some(boundary) => future::block_on(uploaded(bytes, boundary))?,
            None => bytes,
        };
        Import::parse(&bytes).map(|import| (import, bytes))
    })
    .await?;
    let (broker, caller) = (&call.broker, call.caller());
    let plan = rehearse(import, broker, into.clone(), Some(caller.user.clone())).await?;
    let (pending, request) =
        (Pending::of(broker), Request { into, importer: caller.local_name().cloned() });
    let pending = aside(move || pending.keep(&request, &bytes).map(|()| pending));
    let pending = pending.await.map_err(disk_error)?;
    let applied = apply(plan, broker).await;
    applied.and(aside(move || pending.clear()).await.map_err(disk_error))?;
    no_content()
}
