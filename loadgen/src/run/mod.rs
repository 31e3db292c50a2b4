//! A run from start to end: set up, start the threads, conduct them, report, clean up.

mod conductor;
mod ends;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use core_affinity::CoreId;
use mio::{Poll, Waker};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use shardmq::amqp::client::Endpoint;

use crate::churn::Churner;
use crate::link::{Dialer, close_all};
use crate::plan::Plan;
use crate::traffic::{Connection, Phase, Shared, Worker};
use crate::usage::BrokerProcess;
use crate::{BrokerUsage, ChurnReport, GeneratorUsage, Latency, Report, Url, Workload};
use crate::{session, setup};
use conductor::{Conductor, Interval};
pub use conductor::{Progress, Stage};
use ends::{dialer, prepare, remove, resolve};

/// Where a workload runs.
#[derive(Clone, Debug, Parser)]
pub struct Options {
    /// The broker, as SCHEME://user:password@host:port/vhost. The scheme is amqp, mqtt or stomp,
    /// followed by s for TLS, or by +ws or +wss for WebSocket
    #[arg(long, env = "AMQP_URL", hide_env_values = true, default_value = "amqp://127.0.0.1:5672")]
    pub url: Url,
    /// Consume at this broker, which a shovel or a federation link feeds from --url
    #[arg(long, value_name = "URL", env = "AMQP_CONSUME_URL", hide_env_values = true)]
    pub consume_url: Option<Url>,
    /// The authority that signed the certificate of a broker with TLS, in PEM
    #[arg(long, value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// The broker's process on this host, to report its CPU time and memory
    #[arg(long, value_name = "PID")]
    pub broker_pid: Option<i32>,
    /// Cores to pin threads to, separated by commas [default: the last of those allowed]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    pub cores: Vec<usize>,
    /// Threads for the traffic [default: one for each of --cores, or one]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub threads: Option<u16>,
    /// Give up when the broker makes no progress for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            url: Url {
                endpoint: Endpoint { host: "127.0.0.1".into(), ..Endpoint::default() },
                ..Url::default()
            },
            consume_url: None,
            ca: None,
            broker_pid: None,
            cores: Vec::new(),
            threads: None,
            timeout: Duration::from_secs(30),
        }
    }
}

type Observer<'a> = &'a mut (dyn FnMut(&Progress) -> ControlFlow<()> + Send);

/// Runs a workload. `observe` is called about ten times a second, and may end the run early.
///
/// An error means that the run could not start. What goes wrong later is in [`Report::faults`].
pub fn run(
    options: &Options,
    workload: &Workload,
    mut observe: impl FnMut(&Progress) -> ControlFlow<()> + Send,
) -> Result<Report> {
    let workload = &resolve(options, workload)?;
    ensure!(!options.timeout.is_zero(), "--timeout must be more than zero");
    raise_descriptor_limit(workload)?;
    let cores = choose_cores(options)?;
    let plan = Plan::new(workload);
    // On a thread of its own, to keep off the broker's core without pinning the caller.
    thread::scope(|scope| {
        join(scope.spawn(|| {
            pin(cores[cores.len() - 1])?;
            run_plan(options, &plan, &cores, &mut observe)
        }))
    })
}

fn run_plan(options: &Options, plan: &Plan, cores: &[CoreId], observe: Observer) -> Result<Report> {
    let (workload, began) = (&plan.workload, Instant::now());
    let _ = observe(&Progress::default());
    let source = &dialer(options, &options.url)?;
    let destination = &dialer(options, options.consume_url.as_ref().unwrap_or(&options.url))?;
    let (quiet_source, quiet_destination) =
        (source.without_heartbeats(), destination.without_heartbeats());
    let broker = options.broker_pid.map(BrokerProcess::new).transpose()?;

    let result = prepare(plan, &quiet_source, &quiet_destination).and_then(|(product, backlog)| {
        let run = Run { plan, source, destination, cores, began, backlog, product };
        match workload.replay {
            true => run.replay(broker, observe),
            false => run.perform(broker, observe),
        }
    });

    // A queue that the user named may hold something of value, unless this run emptied it.
    let emptied = result.as_ref().is_ok_and(|it| workload.consumes() && it.faults.is_empty());
    let removed = if workload.queue.is_none() || (emptied && !workload.keep) {
        remove(plan, &quiet_source, &quiet_destination)
    } else if emptied && !workload.stream {
        setup::count(plan, &quiet_destination)
    } else {
        Ok(0)
    };
    let mut report = result?;
    match removed {
        // Each consumer's close followed its acks and has been answered, so none is still on its way.
        Ok(left) if emptied => {
            let kept = workload.features.kept().unwrap_or(0).min(report.published);
            let (extra, missing) = (left.saturating_sub(kept), kept.saturating_sub(left));
            let example = format_args!("{extra} left in the queues after all were consumed");
            report.faults.add(|faults| &mut faults.leftover, extra, example);
            let example = format_args!("the first queue kept {left} of its last {kept} messages");
            report.faults.add(|faults| &mut faults.lost, missing, example);
        }
        Ok(_) => {}
        Err(error) => report.cleanup_error = Some(format!("{error:#}")),
    }
    Ok(report)
}

