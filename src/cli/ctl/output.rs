//! Standard output, as text for people or JSON for scripts, and progress on a terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use serde_json::Value;

use super::{Kind, Result};

pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one or the other. The text must be escaped already.
    pub fn report(&self, json: &Value, text: impl Display) -> Result {
        if self.json { line(json) } else { line(text) }
    }
}

pub fn write(bytes: &[u8]) -> Result {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        ErrorKind::BrokenPipe => Kind::ReaderLeft.because(error),
        _ => Kind::Other.because(format!("cannot write the output: {error}")),
    })
}

pub fn line(text: impl Display) -> Result {
    write(format!("{text}\n").as_bytes())
}

/// A JSON array that is written a part at a time, with an item on each line.
#[derive(Default)]
pub struct JsonArray {
    is_begun: bool,
}

impl JsonArray {
    pub fn extend(&mut self, items: &[impl Display]) -> Result {
        let lines = items.iter().map(|item| {
            let before = if std::mem::replace(&mut self.is_begun, true) { ',' } else { '[' };
            format!("{before}\n{item}")
        });
        write(lines.collect::<String>().as_bytes())
    }

    pub fn end(self) -> Result {
        line(if self.is_begun { "\n]" } else { "[]" })
    }
}

/// Text that cannot move the cursor, change the terminal or reorder the line.
pub fn escaped(text: &str) -> String {
    // Without an early exit, this looks at many bytes at once.
    if text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~')) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let steers = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || steers {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// A value as people read it, escaped.
pub fn shown(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => escaped(text),
        Value::Array(items) => Vec::from_iter(items.iter().map(shown)).join(","),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(name, value)| match value {
                Value::Object(_) | Value::Array(_) => escaped(&format!("{name}={value}")),
                _ => format!("{}={}", escaped(name), shown(value)),
            });
            Vec::from_iter(pairs).join(" ")
        }
        other => other.to_string(),
    }
}

/// A column is a field's name, or a path of names with dots between.
pub fn field<'a>(item: &'a Value, column: &str) -> &'a Value {
    column.split('.').fold(item, |value, name| &value[name])
}

/// It is drawn on standard error, only if that is a terminal, and goes when it is dropped.
pub fn progress(total: u64) -> ProgressBar {
    ProgressBar::new(total).with_finish(ProgressFinish::AndClear)
}

/// For work whose progress the broker does not tell.
pub fn while_spinning<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner().with_message(doing);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let result = work();
    spinner.finish_and_clear();
    result
}
