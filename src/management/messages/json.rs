//! Messages as the API writes and reads them.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::amqp::json::AsJson;
use crate::amqp::{Properties, split_address};
use crate::management::body::{Arguments, BODY_LIMIT_BYTES, Name, Whole};
use crate::management::object::{Columns, Object, fields};
use crate::management::{Error, Result};
use crate::message::Message;
use crate::protocol::proxy::Fetched;

/// A response takes no more messages once they come to this, or to this share of the memory limit.
const FULL_BYTES: u64 = 64 << 20;
const FULL_SHARE: u64 = 16;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    Auto,
    Base64,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum PayloadEncoding {
    String,
    Base64,
}

impl PayloadEncoding {
    pub fn decode(self, payload: String) -> Result<Vec<u8>> {
        match self {
            Self::String => Ok(payload.into_bytes()),
            Self::Base64 => STANDARD
                .decode(payload.split_ascii_whitespace().collect::<String>())
                .map_err(|error| Error::bad_request(format!("payload: not base64: {error}"))),
        }
    }
}

pub(super) struct Listing {
    pub items: Vec<String>,
    encoding: Encoding,
    most_body_bytes: usize,
    bytes: usize,
    pub full_bytes: usize,
}

impl Listing {
    pub fn new(encoding: Encoding, truncate: Option<u64>, memory_limit: u64) -> Self {
        let full_bytes = FULL_BYTES.min(memory_limit / FULL_SHARE) as usize;
        let most_body_bytes = truncate.map_or(usize::MAX, |bytes| bytes as usize);
        Self { items: Vec::new(), encoding, most_body_bytes, bytes: 0, full_bytes }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.full_bytes
    }

    /// With `counted`, each says how many messages were left behind it.
    pub fn with(mut self, fetched: &[Fetched], counted: bool) -> Self {
        for run in fetched {
            for (message, behind) in run.messages().zip((0..run.messages().len()).rev()) {
                let mut item = Columns::All.item(|out| {
                    self.write(message, out);
                    out.put("redelivered", run.redelivered);
                    out.put_optional(
                        "message_count",
                        counted.then_some(run.remaining as usize + behind),
                    );
                });
                item.shrink_to_fit();
                self.bytes += item.len();
                self.items.push(item);
            }
        }
        self
    }

    fn write(&self, message: Message<'_>, out: &mut Object<'_>) {
        let mut body = Vec::with_capacity(message.body.len().min(self.most_body_bytes));
        for slice in message.body.slices() {
            body.extend_from_slice(&slice[..slice.len().min(self.most_body_bytes - body.len())]);
        }
        let text = str::from_utf8(&body).ok().filter(|_| self.encoding == Encoding::Auto);
        let (exchange, routing_key) = split_address(message.address);
        fields!(out, {
            "payload_bytes": message.body.len(),
            "exchange": AsJson(exchange),
            "routing_key": AsJson(routing_key),
            "payload": text.map_or_else(|| Cow::Owned(STANDARD.encode(&body)), Cow::Borrowed),
            "payload_encoding": if text.is_some() { "string" } else { "base64" },
        });
        let properties = Properties::try_parse(message.properties).unwrap_or_default();
        out.nest("properties", |out| put_properties(out, properties));
    }
}

/// Lists the properties once, for both directions.
macro_rules! properties {
    (texts: $($text:ident = $name:literal),+; numbers: $($number:ident),+) => {
        #[derive(Default, Deserialize)]
        struct Given {
            headers: Option<Arguments>,
            $(#[serde(rename = $name)] $text: Option<Name>,)+
            $($number: Option<Whole>,)+
        }

        /// Encoded. Old clients write no properties as `[]`.
        pub(super) fn properties_from(text: &RawValue) -> Result<Vec<u8>> {
            if text.get().len() > BODY_LIMIT_BYTES {
                return Err(Error::bad_request(format!("over {BODY_LIMIT_BYTES} bytes of JSON")));
            }
            let value: &Value = &serde_json::from_str(text.get())
                .map_err(|error| Error::bad_request(error.to_string()))?;
            let given: Given = match value {
                Value::Array(items) if items.is_empty() => Given::default(),
                _ => serde_path_to_error::deserialize(value)
                    .map_err(|error| Error::bad_request(error.to_string()))?,
            };
            let out_of_range = |name| Error::bad_request(format!("{name}: out of range"));
            let properties = Properties {
                headers: given.headers.as_ref().map(|headers| headers.0.as_table()),
                $($text: given.$text.as_ref().map(|text| text.0.as_bytes()),)+
                $($number: (given.$number.map(|number| number.0.try_into()).transpose())
                    .map_err(|_| out_of_range(stringify!($number)))?,)+
            };
            Ok(properties.to_vec())
        }

        fn put_properties(out: &mut Object<'_>, properties: Properties<'_>) {
            out.put_optional("headers", properties.headers.map(AsJson));
            $(out.put_optional($name, properties.$text.map(AsJson));)+
            $(out.put_optional(stringify!($number), properties.$number);)+
        }
    };
}

properties! {
    texts: content_type = "content_type", content_encoding = "content_encoding",
        correlation_id = "correlation_id", reply_to = "reply_to", expiration = "expiration",
        message_id = "message_id", kind = "type", user_id = "user_id", app_id = "app_id",
        cluster_id = "cluster_id";
    numbers: delivery_mode, priority, timestamp
}
