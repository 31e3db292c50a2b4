//! The parameters that define shovels and federation upstreams, under RabbitMQ's keys.
//!
//! A definition is stored as the JSON that it came in, and read when it is set and when it is used.

mod fields;
mod shovel;
mod upstream;
mod uri;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

pub use fields::AckMode;
pub use shovel::{DeleteAfter, Shovel, ShovelEnd, ShovelSource};
pub use upstream::Upstream;
pub use uri::{LinkUri, Login};

use super::Parameter;
use super::arguments::refusal;
use crate::amqp::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum LinkKind {
    Shovel,
    Upstream,
    UpstreamSet,
    /// What the shovel of that name remembers. It is no parameter.
    Memo,
    /// A queue that a link has left at its source, and that is yet to be cleared away. Nor is this.
    Leftover,
}

impl LinkKind {
    /// Those that are parameters.
    pub const ALL: [Self; 3] = [Self::Shovel, Self::Upstream, Self::UpstreamSet];

    /// The component of its parameters.
    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::Upstream => "federation-upstream",
            Self::UpstreamSet => "federation-upstream-set",
            Self::Memo => "memo of shovel",
            Self::Leftover => "leftover of link",
        }
    }
}

/// The catalog refuses one that fails [`check`](Self::check).
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkDef {
    pub vhost: Arc<str>,
    pub kind: LinkKind,
    pub name: Arc<str>,
    pub value: Json,
    /// Whose permissions bind its ends in this broker. An administrator's link has nobody.
    pub author: Option<Arc<str>>,
}

/// Without the value, which holds passwords.
impl std::fmt::Debug for LinkDef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?} in {:?}", self.kind.name(), self.name, self.vhost)
    }
}

impl LinkDef {
    pub fn check(&self) -> Result<(), Fault> {
        match self.kind {
            LinkKind::Shovel => self.shovel().map(drop),
            LinkKind::Upstream => self.upstream().map(drop),
            LinkKind::UpstreamSet => upstream::check_set(&self.value).map_err(refusal),
            LinkKind::Memo | LinkKind::Leftover => Ok(()),
        }
    }

    pub fn shovel(&self) -> Result<Shovel, Fault> {
        Shovel::parse(&self.value).map_err(refusal)
    }

    pub fn upstream(&self) -> Result<Upstream, Fault> {
        Upstream::parse(self, &Json::Null).map_err(refusal)
    }

    pub fn parameter(&self) -> Parameter {
        let Self { vhost, kind, name, value, .. } = self.clone();
        Parameter { vhost, component: kind.name().into(), name, value }
    }

    /// Its URIs are as a link's status shows them.
    pub fn parameter_without_secrets(&self) -> Parameter {
        fn hide(uris: &mut Json) {
            match uris {
                Json::Array(uris) => uris.iter_mut().for_each(hide),
                uri => {
                    let parsed = uri.as_str().and_then(|text| LinkUri::parse(text, "/").ok());
                    *uri = parsed.map(|parsed| parsed.shown).into();
                }
            }
        }
        let mut parameter = self.parameter();
        for key in ["src-uri", "dest-uri", "uri"] {
            parameter.value.get_mut(key).map(hide);
        }
        parameter
    }
}
