//! Runtime parameters: RabbitMQ's generic face for a vhost's limits, policies and links, and the
//! form in which its exports hold all but regular policies.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::arguments::refusal;
use super::{
    ApplyTo, Command, Limit, Limits, LinkDef, LinkKind, Pattern, Policy, PolicyDefinition,
    PolicyKind, RecordKey, Vhost,
};
use crate::amqp::Fault;

const LIMITS: &str = "vhost-limits";
const OPERATOR_POLICY: &str = "operator_policy";

/// Serialized as RabbitMQ's JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parameter {
    pub vhost: Arc<str>,
    pub component: Arc<str>,
    pub name: Arc<str>,
    pub value: serde_json::Value,
}

#[derive(Deserialize)]
struct PolicyValue {
    pattern: Pattern,
    definition: Entries,
    #[serde(default)]
    priority: i64,
    #[serde(default, rename = "apply-to")]
    apply_to: ApplyTo,
}

/// Some releases of RabbitMQ export a definition as a list of pairs.
#[derive(Deserialize)]
#[serde(untagged, expecting = "definition must be a dictionary")]
enum Entries {
    Object(PolicyDefinition),
    Pairs(Vec<(String, serde_json::Value)>),
}

enum Component {
    Limits,
    Policy(PolicyKind),
    Link(LinkKind),
}

impl Component {
    fn parse(name: &str) -> Result<Self, Fault> {
        match name {
            LIMITS => Ok(Self::Limits),
            "policy" => Ok(Self::Policy(PolicyKind::Regular)),
            OPERATOR_POLICY => Ok(Self::Policy(PolicyKind::Operator)),
            _ => (LinkKind::ALL.into_iter().find(|kind| kind.name() == name).map(Self::Link))
                .ok_or_else(|| {
                    refusal(format!("component {name} not found: shardmq does not support it"))
                }),
        }
    }
}

impl Parameter {
    /// The command that sets it.
    pub fn put(self) -> Result<Command, Fault> {
        let Self { vhost, component, name, value } = self;
        let kind = match Component::parse(&component)? {
            Component::Policy(kind) => kind,
            Component::Link(kind) => {
                let link = LinkDef { vhost, kind, name, value, author: None };
                return Ok(Command::PutLink(link.into()));
            }
            Component::Limits => {
                let changes = Limits::read(&value, Limit::OF_VHOSTS)?;
                return Ok(Command::SetVhostLimits { vhost, changes });
            }
        };
        let PolicyValue { pattern, definition, priority, apply_to } =
            serde_path_to_error::deserialize(value).map_err(|error| refusal(error.to_string()))?;
        let definition = match definition {
            Entries::Object(object) => object,
            Entries::Pairs(pairs) => pairs.into_iter().collect(),
        };
        let policy = Policy { vhost, kind, name, pattern, apply_to, priority, definition };
        Ok(Command::PutPolicy(policy.into()))
    }

    /// The command that clears one.
    pub fn delete(vhost: &str, component: &str, name: &str) -> Result<Command, Fault> {
        let (vhost, name) = (vhost.into(), name.into());
        Ok(match Component::parse(component)? {
            Component::Policy(kind) => Command::Delete(RecordKey::Policy { vhost, kind, name }),
            Component::Link(kind) => Command::Delete(RecordKey::Link { vhost, kind, name }),
            Component::Limits => {
                let changes = Limit::OF_VHOSTS.map(|limit| (limit, None)).into();
                Command::SetVhostLimits { vhost, changes }
            }
        })
    }
}

impl Vhost {
    /// As RabbitMQ lists them, which is without regular policies. A link's passwords are left
    /// out unless `reveals` says otherwise.
    pub fn parameters(
        &self,
        reveals: impl Fn(&LinkDef) -> bool,
    ) -> impl Iterator<Item = Parameter> {
        let parameter = |component: &str, name: &str, value| Parameter {
            vhost: self.name().clone(),
            component: component.into(),
            name: name.into(),
            value,
        };
        let limits = Some(&self.def().limits).filter(|limits| !limits.is_empty());
        let policies = self.policies(PolicyKind::Operator).map(move |policy| {
            let Policy { name, pattern, apply_to, priority, definition, .. } = &**policy;
            let value = json!({
                "pattern": pattern, "definition": definition,
                "priority": priority, "apply-to": apply_to,
            });
            parameter(OPERATOR_POLICY, name, value)
        });
        let links = self.links.values().filter(|link| LinkKind::ALL.contains(&link.kind));
        let links = links.map(move |link| match reveals(link) {
            true => link.parameter(),
            false => link.parameter_without_secrets(),
        });
        let limits = limits.map(|limits| parameter(LIMITS, "limits", json!(limits)));
        limits.into_iter().chain(policies).chain(links)
    }
}
