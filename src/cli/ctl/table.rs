//! Items as rows, under the names of their fields.

use std::fmt::{self, Display, Formatter, Write};

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::output::{escaped, field, shown};

/// Every row is padded to its column's widest cell.
const MOST_CELL_CHARS: usize = 300;
const GAP: usize = 2;

pub struct Table<'a> {
    columns: Vec<Column<'a>>,
    /// Row after row, from the heading on.
    cells: Vec<String>,
}

struct Column<'a> {
    path: &'a str,
    width: usize,
    has_numbers: bool,
}

impl<'a> Table<'a> {
    pub fn new(paths: &'a [String]) -> Self {
        let cells = Vec::from_iter(paths.iter().map(|path| escaped(path)));
        let columns = (paths.iter().zip(&cells)).map(|(path, cell)| Column {
            path,
            width: cell.width(),
            has_numbers: false,
        });
        Self { columns: columns.collect(), cells }
    }

    pub fn add(&mut self, item: &Value) {
        for column in &mut self.columns {
            let value = field(item, column.path);
            let mut cell = shown(value);
            if let Some((end, _)) = cell.char_indices().nth(MOST_CELL_CHARS) {
                cell.replace_range(end.., "…");
            }
            column.width = column.width.max(cell.width());
            column.has_numbers |= value.is_number();
            self.cells.push(cell);
        }
    }
}

impl Display for Table<'_> {
    fn fmt(&self, page: &mut Formatter<'_>) -> fmt::Result {
        let mut line = String::new();
        for row in self.cells.chunks(self.columns.len()) {
            line.clear();
            for (cell, column) in row.iter().zip(&self.columns) {
                let room = column.width - cell.width();
                let (before, after) =
                    if column.has_numbers { (room, GAP) } else { (0, room + GAP) };
                write!(line, "{:before$}{cell}{:after$}", "", "")?;
            }
            writeln!(page, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn wide_characters_line_up_and_numbers_go_to_the_right() {
        let paths = ["name", "a.n", "note"].map(String::from);
        let mut table = Table::new(&paths);
        table.add(&json!({"name": "注文書", "a": {"n": 7}}));
        table.add(&json!({"name": "q", "a": {"n": 1000}, "note": "x"}));
        assert_eq!(table.to_string(), "name     a.n  note\n注文書     7\nq       1000  x\n");
    }
}
