//! `users`, `permissions` and `close`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::api::route;
use super::listing::Things;
use super::{Context, Kind, Result, input, name};

#[derive(Subcommand)]
pub enum Users {
    /// List the users
    List,
    /// Add a user, with a password from the prompt or a line of standard input
    Add {
        #[command(flatten)]
        login: Login,
        /// Such as administrator, monitoring, policymaker or management
        #[arg(long, value_name = "LIST", value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Change a user's password
    Password(Login),
    /// Replace a user's tags
    Tags {
        #[arg(value_parser = name())]
        name: String,
        /// None takes them all away
        #[arg(value_delimiter = ',')]
        tags: Vec<String>,
    },
    /// Delete a user, and close its connections
    Delete {
        #[arg(value_parser = name())]
        name: String,
    },
}

#[derive(Args)]
pub struct Login {
    #[arg(value_parser = name())]
    name: String,
    /// Let the user log in only with a client certificate
    #[arg(long)]
    no_password: bool,
}

impl Login {
    fn save(&self, cx: &Context, tags: &Value) -> Result {
        let body = match self.no_password {
            true => json!({"password_hash": "", "tags": tags}),
            false => json!({"password": input::new_password(&self.name)?, "tags": tags}),
        };
        cx.api.put(&route(&["users", &self.name]), &body)
    }
}

impl Users {
    /// The API replaces a user whole, so what is not being changed is read first.
    pub fn run(self, cx: &Context) -> Result {
        let fetch = |name: &str| cx.api.get(&route(&["users", name]));
        match self {
            Self::List => Things::Users.list(cx),
            Self::Add { login, tags } => match fetch(&login.name) {
                Ok(_) => Err(Kind::Conflict.because(format!("user '{}' exists", login.name))),
                Err(failure) if failure.kind == Kind::NotFound => login.save(cx, &tags.into()),
                Err(failure) => Err(failure),
            },
            Self::Password(login) => login.save(cx, &fetch(&login.name)?["tags"]),
            Self::Tags { name, tags } => {
                let user = fetch(&name)?;
                let (hash, algorithm) = (&user["password_hash"], &user["hashing_algorithm"]);
                let body =
                    json!({"password_hash": hash, "hashing_algorithm": algorithm, "tags": tags});
                cx.api.put(&route(&["users", &name]), &body)
            }
            Self::Delete { name } => cx.api.delete(&route(&["users", &name])),
        }
    }
}

#[derive(Subcommand)]
pub enum Permissions {
    /// List the permissions
    List {
        /// List the topic permissions instead
        #[arg(long)]
        topic: bool,
    },
    /// Let a user in. Each pattern is a regular expression: '.*' is every name, and '' is none
    Set {
        #[arg(value_name = "USER", value_parser = name())]
        name: String,
        /// The queues and exchanges that it may declare and delete
        configure: String,
        /// The exchanges that it may publish to, and the queues that it may bind
        write: String,
        /// The queues that it may consume from, and the exchanges that it may bind to
        read: String,
    },
    /// Restrict a user's routing keys at a topic exchange
    SetTopic {
        #[arg(value_name = "USER", value_parser = name())]
        name: String,
        exchange: String,
        /// The keys that it may publish with
        write: String,
        /// The keys that it may bind with
        read: String,
    },
    /// Shut a user out
    Clear {
        #[arg(value_name = "USER", value_parser = name())]
        name: String,
        /// Lift its restrictions at topic exchanges instead
        #[arg(long)]
        topic: bool,
    },
}

impl Permissions {
    pub fn run(self, cx: &Context) -> Result {
        let of = |user: &str, topic| {
            route(&[if topic { "topic-permissions" } else { "permissions" }, cx.vhost(), user])
        };
        match self {
            Self::List { topic: false } => Things::Permissions.list(cx),
            Self::List { topic: true } => Things::TopicPermissions.list(cx),
            Self::Set { name, configure, write, read } => {
                let body = json!({"configure": configure, "write": write, "read": read});
                cx.api.put(&of(&name, false), &body)
            }
            Self::SetTopic { name, exchange, write, read } => {
                let body = json!({"exchange": exchange, "write": write, "read": read});
                cx.api.put(&of(&name, true), &body)
            }
            Self::Clear { name, topic } => cx.api.delete(&of(&name, topic)),
        }
    }
}

#[derive(Args)]
pub struct Close {
    /// Its name, as `list connections` shows it
    #[arg(value_parser = name())]
    connection: String,
    /// What the client is told
    #[arg(long, value_name = "TEXT", default_value = "Closed by shardmq ctl")]
    reason: String,
}

impl Close {
    pub fn run(self, cx: &Context) -> Result {
        cx.api.delete(&route(&["connections", &self.connection]).because(self.reason))
    }
}
