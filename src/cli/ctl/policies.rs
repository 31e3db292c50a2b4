//! `policies` and `limits`.

use clap::{Args, Subcommand};
use serde_json::json;

use super::api::{Route, route};
use super::input::{Pair, object, pair};
use super::listing::Things;
use super::{Context, Result, name};

#[derive(Subcommand)]
pub enum Policies {
    /// List the policies
    List {
        /// List the operator policies instead
        #[arg(long)]
        operator: bool,
    },
    /// Add or replace a policy
    Set {
        #[command(flatten)]
        policy: Policy,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// What it sets, such as max-length=1000
        #[arg(value_name = "NAME=VALUE", required = true, value_parser = pair)]
        definition: Vec<Pair>,
        /// Such as queues, quorum_queues or exchanges [default: all, or queues with --operator]
        #[arg(long, value_name = "KIND")]
        apply_to: Option<String>,
        /// Of the policies that match, the one with the highest applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
    },
    /// Delete a policy
    Clear(Policy),
}

#[derive(Args)]
pub struct Policy {
    #[arg(value_parser = name())]
    name: String,
    /// It is an operator policy, which caps what the others set
    #[arg(long)]
    operator: bool,
}

impl Policy {
    fn route(&self, cx: &Context) -> Route {
        let kind = if self.operator { "operator-policies" } else { "policies" };
        route(&[kind, cx.vhost(), &self.name])
    }
}

impl Policies {
    pub fn run(self, cx: &Context) -> Result {
        match self {
            Self::List { operator: false } => Things::Policies.list(cx),
            Self::List { operator: true } => Things::OperatorPolicies.list(cx),
            Self::Set { policy, pattern, definition, apply_to, priority } => {
                let usual = if policy.operator { "queues" } else { "all" };
                let body = json!({
                    "pattern": pattern,
                    "definition": object(&definition),
                    "apply-to": apply_to.as_deref().unwrap_or(usual),
                    "priority": priority,
                });
                cx.api.put(&policy.route(cx), &body)
            }
            Self::Clear(policy) => cx.api.delete(&policy.route(cx)),
        }
    }
}

#[derive(Subcommand)]
pub enum Limits {
    /// List the limits of virtual hosts
    List {
        /// List those of users instead
        #[arg(long)]
        users: bool,
    },
    /// Set a limit
    Set {
        #[command(flatten)]
        limit: Limit,
        /// The most there may be; a negative number is no limit
        #[arg(allow_negative_numbers = true)]
        value: i64,
    },
    /// Lift a limit
    Clear(Limit),
}

#[derive(Args)]
pub struct Limit {
    /// max-connections, a virtual host's max-queues, or a user's max-channels
    #[arg(value_parser = name())]
    name: String,
    /// The limit is this user's, and not the virtual host's
    #[arg(long, value_name = "USER", value_parser = name())]
    of_user: Option<String>,
}

impl Limit {
    fn route(&self, cx: &Context) -> Route {
        match &self.of_user {
            Some(user) => route(&["user-limits", user, &self.name]),
            None => route(&["vhost-limits", cx.vhost(), &self.name]),
        }
    }
}

impl Limits {
    pub fn run(self, cx: &Context) -> Result {
        match self {
            Self::List { users: false } => Things::VhostLimits.list(cx),
            Self::List { users: true } => Things::UserLimits.list(cx),
            Self::Set { limit, value } => cx.api.put(&limit.route(cx), &json!({"value": value})),
            Self::Clear(limit) => cx.api.delete(&limit.route(cx)),
        }
    }
}
