//! Turns a batch into what the server is sent. Every value travels as its input text, and never inside SQL.

use bytes::{BufMut, Bytes, BytesMut};
use rowtide_core::Rows;
use rowtide_core::text::{Cells, Values};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

/// About how much one statement or one COPY message carries.
const PIECE_BYTES: usize = 1 << 20;

pub fn cells(rows: &Rows, columns: impl IntoIterator<Item = usize>) -> Vec<Cells<'_>> {
    columns.into_iter().map(|column| Cells::new(&rows.values[column])).collect()
}

/// One `text[]` for each column, with the first few of the `picked` rows, which it takes off the list.
pub fn arrays(columns: &[Cells], picked: &mut &[usize]) -> Vec<TextArray> {
    let mut arrays: Vec<_> = columns.iter().map(|_| TextArray::default()).collect();
    let mut bytes = 0;
    while bytes < PIECE_BYTES
        && let Some(&row) = picked.split_off_first()
    {
        for (column, TextArray { length, elements }) in columns.iter().zip(&mut arrays) {
            let start = elements.len();
            elements.put_i32(-1);
            if !column.is_null(row) {
                column.write(row, elements);
                let size = (elements.len() - start - 4) as i32;
                elements[start..start + 4].copy_from_slice(&size.to_be_bytes());
            }
            *length += 1;
            bytes += elements.len() - start;
        }
    }
    arrays
}

/// The first few of the `picked` rows in COPY's text format. It takes them off the list.
pub fn copy_text(columns: &[Cells], picked: &mut &[usize]) -> Bytes {
    let mut out = Vec::new();
    while out.len() < PIECE_BYTES / 8
        && let Some(&row) = picked.split_off_first()
    {
        for column in columns {
            match column.values {
                _ if column.is_null(row) => out.extend_from_slice(b"\\N"),
                Values::Text(texts) => escape(texts.value(row).as_bytes(), &mut out),
                Values::Bytes(_) => {
                    out.push(b'\\');
                    column.write(row, &mut out);
                }
                _ => column.write(row, &mut out),
            }
            out.push(b'\t');
        }
        out.pop();
        out.push(b'\n');
    }
    out.into()
}

fn escape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = text.iter().position(|byte| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r')) {
        out.extend_from_slice(&text[..at]);
        out.extend_from_slice(match text[at] {
            b'\t' => b"\\t",
            b'\n' => b"\\n",
            b'\r' => b"\\r",
            _ => b"\\\\",
        });
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

/// A `text[]` parameter whose elements are already in the binary wire format.
#[derive(Debug, Default)]
pub struct TextArray {
    length: i32,
    pub elements: Vec<u8>,
}

impl ToSql for TextArray {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        let (dimensions, may_hold_nulls, lower_bound) = (1, 1, 1);
        for word in [dimensions, may_hold_nulls, Type::TEXT.oid() as i32, self.length, lower_bound] {
            out.put_i32(word);
        }
        out.put_slice(&self.elements);
        Ok(IsNull::No)
    }

    fn accepts(wanted: &Type) -> bool {
        *wanted == Type::TEXT_ARRAY
    }

    to_sql_checked!();
}
