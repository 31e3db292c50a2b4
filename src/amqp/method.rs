//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions, declared once.

use super::wire::{Decoded, Reader, Writer, wire_type};
use super::{Fault, FrameKind, ReplyCode, write_frame};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct MethodId {
    pub class: u16,
    pub method: u16,
}

impl MethodId {
    /// What a close carries when no method is to blame.
    pub const NONE: Self = Self { class: 0, method: 0 };

    /// The id that leads a method frame's payload, or [`NONE`](Self::NONE) if that is too short.
    #[inline]
    pub fn of(payload: &[u8]) -> Self {
        payload.first_chunk().map_or(Self::NONE, |&[c0, c1, m0, m1]| Self {
            class: u16::from_be_bytes([c0, c1]),
            method: u16::from_be_bytes([m0, m1]),
        })
    }
}

#[cold]
fn unknown_method(id: MethodId) -> Fault {
    let text = format!("unknown method {} of class {}", id.method, id.class);
    Fault::new(ReplyCode::NotImplemented, text)
}

/// A row is `class, method, "name", Variant { fields }`. Wire types in square brackets are reserved
/// fields, which are skipped when read and zero when written.
macro_rules! methods {
    ($(
        $class:literal, $method:literal, $name:literal, $variant:ident
        $([$($before:ident),*])? { $($field:ident: $type:ident),* } $([$($after:ident),*])?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Method<'a> {
            $($variant { $($field: wire_type!('a, $type)),* },)*
        }

        /// A decoder for each method, which gives `None` for any other and for bad input.
        #[allow(non_snake_case, dead_code)]
        pub(super) mod only {
            use super::*;
            $(
                #[inline(always)]
                pub fn $variant(payload: &[u8]) -> Option<Method<'_>> {
                    if *payload.first_chunk()? != u32::to_be_bytes($class << 16 | $method) {
                        return None;
                    }
                    read::$variant(payload).ok()
                }
            )*
        }

        #[allow(non_snake_case)]
        mod read {
            use super::*;
            $(
                #[inline(always)]
                pub fn $variant(payload: &[u8]) -> Decoded<Method<'_>> {
                    let mut reader = Reader::new(payload);
                    let _id = reader.long()?;
                    $($(reader.$before()?;)*)?
                    $(let $field = reader.$type()?;)*
                    $($(reader.$after()?;)*)?
                    reader.finish()?;
                    Ok(Method::$variant { $($field),* })
                }
            )*
        }

        impl MethodId {
            /// The method's name, such as `queue.declare`, if there is such a method.
            pub fn name(self) -> Option<&'static str> {
                match (self.class, self.method) {
                    $(($class, $method) => Some($name),)*
                    _ => None,
                }
            }
        }

        impl<'a> Method<'a> {
            /// Decodes the payload of a method frame.
            pub fn decode(payload: &'a [u8]) -> Result<Self, Fault> {
                Reader::new(payload).long().map_err(|why| why.fault("a method"))?;
                let id = MethodId::of(payload);
                let decoded = match (id.class, id.method) {
                    $(($class, $method) => read::$variant(payload),)*
                    _ => return Err(unknown_method(id)),
                };
                decoded.map_err(|why| why.fault(id.name().unwrap_or_default()))
            }

            /// Appends it as a whole frame. Short strings are cut to 255 bytes.
            pub fn encode(&self, channel: u16, out: &mut Vec<u8>) {
                write_frame(out, FrameKind::Method, channel, |out| {
                    let mut writer = Writer::new(out);
                    let id = self.id();
                    writer.short(id.class);
                    writer.short(id.method);
                    match *self {$(
                        Self::$variant { $($field),* } => {
                            $($(writer.$before(Default::default());)*)?
                            $(writer.$type($field);)*
                            $($(writer.$after(Default::default());)*)?
                        }
                    )*}
                });
            }

            #[inline]
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId { class: $class, method: $method },)*
                }
            }

            /// The name in the specification, such as `queue.declare`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }
        }
    };
}

impl Method<'_> {
    /// Whether a content header and a body follow it.
    pub fn has_content(&self) -> bool {
        matches!(
            self,
            Self::BasicPublish { .. }
                | Self::BasicReturn { .. }
                | Self::BasicDeliver { .. }
                | Self::BasicGetOk { .. }
        )
    }
}

