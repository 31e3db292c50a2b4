//! The regular expressions of permissions and policies.
//!
//! As with RabbitMQ's PCRE, a pattern matches anywhere in a name unless it is anchored, works on
//! bytes, and may look around.

use std::fmt;
use std::sync::Arc;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::arguments::refusal;
use crate::amqp::Fault;

const MOST_TEXT_BYTES: usize = 8192;
const MOST_COMPILED_BYTES: usize = 1 << 20;
/// Shards do the matching, so this keeps it to about a millisecond. Only lookaround and
/// backreferences backtrack at all.
const MOST_BACKTRACKS: usize = 20_000;

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    text: Arc<str>,
    test: Test,
}

#[derive(Clone)]
enum Test {
    Anything,
    OnlyEmpty,
    Regex(Arc<Regex>),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Fault> {
        Self::compile(text, text)
    }

    pub fn anything() -> Self {
        Self { text: ".*".into(), test: Test::Anything }
    }

    /// Each `{name}` stands for its value, taken literally.
    pub(super) fn expand(text: &str, variables: &[(&str, &str)]) -> Result<Self, Fault> {
        // Escaping also keeps one value from being read as the next variable.
        let expression = variables.iter().fold(text.to_owned(), |expression, (name, value)| {
            expression.replace(&format!("{{{name}}}"), &fancy_regex::escape(value))
        });
        Self::compile(text, &expression)
    }

    fn compile(text: &str, expression: &str) -> Result<Self, Fault> {
        if expression.len() > MOST_TEXT_BYTES {
            return Err(refusal(format!("a pattern may have at most {MOST_TEXT_BYTES} bytes")));
        }
        let test = match expression {
            "" | "^" | ".*" | "^.*" => Test::Anything,
            "^$" => Test::OnlyEmpty,
            _ => RegexBuilder::new(expression)
                .bytes_mode(BytesMode::Ascii)
                .delegate_size_limit(MOST_COMPILED_BYTES)
                .delegate_dfa_size_limit(MOST_COMPILED_BYTES)
                .backtrack_limit(MOST_BACKTRACKS)
                .build()
                .map(|regex| Test::Regex(regex.into()))
                .map_err(|error| refusal(format!("invalid pattern '{text}': {error}")))?,
        };
        Ok(Self { text: text.into(), test })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// A search that runs out of backtracking counts as no match.
    pub fn is_match(&self, name: &[u8]) -> bool {
        match &self.test {
            Test::Anything => true,
            Test::OnlyEmpty => name.is_empty(),
            Test::Regex(regex) => regex.is_match(name).unwrap_or(false),
        }
    }

    /// Matches as a permission does, for which the empty pattern means `^$`.
    pub fn grants(&self, name: &[u8]) -> bool {
        if self.text.is_empty() { name.is_empty() } else { self.is_match(name) }
    }

    /// True only if it is evident.
    pub fn grants_everything(&self) -> bool {
        matches!(self.test, Test::Anything) && !self.text.is_empty()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Pattern {}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl TryFrom<String> for Pattern {
    type Error = Fault;

    fn try_from(text: String) -> Result<Self, Fault> {
        Self::new(&text)
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}
