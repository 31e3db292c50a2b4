//! Why a packet or a connection is refused, in the terms of version 5.

use crate::amqp::{Fault, ReplyCode};
use crate::protocol::common::{Conversation, SHUTDOWN_REASON};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    pub const SUCCESS: Self = Self(0x00);
    pub const WITH_WILL: Self = Self(0x04);
    pub const NO_MATCHING_SUBSCRIBERS: Self = Self(0x10);
    pub const NO_SUBSCRIPTION_EXISTED: Self = Self(0x11);
    pub const UNSPECIFIED: Self = Self(0x80);
    pub const MALFORMED: Self = Self(0x81);
    pub const PROTOCOL_ERROR: Self = Self(0x82);
    pub const IMPLEMENTATION_SPECIFIC: Self = Self(0x83);
    pub const UNSUPPORTED_VERSION: Self = Self(0x84);
    pub const CLIENT_ID_INVALID: Self = Self(0x85);
    pub const BAD_CREDENTIALS: Self = Self(0x86);
    pub const NOT_AUTHORIZED: Self = Self(0x87);
    pub const SERVER_UNAVAILABLE: Self = Self(0x88);
    pub const SHUTTING_DOWN: Self = Self(0x8B);
    pub const BAD_AUTHENTICATION_METHOD: Self = Self(0x8C);
    pub const KEEP_ALIVE_TIMEOUT: Self = Self(0x8D);
    pub const SESSION_TAKEN_OVER: Self = Self(0x8E);
    pub const TOPIC_FILTER_INVALID: Self = Self(0x8F);
    pub const TOPIC_NAME_INVALID: Self = Self(0x90);
    pub const PACKET_ID_NOT_FOUND: Self = Self(0x92);
    pub const RECEIVE_MAXIMUM_EXCEEDED: Self = Self(0x93);
    pub const TOPIC_ALIAS_INVALID: Self = Self(0x94);
    pub const PACKET_TOO_LARGE: Self = Self(0x95);
    pub const QUOTA_EXCEEDED: Self = Self(0x97);
    pub const ADMINISTRATIVE_ACTION: Self = Self(0x98);

    #[inline]
    pub fn is_failure(self) -> bool {
        self.0 >= Self::UNSPECIFIED.0
    }

    /// For a fault that arose outside this protocol.
    pub fn of(fault: &Fault) -> Self {
        match (fault.code, fault.text.as_str()) {
            (ReplyCode::AccessRefused | ReplyCode::NotAllowed, _) => Self::NOT_AUTHORIZED,
            (ReplyCode::ResourceError, _) => Self::QUOTA_EXCEEDED,
            (ReplyCode::ConnectionForced, SHUTDOWN_REASON) => Self::SHUTTING_DOWN,
            (ReplyCode::ConnectionForced, Conversation::SILENCE_REASON) => Self::KEEP_ALIVE_TIMEOUT,
            (ReplyCode::ConnectionForced, _) => Self::ADMINISTRATIVE_ACTION,
            _ => Self::IMPLEMENTATION_SPECIFIC,
        }
    }
}

/// Boxed, so that the results of the hot path stay small.
#[derive(Debug)]
pub struct Problem(Box<(Reason, Fault)>);

impl Problem {
    #[cold]
    pub fn new(reason: Reason, text: impl Into<String>) -> Self {
        let code = match reason {
            Reason::MALFORMED | Reason::PACKET_TOO_LARGE => ReplyCode::FrameError,
            Reason::PROTOCOL_ERROR => ReplyCode::CommandInvalid,
            Reason::BAD_CREDENTIALS | Reason::NOT_AUTHORIZED => ReplyCode::AccessRefused,
            Reason::SESSION_TAKEN_OVER => ReplyCode::ConnectionForced,
            _ => ReplyCode::PreconditionFailed,
        };
        Self(Box::new((reason, Fault::new(code, text))))
    }

    #[cold]
    pub fn malformed(text: impl Into<String>) -> Self {
        Self::new(Reason::MALFORMED, text)
    }

    #[cold]
    pub fn protocol(text: impl Into<String>) -> Self {
        Self::new(Reason::PROTOCOL_ERROR, text)
    }

    pub fn reason(&self) -> Reason {
        self.0.0
    }

    pub fn text(&self) -> &str {
        &self.0.1.text
    }

    pub fn into_fault(self) -> Fault {
        self.0.1
    }
}

impl From<Fault> for Problem {
    #[cold]
    fn from(fault: Fault) -> Self {
        Self(Box::new((Reason::of(&fault), fault)))
    }
}
