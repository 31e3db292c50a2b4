//! Declaring and deleting exchanges and queues, under the same permissions as over AMQP.

use std::sync::Arc;

use serde::Deserialize;

use crate::auth::{Resource, Right};
use crate::catalog::{Command, ExchangeSpec, QueueSpec};
use crate::management::Access::Management;
use crate::management::body::{Arguments, Flag, Name};
use crate::management::reply::{no_content, stored};
use crate::management::{Call, Error, Result, Routes};
use crate::shard::{Answer, Question};

pub(super) fn routes() -> Routes {
    Routes::default()
        .put("/api/exchanges/{vhost}/{name}", Management, put_exchange)
        .delete("/api/exchanges/{vhost}/{name}", Management, delete_exchange)
        .put("/api/queues/{vhost}/{name}", Management, put_queue)
        .delete("/api/queues/{vhost}/{name}", Management, delete_queue)
        .delete("/api/queues/{vhost}/{name}/contents", Management, purge)
}

/// A queue or an exchange.
#[derive(Deserialize)]
pub(super) struct Declaration {
    pub vhost: Option<Arc<str>>,
    pub name: Option<Name>,
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<Flag>,
    #[serde(default)]
    auto_delete: Flag,
    #[serde(default)]
    internal: Flag,
    #[serde(default)]
    arguments: Arguments,
}

impl Declaration {
    /// RabbitMQ takes what does not say for durable in a file, and for transient in a PUT.
    fn is_durable(&self, is_in_file: bool) -> bool {
        self.durable.map_or(is_in_file, |flag| flag.0)
    }

    pub fn queue(&self, name: &str, is_in_file: bool) -> Result<QueueSpec> {
        if name.trim_matches(['\r', '\n']).is_empty() {
            return Err(Error::bad_request("name: a queue needs one"));
        }
        let (durable, arguments) = (self.is_durable(is_in_file), self.arguments.0.as_table());
        Ok(QueueSpec::new(name.as_bytes(), durable, false, self.auto_delete.0, arguments)?)
    }

    pub fn exchange(&self, name: &str, is_in_file: bool) -> Result<ExchangeSpec> {
        Ok(ExchangeSpec::new(
            name.as_bytes(),
            self.kind.as_deref().unwrap_or("direct").as_bytes(),
            self.is_durable(is_in_file),
            self.auto_delete.0,
            self.internal.0,
            self.arguments.0.as_table(),
        )?)
    }
}

async fn put_exchange(call: Call) -> Result {
    let spec = call.json::<Declaration>().await?.exchange(call.exchange("name"), false)?;
    let existed = call.permit(|rights, vhost| {
        rights.check_declare_exchange(vhost, &spec)?;
        Ok(vhost.exchange(spec.name.as_bytes()).is_some())
    })?;
    super::put(&call, existed, vec![Command::DeclareExchange(spec)]).await
}

async fn delete_exchange(call: Call) -> Result {
    let name = call.exchange("name");
    let found = call.gather(|vhost| Vec::from_iter(vhost.exchange(name.as_bytes()).map(drop)))?;
    found.first().ok_or_else(Error::no_object)?;
    call.permit(|rights, _| rights.check(Right::Configure, Resource::Exchange(name.as_bytes())))?;
    let command = Command::DeleteExchange { name: name.into(), if_unused: call.flag("if-unused") };
    super::delete(&call, vec![command]).await
}

async fn put_queue(call: Call) -> Result {
    let spec = call.json::<Declaration>().await?.queue(call.param("name"), false)?;
    call.permit(|rights, vhost| rights.check_declare_queue(vhost, &spec))?;
    let declared =
        call.broker.apply(call.param("vhost"), vec![Command::DeclareQueue(spec)]).await?;
    let declared = declared.expect("the command declares a queue");
    // As after any declare, the owner opens the queue and starts its time to live afresh.
    call.broker.ask_queue(declared.queue.reference(), Question::Count).await;
    stored(!declared.created)
}

async fn delete_queue(call: Call) -> Result {
    let (if_unused, if_empty) = (call.flag("if-unused"), call.flag("if-empty"));
    ask_owner(&call, Right::Configure, Question::Delete { if_unused, if_empty }).await
}

async fn purge(call: Call) -> Result {
    ask_owner(&call, Right::Read, Question::Purge).await
}

async fn ask_owner(call: &Call, right: Right, question: Question) -> Result {
    let queue = call.queue()?;
    call.permit_queue(right, &queue)?;
    match call.broker.ask_queue(queue.reference(), question).await {
        Answer::Gone => Err(Error::no_object()),
        Answer::Refused(fault) => Err((*fault).into()),
        _ => no_content(),
    }
}
