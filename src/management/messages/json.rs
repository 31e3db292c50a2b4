//! Messages as the API writes and reads them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::amqp::{Properties, split_address};
use crate::management::body::{Arguments, BODY_LIMIT_BYTES, Name, Whole};
use crate::management::tables::{table_to_json, text_to_json};
use crate::management::{Error, Result};
use crate::message::Message;
use crate::protocol::proxy::Fetched;

/// A response takes no more messages once they come to this.
const FULL_BYTES: usize = 64 << 20;

/// What the JSON of a message takes in memory besides its own bytes.
const ITEM_BYTES: usize = 1024;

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
    pub items: Vec<Value>,
    encoding: Encoding,
    most_body_bytes: usize,
    bytes: usize,
}

impl Listing {
    pub fn new(encoding: Encoding, truncate: Option<u64>) -> Self {
        let most_body_bytes = truncate.map_or(usize::MAX, |bytes| bytes as usize);
        Self { items: Vec::new(), encoding, most_body_bytes, bytes: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES
    }

    /// With `counted`, each says how many messages were left behind it.
    pub fn with(mut self, fetched: &[Fetched], counted: bool) -> Self {
        for run in fetched {
            for (message, behind) in run.messages().zip((0..run.messages().len()).rev()) {
                let mut item = self.item(message);
                item["redelivered"] = run.redelivered.into();
                if counted {
                    item["message_count"] = (run.remaining as usize + behind).into();
                }
                self.items.push(item);
            }
        }
        self
    }

    fn item(&mut self, message: Message<'_>) -> Value {
        let mut body = Vec::with_capacity(message.body.len().min(self.most_body_bytes));
        for slice in message.body.slices() {
            body.extend_from_slice(&slice[..slice.len().min(self.most_body_bytes - body.len())]);
        }
        self.bytes += ITEM_BYTES + message.properties.len() + body.len();
        let text = str::from_utf8(&body).ok().filter(|_| self.encoding == Encoding::Auto);
        let (exchange, routing_key) = split_address(message.address);
        json!({
            "payload_bytes": message.body.len(),
            "exchange": text_to_json(exchange),
            "routing_key": text_to_json(routing_key),
            "properties": properties_to_json(Properties::try_parse(message.properties).unwrap_or_default()),
            "payload": text.map_or_else(|| STANDARD.encode(&body), str::to_owned),
            "payload_encoding": if text.is_some() { "string" } else { "base64" },
        })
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

        fn properties_to_json(properties: Properties<'_>) -> Value {
            let fields = [
                ("headers", properties.headers.map(table_to_json)),
                $(($name, properties.$text.map(text_to_json)),)+
                $((stringify!($number), properties.$number.map(Value::from)),)+
            ];
            let present = fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
            Map::from_iter(present).into()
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
