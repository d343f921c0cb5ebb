//! Reads an array of any Arrow type as JSON or as plain text.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait, StringArray};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Fields, Float16Type, TimeUnit};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rowtide_core::text::{Cells, Values};
use rowtide_core::{Column, Error, Result, ValueType};

use crate::json;
use crate::value::Value;

/// One column, resolved so that each value is cheap to reach.
pub struct Reader<'a> {
    nulls: Option<NullBuffer>,
    kind: Kind<'a>,
}

type Ranges<'a> = Box<dyn Fn(usize) -> Range<usize> + 'a>;

enum Kind<'a> {
    Stored(Values<'a>),
    /// Values of this type that are held as text.
    Parsed(&'a StringArray, ValueType),
    Constant(String),
    Computed(Box<dyn Fn(usize) -> Value<'a> + 'a>),
    /// Timestamps at their zone's offset. Those that Arrow cannot print are left to the reader, which prints UTC.
    Local(ArrayFormatter<'a>, Box<Reader<'a>>),
    Dictionary(Vec<usize>, Box<Reader<'a>>),
    List(Ranges<'a>, Box<Reader<'a>>),
    Map(Ranges<'a>, Box<[Reader<'a>; 2]>),
    Struct(Record<'a>),
    Other(ArrayFormatter<'a>, &'a DataType),
}

/// Where a value's text came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A user may have typed it.
    User,
    Rowtide,
}

impl<'a> Reader<'a> {
    pub fn new(array: &'a dyn Array) -> Result<Self> {
        Ok(Self { nulls: array.logical_nulls(), kind: Kind::of(array)? })
    }

    /// A stream's column, read as its value type even when it is stored as text.
    pub fn of_column(column: &Column, array: &'a dyn Array) -> Self {
        let kind = match Cells::new(array).values {
            Values::Text(texts) if column.value_type != ValueType::Text => Kind::Parsed(texts, column.value_type),
            values => Kind::Stored(values),
        };
        Self { nulls: array.logical_nulls(), kind }
    }

    pub fn computed(value: impl Fn(usize) -> Value<'a> + 'a) -> Self {
        Self { nulls: None, kind: computed(value) }
    }

    pub fn constant(text: String) -> Self {
        Self { nulls: None, kind: Kind::Constant(text) }
    }

    pub fn nested(record: Record<'a>, nulls: NullBuffer) -> Self {
        Self { nulls: Some(nulls), kind: Kind::Struct(record) }
    }

    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        match &self.kind {
            _ if self.is_null(row) => out.extend_from_slice(b"null"),
            Kind::Stored(values) => Value::at(*values, row).write_json(out),
            Kind::Parsed(texts, of) => Value::parse(*of, texts.value(row), &mut Vec::new()).write_json(out),
            Kind::Constant(text) => Value::Text(text).write_json(out),
            Kind::Computed(value) => value(row).write_json(out),
            Kind::Dictionary(keys, values) => values.write_json(keys[row], out)?,
            Kind::List(range, items) => enclose(*b"[]", range(row), out, |item, out| items.write_json(item, out))?,
            Kind::Map(range, entries) => enclose(*b"{}", range(row), out, |entry, out| {
                entries[0].write_as_string(entry, out)?;
                out.push(b':');
                entries[1].write_json(entry, out)
            })?,
            Kind::Struct(record) => record.write_json(row, out)?,
            Kind::Other(_, data_type) if data_type.is_numeric() => drop(self.write_text(row, out)?),
            Kind::Local(..) | Kind::Other(..) => self.write_as_string(row, out)?,
        }
        Ok(())
    }

    /// Writes nothing and gives `None` for a null.
    pub fn write_text(&self, row: usize, out: &mut Vec<u8>) -> Result<Option<Origin>> {
        let mut write = |value: Value| {
            value.write_text(out);
            if matches!(value, Value::Text(_)) { Origin::User } else { Origin::Rowtide }
        };
        Ok(Some(match &self.kind {
            _ if self.is_null(row) => return Ok(None),
            Kind::Stored(values) => write(Value::at(*values, row)),
            Kind::Parsed(texts, of) => write(Value::parse(*of, texts.value(row), &mut Vec::new())),
            Kind::Constant(text) => write(Value::Text(text)),
            Kind::Computed(value) => write(value(row)),
            Kind::Dictionary(keys, values) => return values.write_text(keys[row], out),
            Kind::Local(formatter, in_utc) => match (&in_utc.kind, formatter.value(row).try_to_string()) {
                (Kind::Computed(value), Ok(text)) if matches!(value(row), Value::Instant { .. }) => {
                    write(Value::Text(&text));
                    Origin::Rowtide
                }
                _ => return in_utc.write_text(row, out),
            },
            Kind::List(..) | Kind::Map(..) | Kind::Struct(_) => self.write_json(row, out).map(|()| Origin::Rowtide)?,
            Kind::Other(formatter, data_type) => {
                // Arrow's own message would hold the value.
                let text = formatter.value(row).try_to_string().map_err(|_| {
                    Error::failed(format!("a value of type {data_type} is out of range and cannot be printed"))
                        .cure("cast it to another type in the query")
                })?;
                let origin = write(Value::Text(&text));
                if data_type.is_numeric() || data_type.is_temporal() { Origin::Rowtide } else { origin }
            }
        }))
    }

    fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    fn write_as_string(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        let mut text = Vec::new();
        self.write_text(row, &mut text)?;
        json::write_string(&text, out);
        Ok(())
    }
}

