//! The properties of the basic class: a word of flags, then the values that are present.

use super::Fault;
use super::wire::{Decoded, Malformed, Reader, Writer, wire_type};

/// Fields come in groups, so that one test of the flags passes over a group that is absent.
macro_rules! properties {
    ($([$($bit:literal $field:ident: $type:ident),*])*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $($(pub $field: Option<wire_type!('a, $type)>,)*)*
        }

        impl<'a> Properties<'a> {
            #[inline(always)]
            fn read(mut reader: Reader<'a>) -> Decoded<Self> {
                let mut properties = Self::default();
                let flags = reader.short()?;
                if flags & !(0 $($(| 1 << $bit)*)*) != 0 {
                    return Err(Malformed::UnknownProperty);
                }
                $(if flags & (0 $(| 1 << $bit)*) != 0 {
                    $(if flags & (1 << $bit) != 0 {
                        properties.$field = Some(reader.$type()?);
                    })*
                })*
                reader.finish()?;
                Ok(properties)
            }

            /// These, and the other's where these have none.
            pub fn or(self, other: Self) -> Self {
                Self { $($($field: self.$field.or(other.$field),)*)* }
            }

            /// Appends the flags and the values. Short strings are cut to 255 bytes.
            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                writer.short(0 $($(| (u16::from(self.$field.is_some()) << $bit))*)*);
                $($(if let Some(value) = self.$field {
                    writer.$type(value);
                })*)*
            }
        }
    };
}

properties! {
    [15 content_type: shortstr, 14 content_encoding: shortstr, 13 headers: table]
    [12 delivery_mode: octet]
    [
        11 priority: octet, 10 correlation_id: shortstr, 9 reply_to: shortstr,
        8 expiration: shortstr, 7 message_id: shortstr, 6 timestamp: longlong, 5 kind: shortstr,
        4 user_id: shortstr, 3 app_id: shortstr, 2 cluster_id: shortstr
    ]
}

impl<'a> Properties<'a> {
    /// The encoding of no properties at all.
    pub const NONE: &'static [u8] = &[0, 0];

    /// Validates the flags and values of a content header. Always inlined, so that the fields that
    /// a caller ignores are never stored.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Fault> {
        Self::read(Reader::new(bytes)).map_err(|why| why.fault("message properties"))
    }

    /// Like [`parse`](Self::parse) without the error, to go with [`Frame::split`](super::Frame::split).
    #[inline(always)]
    pub fn try_parse(bytes: &'a [u8]) -> Option<Self> {
        Self::read(Reader::new(bytes)).ok()
    }

    #[inline]
    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }

    /// The `expiration`, if it is a valid one.
    pub fn ttl_ms(&self) -> Option<u64> {
        str::from_utf8(self.expiration?).ok()?.parse::<i64>().ok()?.try_into().ok()
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.encode(&mut out);
        out
    }
}
