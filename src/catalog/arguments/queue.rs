//! The arguments of a queue: one row each, from which its checks and its settings follow.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::checks::{self, Checked};
use super::{Comparison, check_names_exchange, invalid, refusal};
use crate::amqp::{Fault, Table, Value};
use crate::catalog::{DeadLetter, Overflow, QueueKind, QueueSettings, QueueSpec, Retention};

const TYPE: &str = "x-queue-type";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const SEGMENT_SIZE: &str = "x-stream-max-segment-size-bytes";
const FILTER_SIZE: &str = "x-stream-filter-size-bytes";

/// RabbitMQ's bound.
pub const MOST_SEGMENT_BYTES: i64 = 3_000_000_000;

/// RabbitMQ's default. It holds here only where the message then has somewhere to go.
const DEFAULT_DELIVERY_LIMIT: i64 = 20;

/// The settings so far, and what only a later row or the end can make sense of.
#[derive(Default)]
struct Draft {
    settings: QueueSettings,
    at_least_once: bool,
    delivery_limit: Option<i64>,
    max_age_ms: Option<u64>,
}

/// Checks a value, and only if it passes writes down what it means.
type Read = fn(Value<'_>, &mut Draft) -> Checked<()>;

struct Argument {
    name: &'static str,
    takers: Takers,
    read: Read,
}

/// The types of queue that accept an argument, which also compare it on a redeclare. The number
/// is its turn in a quorum queue's comparison. The others compare in the order of the rows.
#[derive(Clone, Copy)]
enum Takers {
    Classic,
    Quorum(u8),
    Both(u8),
    Streams,
    All(u8),
    /// All accept it and none compares it.
    Any,
}

const fn row(name: &'static str, takers: Takers, read: Read) -> Argument {
    Argument { name, takers, read }
}

fn set<T>(field: &mut T, value: T) -> Checked<()> {
    *field = value;
    Ok(())
}

/// In the order of checking. Rows that set nothing tune RabbitMQ's internals.
const ARGUMENTS: &[Argument] = {
    use Takers::*;
    use checks::*;
    &[
        row("x-expires", Both(3), |value, draft| {
            set(&mut draft.settings.expires_ms, Some(not_zero(duration_ms(value)?)?))
        }),
        row("x-message-ttl", Both(13), |value, draft| {
            set(&mut draft.settings.message_ttl_ms, Some(duration_ms(value)?))
        }),
        row(DEAD_LETTER_EXCHANGE, Both(0), |value, draft| {
            let exchange = Arc::from(exchange_name(value)?);
            let dead_letter = DeadLetter { exchange, routing_key: None, insistent: false };
            set(&mut draft.settings.dead_letter, Some(dead_letter))
        }),
        row("x-dead-letter-routing-key", Both(1), |value, draft| {
            let key = short_text(value)?;
            let dead_letter = draft.settings.dead_letter.as_mut();
            let dead_letter = dead_letter.ok_or("routing_key_but_no_dlx_defined")?;
            set(&mut dead_letter.routing_key, Some(key.into()))
        }),
        row("x-dead-letter-strategy", Quorum(2), |value, draft| {
            let strategies = [("at-most-once", false), ("at-least-once", true)];
            set(&mut draft.at_least_once, choice(value, &strategies, "invalid_dlx_strategy")?)
        }),
        row("x-max-length", Both(4), |value, draft| {
            set(&mut draft.settings.max_length, Some(count(value)?))
        }),
        row("x-max-length-bytes", All(5), |value, draft| {
            set(&mut draft.settings.max_bytes, Some(count(value)?))
        }),
        row("x-max-in-memory-length", Quorum(6), |value, _| count(value).map(drop)),
        row("x-max-in-memory-bytes", Quorum(7), |value, _| count(value).map(drop)),
        // RabbitMQ reads a maximum of zero as one.
        row("x-max-priority", Classic, |value, draft| {
            set(&mut draft.settings.max_priority, priority(value)?.max(1))
        }),
        row("x-overflow", Both(8), |value, draft| {
            let modes = [
                ("drop-head", Overflow::DropHead),
                ("reject-publish", Overflow::RejectPublish),
                ("reject-publish-dlx", Overflow::RejectPublishDlx),
            ];
            set(&mut draft.settings.overflow, choice(value, &modes, "invalid_overflow")?)
        }),
        row("x-queue-mode", Classic, |value, _| match text(value)? {
            b"default" | b"lazy" => Ok(()),
            _ => Err(unsupported("mode", value)),
        }),
        row("x-queue-version", Classic, |value, _| match count(value)? {
            1 | 2 => Ok(()),
            _ => Err(unsupported("version", value)),
        }),
        row("x-single-active-consumer", Both(9), |value, draft| {
            set(&mut draft.settings.single_active_consumer, flag(value)?)
        }),
        // Read ahead of the rest, since it decides which of them apply.
        row(TYPE, All(10), |_, _| Ok(())),
        row("x-quorum-initial-group-size", Quorum(11), |value, _| {
            not_zero(count(value)?).map(drop)
        }),
        row("x-queue-master-locator", Classic, |_, _| Ok(())),
        row("x-queue-leader-locator", All(14), |value, _| match text(value)? {
            b"client-local" | b"balanced" | b"random" | b"least-leaders" | b"min-masters" => Ok(()),
            _ => Err("invalid_queue_locator_arg".into()),
        }),
        row("x-delivery-limit", Quorum(12), |value, draft| {
            set(&mut draft.delivery_limit, value.as_i64())
        }),
        row("x-consumer-timeout", Any, |value, draft| {
            set(&mut draft.settings.consumer_timeout_ms, timeout_ms(value))
        }),
        row("x-max-age", Streams, |value, draft| {
            set(&mut draft.max_age_ms, Some(age_ms(text(value)?).ok_or("invalid_max_age")?))
        }),
        row(SEGMENT_SIZE, Streams, |value, _| count(value).map(drop)),
        row("x-initial-cluster-size", Streams, |value, _| not_zero(count(value)?).map(drop)),
    ]
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    fn parse(arguments: Table<'_>) -> Checked<Self> {
        arguments.get(TYPE.as_bytes()).map_or(Ok(Self::Classic), Self::read)
    }

    pub fn named(name: &str) -> Result<Self, Fault> {
        Self::read(name.into()).map_err(refusal)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }

    /// Applies it as a vhost's default. A queue that cannot be of this type stays classic.
    pub fn complete(self, spec: &QueueSpec) -> Cow<'_, QueueSpec> {
        let lasting = spec.durable && !spec.exclusive && !spec.auto_delete;
        let mut spec = Cow::Borrowed(spec);
        if self != Self::Classic
            && lasting
            && spec.arguments.as_table().get(TYPE.as_bytes()).is_none()
        {
            spec.to_mut().arguments.push(TYPE, self.name().into());
        }
        spec
    }

    fn read(value: Value<'_>) -> Checked<Self> {
        match checks::text(value)? {
            // Some releases of RabbitMQ export a missing type as "undefined".
            b"classic" | b"undefined" => Ok(Self::Classic),
            b"quorum" => Ok(Self::Quorum),
            b"stream" => Ok(Self::Stream),
            _ => Err(checks::unsupported("type", value)),
        }
    }

    pub fn of(arguments: Table<'_>) -> Self {
        Self::parse(arguments).unwrap_or(Self::Classic)
    }

    /// RabbitMQ's name for it, in errors and metrics.
    pub fn module(self) -> &'static str {
        match self {
            Self::Classic => "rabbit_classic_queue",
            Self::Quorum => "rabbit_quorum_queue",
            Self::Stream => "rabbit_stream_queue",
        }
    }

    fn takes(self, argument: &Argument) -> bool {
        matches!(
            (self, argument.takers),
            (_, Takers::All(_) | Takers::Any)
                | (Self::Classic, Takers::Classic | Takers::Both(_))
                | (Self::Quorum, Takers::Quorum(_) | Takers::Both(_))
                | (Self::Stream, Takers::Streams)
        )
    }

    /// When the argument is compared, if at all. Of equal turns, the earlier row goes first.
    fn turn(self, argument: &Argument) -> Option<u8> {
        match (self, argument.takers) {
            (_, Takers::Any) => None,
            (Self::Quorum, Takers::Quorum(turn) | Takers::Both(turn) | Takers::All(turn)) => {
                Some(turn)
            }
            _ => self.takes(argument).then_some(0),
        }
    }

    pub(super) fn refuses(self, name: &str, queue: &str) -> Fault {
        refusal(format!("invalid arg '{name}' for {queue} of queue type {}", self.module()))
    }
}

