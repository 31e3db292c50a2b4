//! Reply codes, and the error that carries one to the peer.

macro_rules! reply_codes {
    ($($variant:ident = $code:literal, $name:literal, $closes_connection:literal;)*) => {
        /// Why a channel or connection closed, or a message came back.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u16)]
        pub enum ReplyCode {
            $($variant = $code,)*
        }

        impl ReplyCode {
            /// The name that leads a reply text, such as `NOT_FOUND`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// Whether the specification calls it a hard error. The others close only a channel.
            pub fn closes_connection(self) -> bool {
                match self {
                    $(Self::$variant => $closes_connection,)*
                }
            }
        }
    };
}

reply_codes! {
    Success = 200, "REPLY_SUCCESS", false;
    ContentTooLarge = 311, "CONTENT_TOO_LARGE", false;
    NoRoute = 312, "NO_ROUTE", false;
    NoConsumers = 313, "NO_CONSUMERS", false;
    ConnectionForced = 320, "CONNECTION_FORCED", true;
    InvalidPath = 402, "INVALID_PATH", true;
    AccessRefused = 403, "ACCESS_REFUSED", false;
    NotFound = 404, "NOT_FOUND", false;
    ResourceLocked = 405, "RESOURCE_LOCKED", false;
    PreconditionFailed = 406, "PRECONDITION_FAILED", false;
    FrameError = 501, "FRAME_ERROR", true;
    SyntaxError = 502, "SYNTAX_ERROR", true;
    CommandInvalid = 503, "COMMAND_INVALID", true;
    ChannelError = 504, "CHANNEL_ERROR", true;
    UnexpectedFrame = 505, "UNEXPECTED_FRAME", true;
    ResourceError = 506, "RESOURCE_ERROR", true;
    NotAllowed = 530, "NOT_ALLOWED", true;
    NotImplemented = 540, "NOT_IMPLEMENTED", true;
    InternalError = 541, "INTERNAL_ERROR", true;
}

impl ReplyCode {
    pub fn code(self) -> u16 {
        self as u16
    }
}

/// An error as a peer is told of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} - {text}", code.name())]
pub struct Fault {
    pub code: ReplyCode,
    pub text: String,
}

impl Fault {
    #[cold]
    pub fn new(code: ReplyCode, text: impl Into<String>) -> Self {
        Self { code, text: text.into() }
    }

    /// The displayed form, cut to fit a short string.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        let end = (0..=255).rev().find(|&end| text.is_char_boundary(end));
        text.truncate(end.unwrap_or(0));
        text
    }
}
