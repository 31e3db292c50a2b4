//! A checking load generator for AMQP 0-9-1, MQTT and STOMP. `docs/loadgen.md` is the manual.
//!
//! ```no_run
//! use shardmq_loadgen::{Options, Scenario, run};
//!
//! let workload = Scenario::named("fanout-100").unwrap().workload(&["--duration", "2s"])?;
//! let report = run(&Options::default(), &workload, |_| std::ops::ControlFlow::Continue(()))?;
//! assert!(report.faults.is_empty());
//! println!("{} deliveries a second", report.delivery_rate);
//! # anyhow::Ok(())
//! ```

mod body;
mod check;
mod churn;
mod client;
mod compare;
mod features;
mod link;
mod plan;
mod probe;
mod report;
mod run;
mod scenario;
mod session;
mod setup;
mod stream;
mod summary;
mod support;
mod traffic;
mod url;
mod usage;
mod websocket;
mod workload;

pub use check::Faults;
pub use compare::{Comparison, Verdict};
pub use features::{Death, Features, Field, Span};
pub use link::Refusal;
pub use report::{BrokerUsage, ChurnReport, GeneratorUsage, Latency, Memory, Report};
pub use run::{Options, Progress, Stage, run};
pub use scenario::{SCENARIOS, Scenario};
pub use url::{Protocol, Url};
pub use workload::{AckMode, ExchangeKind, MqttVersion, Operation, Workload};
