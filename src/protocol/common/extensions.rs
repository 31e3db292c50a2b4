//! The properties by which a publish asks for one of RabbitMQ's extensions.

use crate::amqp::{Array, Fault, Properties, ReplyCode, Table, TableBuf, Value, split_address};
use crate::auth::Access;
use crate::catalog::Vhost;
use crate::message::{Message, Notes};
use crate::shard::channel::Origin;
use crate::shard::{Channel, Shard};

/// What a client consumes from, and names as `reply_to`, to get direct replies.
pub const PSEUDO_QUEUE: &[u8] = b"amq.rabbitmq.reply-to";

/// RabbitMQ's limit: ten years.
const MAX_EXPIRATION_MS: u64 = 315_360_000_000;

/// Room for the name of a reply queue, or for what notes add to a `BCC` header.
const HEAD_GROWTH_BYTES: usize = 64;

#[cold]
pub fn refusal(text: impl Into<String>) -> Fault {
    Fault::new(ReplyCode::PreconditionFailed, text)
}

/// What keeps a message from simply being routed by its key and forwarded as it came.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    cc: Option<Array<'a>>,
    bcc: Option<Array<'a>>,
    pub wants_direct_reply: bool,
}

pub struct Sender<'a> {
    pub access: &'a Access,
    pub vhost: &'a Vhost,
    /// Where its channel takes direct replies.
    pub reply_name: Option<&'a [u8]>,
}

impl<'a> Extras<'a> {
    /// Validates the properties that the broker acts on.
    #[inline(always)]
    pub fn of(properties: &Properties<'a>) -> Result<Option<Self>, Fault> {
        if let Some(expiration) = properties.expiration {
            check_expiration(expiration)?;
        }
        let mut extras = match properties.headers {
            Some(headers) => Self::of_headers(headers)?,
            None => None,
        };
        if properties.reply_to == Some(PSEUDO_QUEUE) {
            extras.get_or_insert_default().wants_direct_reply = true;
        }
        Ok(extras)
    }

    fn of_headers(headers: Table<'a>) -> Result<Option<Self>, Fault> {
        let (mut cc, mut bcc) = (None, None);
        for (name, value) in headers.iter() {
            match name {
                b"CC" => cc = cc.or(Some(value)),
                b"BCC" => bcc = bcc.or(Some(value)),
                _ => {}
            }
        }
        if cc.is_none() && bcc.is_none() {
            return Ok(None);
        }
        Ok(Some(Self { cc: keys("CC", cc)?, bcc: keys("BCC", bcc)?, wants_direct_reply: false }))
    }

    #[inline(never)]
    pub fn publish(
        self,
        message: Message<'_>,
        origin: Origin<'_>,
        Sender { access, vhost, reply_name }: Sender<'_>,
        channel: &mut Channel,
        shard: &mut Shard,
    ) -> Result<(), Fault> {
        let (cc, bcc) = (self.cc.unwrap_or_default(), self.bcc.unwrap_or_default());
        let (notes, mut head) = (Notes { cc, bcc, died: false }, Vec::new());
        if !access.publishes_freely() {
            let exchange = vhost.find_exchange(split_address(message.address).0)?.def();
            access.check_copies(exchange, notes.keys())?;
        }
        let visible: TableBuf;
        let (mut message, mut origin) = (message, origin);
        origin.copies = Some(&notes).filter(|notes| notes.keys().next().is_some());
        if self.bcc.is_some() || self.wants_direct_reply {
            let mut properties = Properties::parse(message.properties)?;
            if self.bcc.is_some() {
                visible = origin.headers.iter().filter(|(name, _)| *name != b"BCC").collect();
                origin.headers = visible.as_table();
                properties.headers = Some(origin.headers);
            }
            if self.wants_direct_reply {
                let absent = || refusal("fast reply consumer does not exist");
                properties.reply_to = Some(reply_name.ok_or_else(absent)?);
            }
            head.reserve(message.properties.len() + HEAD_GROWTH_BYTES);
            properties.encode(&mut head);
            let properties_len = head.len();
            if !bcc.is_empty() {
                notes.encode(&mut head);
            }
            (message.properties, message.notes) = head.split_at(properties_len);
            origin.buffer = None;
        }
        channel.publish(message, origin, vhost, shard)
    }
}

fn keys<'a>(name: &str, header: Option<Value<'a>>) -> Result<Option<Array<'a>>, Fault> {
    match header {
        None => Ok(None),
        Some(Value::Array(keys)) => Ok(Some(keys)),
        Some(other) => Err(refusal(format!(
            "invalid message: {{unacceptable_type_in_header,\"{name}\",{}}}",
            other.type_name()
        ))),
    }
}

fn check_expiration(expiration: &[u8]) -> Result<(), Fault> {
    let negative = expiration.starts_with(b"-");
    let unsigned = &expiration[usize::from(negative || expiration.starts_with(b"+"))..];
    let (digits, rest) =
        unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let ms = digits
        .iter()
        .fold(0_u64, |ms, digit| ms.saturating_mul(10).saturating_add((digit - b'0').into()));
    let number = || String::from_utf8_lossy(digits).trim_start_matches('0').to_owned();
    let problem = match ms {
        _ if digits.is_empty() => "no_integer".to_owned(),
        _ if !rest.is_empty() => format!("{{leftover_string,\"{}\"}}", rest.escape_ascii()),
        1.. if negative => format!("{{value_negative,-{}}}", number()),
        ..=MAX_EXPIRATION_MS => return Ok(()),
        _ => format!("{{value_too_large,{}}}", number()),
    };
    let expiration = String::from_utf8_lossy(expiration);
    Err(refusal(format!("invalid expiration '{expiration}': {problem}")))
}
