//! CSV as in RFC 4180 with `\n` line ends. As in Postgres's `COPY`, null is an empty field and the empty string is `""`.

use std::sync::Once;

use rowtide_core::Result;

use crate::json;
use crate::reader::{Origin, Record};

/// What to do with text that a spreadsheet would run as a formula. Quotes do not stop one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Formulas {
    /// Put an apostrophe in front, and say so once in the log. Dropping the first character of every field that matches
    /// `^'[' ]*[=+\-@\t\r\n]` gives back the exact text.
    Escape,
    /// Write it as it is.
    Keep,
}

pub struct Writer<'a> {
    record: Record<'a>,
    formulas: Formulas,
    text: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub fn new(record: Record<'a>, formulas: Formulas) -> Self {
        Self { record, formulas, text: Vec::new() }
    }

    pub fn write(&mut self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        for (index, reader) in self.record.readers.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            self.text.clear();
            match reader.write_text(row, &mut self.text)? {
                Some(Origin::User) => write_field(&self.text, self.formulas, out),
                Some(Origin::Rowtide) => write_field(&self.text, Formulas::Keep, out),
                None => {}
            }
        }
        out.push(b'\n');
        Ok(())
    }
}

pub fn write_header<'a>(names: impl Iterator<Item = &'a str>, formulas: Formulas, out: &mut Vec<u8>) {
    for (index, name) in names.enumerate() {
        out.extend((index > 0).then_some(b','));
        write_field(name.as_bytes(), formulas, out);
    }
    out.push(b'\n');
}

fn write_field(text: &[u8], formulas: Formulas, out: &mut Vec<u8>) {
    let escape = formulas == Formulas::Escape && is_formula(text);
    // Some spreadsheets also split at semicolons and tabs, and `\.` alone on a line ends a Postgres `COPY`.
    let splits = text.iter().fold(false, |found, byte| found | matches!(byte, b',' | b'"' | b';' | ..b' '));
    if !(escape || splits || text.is_empty() || text == b"\\.") {
        return out.extend_from_slice(text);
    }
    out.push(b'"');
    if escape {
        warn_of_escape();
        out.push(b'\'');
    }
    for piece in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        out.extend(piece.last().filter(|byte| **byte == b'"'));
    }
    out.push(b'"');
}

/// Text that already looks escaped counts too, so that escaping can be undone.
fn is_formula(text: &[u8]) -> bool {
    let first = text.iter().find(|byte| !matches!(byte, b'\'' | b' '));
    matches!(first, Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r' | b'\n')) && !json::is_number(text)
}

fn warn_of_escape() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "CSV text that a spreadsheet would run as a formula was given a leading apostrophe. For the exact text, \
             use jsonl, or set `escape_formulas = false` on a file sink"
        );
    });
}
