//! How queues and exchanges were declared, and their policies, as lists and exports show them.

use crate::amqp::json::AsJson;
use crate::catalog::{Effective, ExchangeDef, QueueDef};
use crate::management::object::{Object, fields};

const QUEUE_TYPE: &str = "x-queue-type";

/// The type is spelled out, because the virtual host's default may since have changed.
pub fn put_queue(out: &mut Object<'_>, def: &QueueDef) {
    fields!(out, {
        "name": def.name,
        "vhost": def.vhost,
        "durable": def.is_stored(),
        "auto_delete": def.auto_delete,
    });
    out.nest("arguments", |out| {
        for (name, value) in def.arguments.as_table().iter() {
            if name != QUEUE_TYPE.as_bytes() {
                out.put(&String::from_utf8_lossy(name), AsJson(value));
            }
        }
        out.put(QUEUE_TYPE, def.queue_type().name());
    });
}

pub fn put_exchange(out: &mut Object<'_>, def: &ExchangeDef) {
    fields!(out, {
        "name": def.name,
        "vhost": def.vhost,
        "type": def.kind.name(),
        "durable": def.durable,
        "auto_delete": def.auto_delete,
        "internal": def.internal,
        "arguments": AsJson(def.arguments.as_table()),
    });
}

pub fn put_policies(out: &mut Object<'_>, effective: &Effective) {
    out.put_optional("policy", effective.policy.as_ref().map(|it| &it.name));
    out.put_optional("operator_policy", effective.operator_policy.as_ref().map(|it| &it.name));
    out.put("effective_policy_definition", &effective.definition);
}
