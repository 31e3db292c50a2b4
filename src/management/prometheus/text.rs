//! The pieces of the text format.

use std::fmt::{self, Display, Formatter, Write};

use crate::metrics::Kind;

/// What goes before a series' samples.
pub fn heading(name: &str, kind: Kind, help: &str) -> String {
    let kind = match kind {
        Kind::Gauge => "gauge",
        Kind::Counter => "counter",
    };
    format!("# HELP {name} {help}\n# TYPE {name} {kind}\n")
}

/// Names and values, in braces.
pub struct Labels<'a>(pub &'a [(&'a str, &'a str)]);

impl Display for Labels<'_> {
    fn fmt(&self, page: &mut Formatter) -> fmt::Result {
        for (index, (name, value)) in self.0.iter().enumerate() {
            write!(page, "{}{name}=\"", if index == 0 { '{' } else { ',' })?;
            for character in value.chars() {
                match character {
                    '\\' | '"' => write!(page, "\\{character}")?,
                    '\n' => page.write_str("\\n")?,
                    _ => page.write_char(character)?,
                }
            }
            page.write_char('"')?;
        }
        page.write_char('}')
    }
}
