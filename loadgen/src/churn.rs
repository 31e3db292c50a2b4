//! Clients that repeat one change of topology, each on a thread of its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result};
use hdrhistogram::Histogram;
use shardmq::amqp::Method;

use crate::link::{Dialer, Link};
use crate::plan::Plan;
use crate::report::new_histogram;
use crate::setup::{Declare, bind, declare_queue, delete_queue, quiet_binding, subscribe_quietly};
use crate::traffic::{Phase, Shared};
use crate::{ExchangeKind, Operation};

pub struct Churner<'a> {
    plan: &'a Plan,
    dialer: &'a Dialer,
    operation: Operation,
    link: Link,
    queue: String,
}

impl<'a> Churner<'a> {
    pub fn open(plan: &'a Plan, dialer: &'a Dialer, operation: Operation) -> Result<Self> {
        let queue = format!("{}.churn{:08x}", plan.prefix, fastrand::u32(..));
        Ok(Self { plan, dialer, operation, link: dialer.open()?, queue })
    }

    /// Repeats the operation until the measurement ends, and returns its latencies.
    pub fn run(mut self, shared: &Shared, done: &AtomicU64) -> Result<Histogram<u64>> {
        let lasting_queue = match self.operation {
            Operation::Binding => Some(Declare::Exclusive),
            Operation::DurableBinding => Some(Declare::Durable),
            _ => None,
        };
        if let Some(how) = lasting_queue {
            self.link.call(declare_queue(self.queue.as_bytes(), how))?;
        }
        let name = self.operation.name();
        let latencies = self.repeat(shared, done).with_context(|| format!("{name} churn"))?;
        if lasting_queue.is_some() {
            self.link.call(delete_queue(self.queue.as_bytes()))?;
        }
        self.link.close().map(|()| latencies)
    }

    fn repeat(&mut self, shared: &Shared, done: &AtomicU64) -> Result<Histogram<u64>> {
        let mut latencies = new_histogram();
        let (began_ns, rate) = (shared.now_ns(), u64::from(self.plan.workload.churn_rate));
        let mut number = 0;
        while shared.phase() == Phase::Running {
            let now_ns = shared.now_ns();
            let due_ns = (number * 1_000_000_000u64).checked_div(rate).map(|ns| began_ns + ns);
            let intended_ns = due_ns.unwrap_or(now_ns);
            std::thread::sleep(Duration::from_nanos(intended_ns.saturating_sub(now_ns)));
            self.perform(number)?;
            if intended_ns >= shared.warmup_ns {
                latencies.saturating_record(shared.now_ns() - intended_ns);
            }
            done.fetch_add(1, Relaxed);
            number += 1;
        }
        Ok(latencies)
    }

    fn perform(&mut self, number: u64) -> Result<()> {
        let (plan, queue) = (self.plan, self.queue.as_bytes());
        match self.operation {
            Operation::Connection => self.dialer.open()?.close(),
            Operation::Subscriber => {
                let mut link = self.dialer.open()?;
                subscribe_quietly(plan, std::slice::from_mut(&mut link), number)?;
                link.close()
            }
            Operation::Queue => {
                let queue = format!("{}.{number}", self.queue);
                self.link.call(declare_queue(queue.as_bytes(), Declare::Transient))?;
                self.link.take_declared();
                self.link.call(delete_queue(queue.as_bytes()))
            }
            Operation::Binding => {
                // On the traffic's own exchange, if that can hold a binding that matches nothing.
                let selective = plan.workload.publishes()
                    && !matches!(
                        plan.workload.exchange,
                        ExchangeKind::Default | ExchangeKind::Fanout | ExchangeKind::ConsistentHash
                    );
                let unused = (plan.routes.len() as u32).max(plan.workload.queues)
                    + (number % (1 << 30)) as u32;
                let (exchange, binding) = match selective {
                    true => (plan.exchange.as_str(), plan.binding(unused)),
                    false => ("amq.topic", quiet_binding(plan, number)),
                };
                self.link.call(bind(queue, exchange, &binding))?;
                self.link.call(Method::QueueUnbind {
                    queue,
                    exchange: exchange.as_bytes(),
                    routing_key: binding.key.as_bytes(),
                    arguments: binding.arguments.as_table(),
                })
            }
            Operation::DurableBinding => {
                self.link.call(bind(queue, "amq.direct", &quiet_binding(plan, number)))
            }
        }
    }
}