methods! {
    10, 10, "connection.start", ConnectionStart {
        version_major: octet, version_minor: octet, server_properties: table,
        mechanisms: longstr, locales: longstr
    };
    10, 11, "connection.start-ok", ConnectionStartOk {
        client_properties: table, mechanism: shortstr, response: longstr, locale: shortstr
    };
    10, 20, "connection.secure", ConnectionSecure { challenge: longstr };
    10, 21, "connection.secure-ok", ConnectionSecureOk { response: longstr };
    10, 30, "connection.tune", ConnectionTune {
        channel_max: short, frame_max: long, heartbeat: short
    };
    10, 31, "connection.tune-ok", ConnectionTuneOk {
        channel_max: short, frame_max: long, heartbeat: short
    };
    10, 40, "connection.open", ConnectionOpen { virtual_host: shortstr } [shortstr, bit];
    10, 41, "connection.open-ok", ConnectionOpenOk [shortstr] {};
    10, 50, "connection.close", ConnectionClose {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    10, 51, "connection.close-ok", ConnectionCloseOk {};
    10, 60, "connection.blocked", ConnectionBlocked { reason: shortstr };
    10, 61, "connection.unblocked", ConnectionUnblocked {};
    10, 70, "connection.update-secret", ConnectionUpdateSecret {
        new_secret: longstr, reason: shortstr
    };
    10, 71, "connection.update-secret-ok", ConnectionUpdateSecretOk {};

    20, 10, "channel.open", ChannelOpen [shortstr] {};
    20, 11, "channel.open-ok", ChannelOpenOk [longstr] {};
    20, 20, "channel.flow", ChannelFlow { active: bit };
    20, 21, "channel.flow-ok", ChannelFlowOk { active: bit };
    20, 40, "channel.close", ChannelClose {
        reply_code: short, reply_text: shortstr, class_id: short, method_id: short
    };
    20, 41, "channel.close-ok", ChannelCloseOk {};

    30, 10, "access.request", AccessRequest {
        realm: shortstr, exclusive: bit, passive: bit, active: bit, write: bit, read: bit
    };
    30, 11, "access.request-ok", AccessRequestOk { ticket: short };

    40, 10, "exchange.declare", ExchangeDeclare [short] {
        exchange: shortstr, kind: shortstr, passive: bit, durable: bit, auto_delete: bit,
        internal: bit, nowait: bit, arguments: table
    };
    40, 11, "exchange.declare-ok", ExchangeDeclareOk {};
    40, 20, "exchange.delete", ExchangeDelete [short] {
        exchange: shortstr, if_unused: bit, nowait: bit
    };
    40, 21, "exchange.delete-ok", ExchangeDeleteOk {};
    40, 30, "exchange.bind", ExchangeBind [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, nowait: bit,
        arguments: table
    };
    40, 31, "exchange.bind-ok", ExchangeBindOk {};
    40, 40, "exchange.unbind", ExchangeUnbind [short] {
        destination: shortstr, source: shortstr, routing_key: shortstr, nowait: bit,
        arguments: table
    };
    40, 51, "exchange.unbind-ok", ExchangeUnbindOk {};

    50, 10, "queue.declare", QueueDeclare [short] {
        queue: shortstr, passive: bit, durable: bit, exclusive: bit, auto_delete: bit, nowait: bit,
        arguments: table
    };
    50, 11, "queue.declare-ok", QueueDeclareOk {
        queue: shortstr, message_count: long, consumer_count: long
    };
    50, 20, "queue.bind", QueueBind [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, nowait: bit, arguments: table
    };
    50, 21, "queue.bind-ok", QueueBindOk {};
    50, 30, "queue.purge", QueuePurge [short] { queue: shortstr, nowait: bit };
    50, 31, "queue.purge-ok", QueuePurgeOk { message_count: long };
    50, 40, "queue.delete", QueueDelete [short] {
        queue: shortstr, if_unused: bit, if_empty: bit, nowait: bit
    };
    50, 41, "queue.delete-ok", QueueDeleteOk { message_count: long };
    50, 50, "queue.unbind", QueueUnbind [short] {
        queue: shortstr, exchange: shortstr, routing_key: shortstr, arguments: table
    };
    50, 51, "queue.unbind-ok", QueueUnbindOk {};

    60, 10, "basic.qos", BasicQos { prefetch_size: long, prefetch_count: short, global: bit };
    60, 11, "basic.qos-ok", BasicQosOk {};
    60, 20, "basic.consume", BasicConsume [short] {
        queue: shortstr, consumer_tag: shortstr, no_local: bit, no_ack: bit, exclusive: bit,
        nowait: bit, arguments: table
    };
    60, 21, "basic.consume-ok", BasicConsumeOk { consumer_tag: shortstr };
    60, 30, "basic.cancel", BasicCancel { consumer_tag: shortstr, nowait: bit };
    60, 31, "basic.cancel-ok", BasicCancelOk { consumer_tag: shortstr };
    60, 40, "basic.publish", BasicPublish [short] {
        exchange: shortstr, routing_key: shortstr, mandatory: bit, immediate: bit
    };
    60, 50, "basic.return", BasicReturn {
        reply_code: short, reply_text: shortstr, exchange: shortstr, routing_key: shortstr
    };
    60, 60, "basic.deliver", BasicDeliver {
        consumer_tag: shortstr, delivery_tag: longlong, redelivered: bit, exchange: shortstr,
        routing_key: shortstr
    };
    60, 70, "basic.get", BasicGet [short] { queue: shortstr, no_ack: bit };
    60, 71, "basic.get-ok", BasicGetOk {
        delivery_tag: longlong, redelivered: bit, exchange: shortstr, routing_key: shortstr,
        message_count: long
    };
    60, 72, "basic.get-empty", BasicGetEmpty [shortstr] {};
    60, 80, "basic.ack", BasicAck { delivery_tag: longlong, multiple: bit };
    60, 90, "basic.reject", BasicReject { delivery_tag: longlong, requeue: bit };
    60, 100, "basic.recover-async", BasicRecoverAsync { requeue: bit };
    60, 110, "basic.recover", BasicRecover { requeue: bit };
    60, 111, "basic.recover-ok", BasicRecoverOk {};
    60, 120, "basic.nack", BasicNack { delivery_tag: longlong, multiple: bit, requeue: bit };

    85, 10, "confirm.select", ConfirmSelect { nowait: bit };
    85, 11, "confirm.select-ok", ConfirmSelectOk {};

    90, 10, "tx.select", TxSelect {};
    90, 11, "tx.select-ok", TxSelectOk {};
    90, 20, "tx.commit", TxCommit {};
    90, 21, "tx.commit-ok", TxCommitOk {};
    90, 30, "tx.rollback", TxRollback {};
    90, 31, "tx.rollback-ok", TxRollbackOk {};
}
