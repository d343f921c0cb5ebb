//! Text in columns, for people.

use std::borrow::Cow;

/// A longer cell is printed whole, but does not widen its column.
const WIDEST: usize = 80;

/// Columns that are as wide as the rows they were fitted to.
pub struct Grid {
    widths: Vec<usize>,
    /// Which columns are aligned to the right.
    numeric: Vec<bool>,
}

impl Grid {
    pub fn new(numeric: Vec<bool>) -> Self {
        Self { widths: vec![0; numeric.len()], numeric }
    }

    pub fn fit<'a>(&mut self, row: impl IntoIterator<Item = &'a str>) {
        for (widest, cell) in self.widths.iter_mut().zip(row) {
            *widest = width(&printable(cell, &[])).min(WIDEST).max(*widest);
        }
    }

    pub fn write<'a>(&self, row: impl IntoIterator<Item = &'a str>, out: &mut String) {
        let mut owed = 0;
        for ((cell, widest), numeric) in row.into_iter().zip(&self.widths).zip(&self.numeric) {
            let cell = printable(cell, &[]);
            let padding = widest.saturating_sub(width(&cell));
            let (before, after) = if *numeric { (padding, 0) } else { (0, padding) };
            owed += before;
            if !cell.is_empty() {
                out.extend(std::iter::repeat_n(' ', std::mem::take(&mut owed)));
                out.push_str(&cell);
            }
            owed += after + 2;
        }
        out.push('\n');
    }

    /// The line under the header.
    pub fn write_rule(&self, out: &mut String) {
        let dashes: Vec<_> = self.widths.iter().map(|width| "-".repeat(*width)).collect();
        self.write(dashes.iter().map(String::as_str), out);
    }
}

/// Escapes what a terminal would obey instead of showing, as JSON would, except for the characters in `keep`.
pub fn printable<'a>(text: &'a str, keep: &[char]) -> Cow<'a, str> {
    let is_obeyed = |letter: char| {
        let turns_text = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        (letter.is_control() || turns_text) && !keep.contains(&letter)
    };
    if !text.contains(is_obeyed) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for letter in text.chars() {
        match letter {
            _ if !is_obeyed(letter) => escaped.push(letter),
            '\n' | '\r' | '\t' => escaped.extend(letter.escape_default()),
            _ => escaped += &format!("\\u{:04x}", u32::from(letter)),
        }
    }
    escaped.into()
}

/// Right for accents, East Asian scripts and most emoji. A miss only shifts a column.
fn width(text: &str) -> usize {
    let cells = |letter: char| match u32::from(letter) {
        0x300..0x370 | 0x200b..0x2010 | 0xfe00..0xfe10 => 0,
        0x2e80..0xa4d0 | 0xac00..0xd7a4 | 0xff01..0xff61 | 0x1f300..0x1fb00 | 0x20000..0x40000 => 2,
        _ => 1,
    };
    text.chars().map(cells).sum()
}
