//! Aligned tables. Every cell is escaped, so a row is always one line.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::text::escape;

pub struct Table<const COLUMNS: usize> {
    rows: Vec<(Style, [String; COLUMNS])>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(header: [&str; COLUMNS]) -> Self {
        let rows = vec![(Style::new().bold(), header.map(String::from))];
        Self { rows }
    }

    pub fn push(&mut self, cells: [&str; COLUMNS]) {
        self.push_styled(Style::new(), cells);
    }

    pub fn push_styled(&mut self, style: Style, cells: [&str; COLUMNS]) {
        self.rows.push((style, cells.map(escape)));
    }

    pub fn render(&self) -> String {
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            let widths = self.rows.iter().map(|(_, cells)| cells[column].width());
            widths.max().unwrap_or(0)
        });
        let mut table = String::new();
        for (style, cells) in &self.rows {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(widths) {
                line.push_str(cell);
                line.extend(std::iter::repeat_n(' ', width + 2 - cell.width()));
            }
            table += &format!("{style}{}{style:#}\n", line.trim_end());
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_around_wide_and_escaped_text() {
        let mut table = Table::new(["NAME", "PID"]);
        table.push(["锁锁锁", "1"]);
        table.push(["a\tb", "22"]);
        assert_eq!(anstream::adapter::strip_str(&table.render()).to_string(), "NAME    PID\n锁锁锁  1\na\\tb    22\n");
    }
}