/// Reads every argument that the type takes, and returns the first problem along with the rest.
fn read(arguments: Table<'_>, of: QueueType) -> (Draft, Option<(&'static str, String)>) {
    let (mut draft, mut first_problem) = (Draft::default(), None);
    for argument in ARGUMENTS.iter().filter(|argument| of.takes(argument)) {
        if let Some(value) = arguments.get(argument.name.as_bytes())
            && let Err(problem) = (argument.read)(value, &mut draft)
        {
            first_problem.get_or_insert((argument.name, problem));
        }
    }
    (draft, first_problem)
}

impl QueueSettings {
    /// An argument that a declare would be refused for counts as absent.
    pub fn from_arguments(arguments: Table<'_>) -> Self {
        let of = QueueType::of(arguments);
        let Draft { mut settings, at_least_once, delivery_limit, max_age_ms } =
            read(arguments, of).0;
        if of == QueueType::Stream {
            let max_bytes = settings.max_bytes.take();
            settings.kind = QueueKind::Stream(Retention { max_bytes, max_age_ms });
        }
        if of == QueueType::Quorum {
            settings.kind = QueueKind::Quorum;
            // RabbitMQ accepts this mode for a quorum queue, and then uses its default.
            if settings.overflow == Overflow::RejectPublishDlx {
                settings.overflow = Overflow::DropHead;
            }
            let default_limit = settings.dead_letter.as_ref().map(|_| DEFAULT_DELIVERY_LIMIT);
            settings.delivery_limit =
                delivery_limit.or(default_limit).and_then(|limit| limit.try_into().ok());
            if let Some(dead_letter) = &mut settings.dead_letter {
                dead_letter.insistent =
                    at_least_once && settings.overflow == Overflow::RejectPublish;
            }
        }
        settings
    }
}

