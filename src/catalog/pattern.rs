//! The regular expressions of permissions and policies.
//!
//! As with RabbitMQ's PCRE, a pattern matches anywhere in a name unless it is anchored, works on
//! bytes, and may look around.

use std::fmt;
use std::sync::Arc;

use fancy_regex::{BytesMode, Expr, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::arguments::refusal;
use crate::amqp::Fault;

const MOST_TEXT_BYTES: usize = 8192;
const MOST_COMPILED_BYTES: usize = 1 << 20;
/// The engine's own limits are for each part of a pattern, and count no step that goes forward.
const MOST_UNROLLED_ITEMS: usize = 2 * MOST_TEXT_BYTES;
/// Shards do the matching. Only lookaround and backreferences backtrack at all.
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
            _ => build(expression)
                .map(|regex| Test::Regex(regex.into()))
                .map_err(|problem| refusal(format!("invalid pattern '{text}': {problem}")))?,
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

fn build(expression: &str) -> Result<Regex, String> {
    let tree = Expr::parse_tree(expression).map_err(|error| error.to_string())?;
    // Each call is compiled as a copy of its group, so a few bytes could ask for any amount.
    if tree.contains_subroutines {
        return Err("calls of groups are not supported".into());
    }
    if unrolled_items(&tree.expr) > MOST_UNROLLED_ITEMS {
        return Err(format!("its repeats come to more than {MOST_UNROLLED_ITEMS} items"));
    }
    RegexBuilder::new(expression)
        .bytes_mode(BytesMode::Ascii)
        .delegate_size_limit(MOST_COMPILED_BYTES)
        .delegate_dfa_size_limit(MOST_COMPILED_BYTES)
        .backtrack_limit(MOST_BACKTRACKS)
        .build()
        .map_err(|error| error.to_string())
}

/// The size of the expression with its counted repeats written out.
fn unrolled_items(expr: &Expr) -> usize {
    let times = match *expr {
        Expr::Repeat { lo, hi: usize::MAX, .. } => lo,
        Expr::Repeat { lo, hi, .. } => lo.max(hi),
        _ => 1,
    };
    let items = expr.children_iter().map(unrolled_items).fold(0, usize::saturating_add);
    items.saturating_mul(times.max(1)).saturating_add(1)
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