#[derive(Clone)]
struct Run<'a> {
    plan: &'a Plan,
    /// For publishers, and for consumers.
    source: &'a Dialer,
    destination: &'a Dialer,
    cores: &'a [CoreId],
    began: Instant,
    /// The messages that the queues held at the start.
    backlog: u64,
    product: String,
}

impl Run<'_> {
    /// Opens the connections that carry traffic, and deals them out to the threads.
    fn connect(&self) -> Result<Vec<Vec<Connection>>> {
        let Self { plan, source, destination, .. } = *self;
        let (consumers, publishers) = if plan.workload.is_amqp() {
            (setup::open_consumers(plan, destination)?, setup::open_publishers(plan, source)?)
        } else {
            let consumers = session::setup::open_consumers(plan, destination)?;
            (consumers, session::setup::open_publishers(plan, source)?)
        };
        let (consumers, publishers) = (consumers.into_iter(), publishers.into_iter());
        let connections = (publishers.map(|link| Connection::publishing(self.plan, link)))
            .chain(consumers.map(|link| Connection::consuming(self.plan, link)));
        let mut hands: Vec<_> = self.cores.iter().map(|_| Vec::new()).collect();
        for (index, connection) in connections.enumerate() {
            hands[index % self.cores.len()].push(connection?);
        }
        hands.retain(|hand| !hand.is_empty());
        Ok(hands)
    }

    /// Fills the stream as a run of its own, and reports the run that reads it.
    fn replay(self, broker: Option<BrokerProcess>, observe: Observer) -> Result<Report> {
        let workload = &self.plan.workload;
        let named = Workload { queue: Some(self.plan.prefix.clone()), ..workload.clone() };
        let plan = &Plan::new(&Workload { publish_only: true, ..named.clone() });
        let filled = Run { plan, ..self.clone() }.perform(None, observe)?;
        if !filled.faults.is_empty() {
            return Ok(filled);
        }
        let count = Some(filled.confirmed);
        let plan = &Plan::new(&Workload { consume_only: true, count, ..named });
        let backlog = filled.confirmed * plan.copies();
        let report = Run { plan, backlog, ..self }.perform(broker, observe)?;
        Ok(Report { workload: workload.clone(), ..report })
    }

    fn perform(self, mut broker: Option<BrokerProcess>, observe: Observer) -> Result<Report> {
        let Self { plan, source: dialer, destination, .. } = self;
        let (workload, quiet_dialer) = (&plan.workload, dialer.without_heartbeats());
        let open_idle =
            if workload.is_amqp() { setup::open_idle } else { session::setup::open_idle };
        let idle = open_idle(plan, &quiet_dialer)?;
        let hands = self.connect()?;
        let mut churners = Vec::new();
        for (kind, &operation) in workload.churn.iter().enumerate() {
            for _ in 0..workload.churners {
                churners.push((kind, Churner::open(plan, &quiet_dialer, operation)?));
            }
        }
        let polls = hands.iter().map(|_| Poll::new()).collect::<Result<Vec<_>, _>>()?;
        let wakers = polls.iter().map(|poll| Waker::new(poll.registry(), Worker::WAKE));
        let memory_ready = broker.as_mut().map(BrokerProcess::sample_memory).unwrap_or_default();
        let setup_seconds = self.began.elapsed().as_secs_f64();

        let shared = &Shared::new(plan, wakers.collect::<Result<_, _>>()?);
        let churned = &Vec::from_iter(workload.churn.iter().map(|_| 0.into()));
        let (threads, connections) = (hands.len(), hands.iter().map(Vec::len).sum());
        let heartbeats =
            [dialer, destination].iter().any(|it| it.url.endpoint.heartbeat != Some(0));
        let mut churn_latencies = vec![Vec::new(); churned.len()];
        let mut conductor =
            Conductor::new(plan, shared, churned, broker.as_mut(), dialer.timeout, observe);
        let (interval, latency) = thread::scope(|scope| {
            let workers = hands.into_iter().zip(polls).zip(self.cores).enumerate();
            let workers = Vec::from_iter(workers.map(|(index, ((hand, poll), &core))| {
                scope.spawn(move || {
                    pin(core).unwrap_or_else(|error| shared.abort(error));
                    Worker::new(index, plan, shared, poll, hand).run(heartbeats)
                })
            }));
            let churners = Vec::from_iter(churners.into_iter().map(|(kind, churner)| {
                let churn =
                    move || churner.run(shared, &churned[kind]).map_err(|e| shared.abort(e));
                (kind, scope.spawn(churn))
            }));
            let interval = conductor.conduct(connections, self.backlog);
            for (kind, churner) in churners {
                churn_latencies[kind].extend(join(churner));
            }
            (interval, Latency::of(workers.into_iter().map(join)))
        });

        let mut ledger = shared.ledger();
        if workload.consumes() && (shared.phase() != Phase::Aborted || interval.starved) {
            ledger.close(plan);
        }
        if let (Err(error), 0) = (close_all(idle), ledger.faults.errors) {
            ledger.faults.add_error(error.context("an idle connection did not last"));
        }
        let churn_rate = u64::from(workload.churn_rate) * u64::from(workload.churners);
        let burst = (u64::from(workload.tx) * u64::from(workload.publishers)).max(1);
        let churn = workload.churn.iter().zip(churn_latencies).zip(&interval.churned);
        let churn = churn.map(|((&operation, latencies), &count)| ChurnReport {
            operation,
            rate: interval.rate(count),
            missed_rate: interval.falls_short(count, churn_rate, workload.churners.into()),
            latency: Latency::of(latencies),
        });
        Ok(Report {
            url: dialer.url.to_string(),
            consume_url: (destination.url != dialer.url).then(|| destination.url.to_string()),
            product: self.product,
            workload: workload.clone(),
            setup_seconds,
            seconds: interval.elapsed.as_secs_f64(),
            published: shared.published.load(SeqCst),
            confirmed: shared.confirmed.load(SeqCst),
            refused: shared.refused.load(SeqCst),
            delivered: shared.delivered.load(SeqCst) + shared.delivered_to_stalled.load(SeqCst),
            publish_rate: interval.rate(interval.published),
            missed_rate: workload.publishes()
                && interval.falls_short(interval.published, workload.rate.into(), burst),
            confirm_rate: interval.rate(interval.confirmed),
            delivery_rate: interval.rate(interval.delivered),
            latency,
            churn: churn.collect(),
            generator: generator_usage(&interval, threads),
            broker: broker.map(|broker| BrokerUsage {
                cpu_cores: interval.cores(interval.broker_cpu),
                cpu_ns_per_delivery: ns_each(interval.broker_cpu, interval.delivered),
                cpu_ns_per_publish: ns_each(interval.broker_cpu, interval.published),
                memory_before: broker.before,
                memory_ready,
                memory_peak: broker.peak,
                bytes_per_idle_connection: (workload.idle > 0).then(|| {
                    let before = broker.before.anonymous_bytes as f64;
                    (interval.memory.anonymous_bytes as f64 - before) / f64::from(workload.idle)
                }),
            }),
            faults: std::mem::take(&mut ledger.faults),
            cleanup_error: None,
        })
    }
}