pub fn check_may_be_unnamed(arguments: Table<'_>) -> Result<(), Fault> {
    match QueueType::of(arguments) {
        QueueType::Classic => Ok(()),
        of => Err(refusal(format!("Cannot declare a server-named queue for type {}", of.module()))),
    }
}

/// The checks of a declare that makes a queue, which `queue` describes.
pub fn check_new(spec: &QueueSpec, queue: &str) -> Result<(), Fault> {
    let arguments = spec.arguments.as_table();
    check_names_exchange(DEAD_LETTER_EXCHANGE, arguments, queue)?;
    let of = QueueType::parse(arguments).map_err(|problem| invalid(TYPE, queue, &problem))?;
    if let Some((name, problem)) = read(arguments, of).1 {
        return Err(invalid(name, queue, &problem));
    }
    let row_of = |(name, _)| ARGUMENTS.iter().find(|argument| argument.name.as_bytes() == name);
    let mut foreign =
        arguments.iter().filter_map(row_of).filter(|it| !of.takes(it)).map(|it| it.name);
    // RabbitMQ sorts the table when it has to add the type.
    let first =
        if arguments.get(TYPE.as_bytes()).is_some() { foreign.next() } else { foreign.min() };
    if let Some(name) = first {
        return Err(of.refuses(name, queue));
    }
    let property = match of {
        QueueType::Classic => return Ok(()),
        _ if spec.auto_delete => "auto-delete",
        _ if spec.exclusive => "exclusive-owner",
        _ if !spec.durable => "non-durable",
        QueueType::Quorum => return Ok(()),
        QueueType::Stream => return check_stream_sizes(arguments),
    };
    Err(refusal(format!("invalid property '{property}' for {queue}")))
}

fn check_stream_sizes(arguments: Table<'_>) -> Result<(), Fault> {
    let is_outside = |name: &str, least, most| {
        let value = arguments.get(name.as_bytes());
        value.is_some_and(|value| value.as_i64().is_none_or(|size| size < least || size > most))
    };
    if is_outside(SEGMENT_SIZE, 0, MOST_SEGMENT_BYTES) {
        Err(refusal(format!("Exceeded max value for {SEGMENT_SIZE}")))
    } else if is_outside(FILTER_SIZE, 16, 255) {
        Err(refusal(format!("Invalid value for  {FILTER_SIZE}")))
    } else {
        Ok(())
    }
}

pub fn check_equivalent(
    compare: &Comparison<impl Fn() -> String>,
    received: Table<'_>,
    current: Table<'_>,
) -> Result<(), Fault> {
    if received == current {
        return Ok(());
    }
    let of = QueueType::of(current);
    let differences = ARGUMENTS.iter().filter_map(|argument| {
        let turn = of.turn(argument)?;
        let absent = (argument.name == TYPE).then_some(Value::LongStr(b"classic"));
        let values = [received, current].map(|it| it.get(argument.name.as_bytes()).or(absent));
        Some((turn, compare.argument(argument.name, values).err()?))
    });
    differences.min_by_key(|difference| difference.0).map_or(Ok(()), |(_, fault)| Err(fault))
}
