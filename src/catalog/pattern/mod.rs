//! The regular expressions of permissions and policies.
//!
//! As with RabbitMQ's PCRE, a pattern matches anywhere in a name unless it is anchored, works on
//! bytes, and may look around.

mod pcre;
mod search;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::arguments::refusal;
use crate::amqp::Fault;
use search::Search;

const MOST_TEXT_BYTES: usize = 8192;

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
    Search(Arc<Search>),
    AnyOf(Arc<[Pattern]>),
}

impl Pattern {
    pub fn new(text: &str) -> Result<Self, Fault> {
        Self::compile(text, text)
    }

    pub fn anything() -> Self {
        Self { text: ".*".into(), test: Test::Anything }
    }

    pub(super) fn nothing() -> Self {
        Self { text: "^$".into(), test: Test::OnlyEmpty }
    }

    /// Each `{name}` stands for its value, taken literally.
    pub fn expand(text: &str, variables: &[(&str, &str)]) -> Result<Self, Fault> {
        // Escaping also keeps one value from being read as the next variable.
        let expression = variables.iter().fold(text.to_owned(), |expression, (name, value)| {
            expression.replace(&format!("{{{name}}}"), &fancy_regex::escape(value))
        });
        Self::compile(text, &expression)
    }

    /// Grants what any of these does.
    pub fn any_grant(mut patterns: Vec<Self>) -> Self {
        if patterns.iter().any(Self::grants_everything) {
            return Self::anything();
        }
        // The text must mean the same, since it may be expanded again.
        patterns.retain(|pattern| !pattern.text.is_empty());
        let texts = Vec::from_iter(patterns.iter().map(|pattern| format!("(?:{})", pattern.text)));
        Self { text: texts.join("|").into(), test: Test::AnyOf(patterns.into()) }
    }

    fn compile(text: &str, expression: &str) -> Result<Self, Fault> {
        if expression.len() > MOST_TEXT_BYTES {
            return Err(refusal(format!("a pattern may have at most {MOST_TEXT_BYTES} bytes")));
        }
        let test = match expression {
            "" | "^" | ".*" | "^.*" => Test::Anything,
            "^$" => Test::OnlyEmpty,
            _ => Search::new(&pcre::translate(expression))
                .map(|search| Test::Search(search.into()))
                .map_err(|problem| refusal(format!("invalid pattern '{text}': {problem}")))?,
        };
        Ok(Self { text: text.into(), test })
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// What every name that matches begins with.
    pub(super) fn prefix(&self) -> &[u8] {
        if let Test::Search(search) = &self.test { &search.prefix } else { &[] }
    }

    /// A search that runs out of backtracking counts as no match.
    pub fn is_match(&self, name: &[u8]) -> bool {
        self.is_match_counting(name, &mut 0)
    }

    /// Adds the work to `steps`, of which each is some nanoseconds.
    pub(super) fn is_match_counting(&self, name: &[u8], steps: &mut usize) -> bool {
        match &self.test {
            Test::Anything => true,
            Test::OnlyEmpty => name.is_empty(),
            Test::Search(search) => search.is_match(name, steps),
            Test::AnyOf(patterns) => patterns.iter().any(|pattern| pattern.grants(name)),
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