impl<'a> Kind<'a> {
    fn of(array: &'a dyn Array) -> Result<Self> {
        let formatter = || ArrayFormatter::try_new(array, &FormatOptions::new());
        let child = |array: &'a ArrayRef| Reader::new(array).map(Box::new);
        Ok(match array.data_type() {
            DataType::Timestamp(unit, Some(zone)) if !matches!(&**zone, "UTC" | "+00:00") => {
                Self::Local(formatter()?, Box::new(Reader { nulls: None, kind: timestamps(array, *unit, true) }))
            }
            _ if let Some(cells) = Cells::try_new(array) => Self::Stored(cells.values),
            DataType::Timestamp(unit, zone) => timestamps(array, *unit, zone.is_some()),
            DataType::Utf8View => read(array.as_string_view(), |array, row| Value::Text(array.value(row))),
            DataType::LargeUtf8 => read(array.as_string::<i64>(), |array, row| Value::Text(array.value(row))),
            DataType::BinaryView => read(array.as_binary_view(), |array, row| Value::Bytes(array.value(row))),
            DataType::LargeBinary => read(array.as_binary::<i64>(), |array, row| Value::Bytes(array.value(row))),
            DataType::FixedSizeBinary(_) => {
                read(array.as_fixed_size_binary(), |array, row| Value::Bytes(array.value(row)))
            }
            DataType::Float16 => {
                read(array.as_primitive::<Float16Type>(), |array, row| Value::Float32(array.value(row).to_f32()))
            }
            DataType::Dictionary(..) => {
                let array = array.as_any_dictionary();
                // Arrow panics on the keys of an empty dictionary, whose rows are all null.
                let keys = if array.values().is_empty() { Vec::new() } else { array.normalized_keys() };
                Self::Dictionary(keys, child(array.values())?)
            }
            DataType::List(_) => {
                let array = array.as_list::<i32>();
                Self::List(ranges(array.value_offsets()), child(array.values())?)
            }
            DataType::LargeList(_) => {
                let array = array.as_list::<i64>();
                Self::List(ranges(array.value_offsets()), child(array.values())?)
            }
            DataType::FixedSizeList(_, size) => {
                let size = *size as usize;
                let items = child(array.as_fixed_size_list().values())?;
                Self::List(Box::new(move |row| row * size..(row + 1) * size), items)
            }
            DataType::Map(..) => {
                let array = array.as_map();
                let entries = [Reader::new(array.keys())?, Reader::new(array.values())?];
                Self::Map(ranges(array.value_offsets()), Box::new(entries))
            }
            DataType::Struct(fields) => Self::Struct(Record::of_arrays(fields, array.as_struct().columns())?),
            data_type => Self::Other(formatter()?, data_type),
        })
    }
}

/// Named columns: a row or a struct.
#[derive(Default)]
pub struct Record<'a> {
    keys: Vec<Vec<u8>>,
    pub readers: Vec<Reader<'a>>,
}

impl<'a> Record<'a> {
    pub fn of_arrays(fields: &Fields, arrays: &'a [ArrayRef]) -> Result<Self> {
        let mut record = Self::default();
        for (field, array) in fields.iter().zip(arrays) {
            record.push(field.name(), Reader::new(array)?);
        }
        Ok(record)
    }

    pub fn push(&mut self, name: &str, reader: Reader<'a>) {
        self.keys.push(json::key(self.keys.len(), name));
        self.readers.push(reader);
    }

    pub fn write_json(&self, row: usize, out: &mut Vec<u8>) -> Result<()> {
        out.push(b'{');
        for (key, reader) in self.keys.iter().zip(&self.readers) {
            out.extend_from_slice(key);
            reader.write_json(row, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

fn computed<'a>(value: impl Fn(usize) -> Value<'a> + 'a) -> Kind<'a> {
    Kind::Computed(Box::new(value))
}

fn read<'a, A>(array: &'a A, value: fn(&'a A, usize) -> Value<'a>) -> Kind<'a> {
    computed(move |row| value(array, row))
}

fn ranges<O: OffsetSizeTrait>(offsets: &[O]) -> Ranges<'_> {
    Box::new(|row| offsets[row].as_usize()..offsets[row + 1].as_usize())
}

fn timestamps<'a>(array: &dyn Array, unit: TimeUnit, zoned: bool) -> Kind<'a> {
    let data = array.to_data();
    let ticks = ScalarBuffer::<i64>::new(data.buffers()[0].clone(), data.offset(), data.len());
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    computed(move |row| match ticks[row] {
        micros @ (i64::MIN | i64::MAX) => Value::Timestamp { micros, zoned },
        ticks => {
            let nanos = (ticks.rem_euclid(per_second) * (1_000_000_000 / per_second)) as u32;
            Value::Instant { seconds: ticks.div_euclid(per_second), nanos, zoned }
        }
    })
}

fn enclose(
    [open, close]: [u8; 2],
    items: Range<usize>,
    out: &mut Vec<u8>,
    write: impl Fn(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(open);
    for item in items.clone() {
        out.extend((item > items.start).then_some(b','));
        write(item, out)?;
    }
    out.push(close);
    Ok(())
}
