//! The checks that a message passes before it is routed, whichever way it came.

use super::{Extras, Sender};
use crate::amqp::{BASIC_CLASS, ContentHeader, Fault, Properties, ReplyCode, Table};
use crate::auth::{Access, Permits};
use crate::catalog::Vhost;
use crate::config::Config;
use crate::message::{Body, Message};
use crate::shard::channel::Origin;
use crate::shard::{Channel, Shard};

/// Validates a content header. Returns its headers, whether it is persistent, and any extras.
#[inline(always)]
pub fn check<'a>(
    header: &ContentHeader<'a>,
    access: &Access,
    config: &Config,
) -> Result<(Table<'a>, bool, Option<Extras<'a>>), Fault> {
    if header.class != BASIC_CLASS {
        return Err(wrong_class(header.class));
    }
    if header.body_size > config.max_message_size {
        return Err(too_large(header.body_size, config.max_message_size));
    }
    if header.properties.len() > most_property_bytes(config) {
        return Err(properties_too_large(header.properties.len(), config));
    }
    let properties = Properties::parse(header.properties)?;
    let extras = Extras::of(&properties)?;
    if let Some(user_id) = properties.user_id {
        access.check_user_id(user_id)?;
    }
    Ok((properties.headers.unwrap_or(Table::EMPTY), properties.is_persistent(), extras))
}

/// Properties cannot be split over frames, and some clients hang up on too large a one. So they must
/// leave room for the headers that the broker adds, such as `x-death` and `x-stream-offset`.
#[inline(always)]
fn most_property_bytes(config: &Config) -> usize {
    (config.frame_max - (config.frame_max / 4).min(4096)) as usize
}

#[cold]
fn properties_too_large(size: usize, config: &Config) -> Fault {
    let most = most_property_bytes(config);
    let text =
        format!("properties of {size} bytes are over the {most} that frame_max has room for");
    Fault::new(ReplyCode::PreconditionFailed, text)
}

#[cold]
fn wrong_class(class: u16) -> Fault {
    let text = format!(
        "expected content header for class {BASIC_CLASS}, got one for class {class} instead"
    );
    Fault::new(ReplyCode::UnexpectedFrame, text)
}

#[cold]
fn too_large(size: u64, limit: u64) -> Fault {
    let text = format!("message size {size} is larger than configured max size {limit}");
    Fault::new(ReplyCode::PreconditionFailed, text)
}

/// A message that did not come in AMQP's frames. All but a body in pieces will be copied.
pub struct Outgoing<'a> {
    /// As in a [`Message`].
    pub address: &'a [u8],
    pub properties: &'a [u8],
    pub body: Body<'a>,
    pub mandatory: bool,
}

/// Publishes it under the same rules as one that did, and returns its weight.
#[inline]
pub fn publish_for(
    channel: &mut Channel,
    Outgoing { address, properties, body, mandatory }: Outgoing<'_>,
    (access, permits, vhost): (&Access, &mut Permits, &Vhost),
    config: &Config,
    shard: &mut Shard,
) -> Result<usize, Fault> {
    if !access.publishes_freely() {
        permits.check(access, vhost, address)?;
    }
    let header = ContentHeader { class: BASIC_CLASS, body_size: body.len() as u64, properties };
    let (headers, persistent, extras) = check(&header, access, config)?;
    let published_ms = shard.clock().unix_ms;
    let message = Message { address, properties, notes: &[], body, persistent, published_ms };
    let origin = Origin { buffer: None, headers, copies: None, mandatory };
    match extras {
        None => channel.publish(message, origin, vhost, shard)?,
        Some(extras) => {
            let sender = Sender { access, vhost, reply_name: None };
            extras.publish(message, origin, sender, channel, shard)?;
        }
    }
    Ok(message.weight())
}