fn generator_usage(interval: &Interval, threads: usize) -> GeneratorUsage {
    let working = interval.own_cpu.saturating_sub(interval.spun);
    GeneratorUsage {
        threads,
        cpu_cores: interval.cores(interval.own_cpu),
        spinning_cores: interval.cores(interval.own_cpu - working),
        cpu_ns_per_delivery: ns_each(working, interval.delivered),
        saturated: interval.cores(working) > 0.9 * threads.max(1) as f64,
    }
}

fn ns_each(time: Duration, count: u64) -> Option<f64> {
    (count > 0).then(|| time.as_nanos() as f64 / count as f64)
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// A core for each thread. A broker fills cores from the first, so the default starts at the last.
fn choose_cores(options: &Options) -> Result<Vec<CoreId>> {
    let mut cores: Vec<_> = options.cores.iter().map(|&id| CoreId { id }).collect();
    let allowed = core_affinity::get_core_ids().context("cannot list this process's cores")?;
    if let Some(core) = cores.iter().find(|core| !allowed.contains(core)) {
        return Err(anyhow!("--cores names core {}, which this process may not use", core.id));
    }
    if cores.is_empty() {
        cores.extend(allowed.into_iter().rev());
    }
    let threads = options.threads.map_or(options.cores.len(), usize::from).max(1);
    Ok(cores.into_iter().cycle().take(threads).collect())
}

fn pin(core: CoreId) -> Result<()> {
    ensure!(core_affinity::set_for_current(core), "cannot pin a thread to core {}", core.id);
    Ok(())
}

fn raise_descriptor_limit(workload: &Workload) -> Result<()> {
    let consumers = u64::from(workload.consumed_queues()) * u64::from(workload.consumers);
    let channels = consumers + u64::from(workload.publishers);
    let churners = workload.churn.len() as u64 * u64::from(workload.churners);
    let needed =
        channels.div_ceil(workload.channels.into()) + u64::from(workload.idle) + 2 * churners + 32;
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Some(limit) = maximum.filter(|&limit| limit < needed) {
        return Err(anyhow!("this run needs {needed} descriptors, and `ulimit -Hn` is {limit}"));
    }
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .context("cannot raise the descriptor limit")
}
