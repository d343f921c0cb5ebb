//! Splits a row event into the bytes of each value.

use rowtide_core::Operation;

use super::reader::{inflate, kind};
use super::table_map::Logged;
use crate::input::Input;

/// The statement ran with `foreign_key_checks = 0`, so nothing cascaded.
const NO_FOREIGN_KEY_CHECKS: u8 = 2;

#[derive(Clone, Copy)]
pub struct Format {
    pub operation: Operation,
    has_extra_data: bool,
    is_compressed: bool,
    has_json_steps: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The row image leaves the column out.
    Absent,
    Null,
    Value(&'a [u8]),
    /// Steps from the old JSON document to the new one.
    Steps(&'a [u8]),
}

pub struct RowsEvent<'a> {
    format: Format,
    columns: &'a [Logged],
    /// For the old and the new image: a bit for each column that it has, and their count.
    images: [(&'a [u8], usize); 2],
    rows: Input<'a>,
}

impl Format {
    /// `None` unless it is a row event.
    #[inline]
    pub fn of(kind: u8) -> Option<Self> {
        let first = match kind {
            23..=25 => 23,
            30..=32 => 30,
            166..=168 => 166,
            169..=171 => 169,
            kind::PARTIAL_UPDATE => kind::PARTIAL_UPDATE - 1,
            _ => return None,
        };
        Some(Self {
            operation: Operation::ALL[usize::from(kind - first)],
            has_extra_data: first != 23 && first != 166,
            is_compressed: first >= 166,
            has_json_steps: kind == kind::PARTIAL_UPDATE,
        })
    }
}

impl<'a> RowsEvent<'a> {
    pub fn checks_foreign_keys(body: &[u8]) -> bool {
        body.get(6).is_some_and(|flags| flags & NO_FOREIGN_KEY_CHECKS == 0)
    }

    pub fn parse(format: Format, body: &'a [u8], columns: &'a [Logged], inflated: &'a mut Vec<u8>) -> Option<Self> {
        let mut input = Input(body.get(8..)?);
        if format.has_extra_data {
            let length = input.little(2)?.checked_sub(2)?;
            input.take(length as usize)?;
        }
        input.packed().filter(|count| *count == columns.len() as u64)?;
        let mut image = || {
            let bits = input.take(columns.len().div_ceil(8))?;
            Some((bits, (0..columns.len()).filter(|column| bit(bits, *column)).count()))
        };
        let old = image()?;
        let images = [old, if format.operation == Operation::Update { image()? } else { old }];
        let rows = if format.is_compressed { inflate(input.0, inflated).map(|()| Input(inflated))? } else { input };
        Some(Self { format, columns, images, rows })
    }

    /// An insert that names no column has a row of no bytes, which cannot be counted.
    pub fn has_no_columns(&self) -> bool {
        self.images[0].1 == 0
    }

    /// Reads the images that the next row has. False at the end.
    #[inline]
    pub fn next(&mut self, old: &mut Vec<Cell<'a>>, new: &mut Vec<Cell<'a>>) -> Option<bool> {
        if self.rows.0.is_empty() || self.has_no_columns() {
            return Some(false);
        }
        if self.format.operation != Operation::Insert {
            self.image(0, &[], old)?;
        }
        if self.format.operation != Operation::Delete {
            // One bit for each JSON column of the table says that it is given as steps.
            let documents = || self.columns.iter().filter(|logged| matches!(logged, Logged::Json(_))).count();
            let has_steps = self.format.has_json_steps && self.rows.packed()? & 1 == 1;
            let steps = if has_steps { self.rows.take(documents().div_ceil(8))? } else { &[] };
            self.image(1, steps, new)?;
        }
        Some(true)
    }

    #[inline]
    fn image(&mut self, which: usize, steps: &[u8], cells: &mut Vec<Cell<'a>>) -> Option<()> {
        let (present, count) = self.images[which];
        let (nulls, mut seen, mut documents) = (self.rows.take(count.div_ceil(8))?, 0, 0);
        cells.clear();
        for (column, logged) in self.columns.iter().enumerate() {
            let is_document = !steps.is_empty() && matches!(logged, Logged::Json(_));
            documents += usize::from(is_document);
            if !bit(present, column) {
                cells.push(Cell::Absent);
                continue;
            }
            seen += 1;
            cells.push(match bit(nulls, seen - 1) {
                true => Cell::Null,
                false if is_document && bit(steps, documents - 1) => Cell::Steps(logged.take(&mut self.rows)?),
                false => Cell::Value(logged.take(&mut self.rows)?),
            });
        }
        Some(())
    }
}

#[inline]
fn bit(bits: &[u8], place: usize) -> bool {
    bits[place / 8] >> (place % 8) & 1 == 1
}
