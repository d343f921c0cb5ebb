//! The payload of a rows frame. The schema is in the catalog, so one row costs little more than its bytes.
//!
//! ```text
//! payload  schema version u32  rows u32  has old rows u8
//!          offsets  operations  commit times  transactions  positions  each column
//!          if it has old rows: which are present  each old column
//! array    has nulls u8  [validity bits]  then value bits, or fixed-width values, or i32 ends and bytes
//! ```
//!
//! Each run of numbers is padded to start at a multiple of its width, so reading copies nothing.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayDataBuilder, ArrayRef, AsArray, BooleanArray, NullArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::DataType;
use rowtide_core::{Before, Rows, StreamSchema};

use crate::Stream;

pub fn encode(rows: &Rows, out: &mut Vec<u8>) {
    let mut encoder = Encoder { start: out.len(), out };
    encoder.out.extend(rows.schema.version.to_le_bytes());
    encoder.out.extend((rows.len() as u32).to_le_bytes());
    encoder.out.push(rows.before.is_some().into());
    let added: [&dyn Array; 5] =
        [&rows.offsets, &rows.operations, &rows.committed_at, &rows.transactions, &rows.positions];
    added.into_iter().for_each(|array| encoder.array(array));
    rows.values.iter().for_each(|array| encoder.array(array));
    if let Some(before) = &rows.before {
        encoder.array(&BooleanArray::new(before.present.clone(), None));
        before.values.iter().for_each(|array| encoder.array(array));
    }
}

/// With `wanted`, the columns that it lacks are left undecoded, and the result is only fit to be conformed to it.
pub fn decode(payload: Vec<u8>, stream: &Stream, wanted: Option<&StreamSchema>) -> Option<Rows> {
    let mut decoder = Decoder { payload: payload.into(), at: 0, rows: 0 };
    let schema = stream.versions.get(decoder.number()?)?.clone();
    decoder.rows = decoder.number()?;
    let has_before = decoder.take(1, 1)?[0] != 0;
    let columns = |decoder: &mut Decoder| -> Option<Vec<ArrayRef>> {
        let columns = schema.columns.iter().map(|column| {
            let parts = decoder.parts(column.stored_type().arrow())?;
            match wanted {
                Some(wanted) if wanted.index_of(column.id).is_none() => Some(Arc::new(NullArray::new(0)) as ArrayRef),
                _ => parts.build().ok().map(make_array),
            }
        });
        columns.collect()
    };
    Some(Rows {
        offsets: decoder.array(DataType::Int64)?.into(),
        operations: decoder.array(DataType::UInt8)?.into(),
        committed_at: decoder.array(DataType::Int64)?.into(),
        transactions: decoder.array(DataType::Utf8)?.into(),
        positions: decoder.array(DataType::Utf8)?.into(),
        values: columns(&mut decoder)?,
        before: if has_before {
            let present = BooleanArray::from(decoder.array(DataType::Boolean)?).into_parts().0;
            Some(Before { present, values: columns(&mut decoder)? })
        } else {
            None
        },
        schema,
    })
}

struct Encoder<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl Encoder<'_> {
    fn array(&mut self, array: &dyn Array) {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        self.out.push(nulls.is_some().into());
        if let Some(nulls) = nulls {
            self.bits(nulls.inner());
        }
        match array.data_type() {
            DataType::Boolean => self.bits(array.as_boolean().values()),
            DataType::Utf8 => self.variable(array.as_string::<i32>().offsets(), array.as_string::<i32>().values()),
            DataType::Binary => self.variable(array.as_binary::<i32>().offsets(), array.as_binary::<i32>().values()),
            fixed => {
                let (width, data) = (fixed.primitive_width().expect("a stored type"), array.to_data());
                self.align(width);
                self.out.extend_from_slice(&data.buffers()[0][data.offset() * width..][..array.len() * width]);
            }
        }
    }

    fn bits(&mut self, bits: &BooleanBuffer) {
        self.out.extend_from_slice(&bits.sliced()[..bits.len().div_ceil(8)]);
    }

    fn variable(&mut self, ends: &[i32], bytes: &[u8]) {
        self.align(4);
        self.out.extend(ends.iter().flat_map(|end| (end - ends[0]).to_le_bytes()));
        self.out.extend_from_slice(&bytes[ends[0] as usize..ends[ends.len() - 1] as usize]);
    }

    fn align(&mut self, width: usize) {
        self.out.resize(self.start + (self.out.len() - self.start).next_multiple_of(width), 0);
    }
}

struct Decoder {
    payload: Buffer,
    at: usize,
    rows: usize,
}

impl Decoder {
    fn array(&mut self, data_type: DataType) -> Option<ArrayData> {
        self.parts(data_type)?.build().ok()
    }

    fn parts(&mut self, data_type: DataType) -> Option<ArrayDataBuilder> {
        let nulls = if self.take(1, 1)?[0] != 0 { Some(self.take(self.rows.div_ceil(8), 1)?) } else { None };
        let buffers = match (&data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => vec![self.take(self.rows.div_ceil(8), 1)?],
            (_, Some(width)) => vec![self.take(self.rows, width)?],
            (_, None) => {
                let ends = self.take(self.rows + 1, 4)?;
                let bytes = self.take(u32::from_le_bytes(*ends.last_chunk()?) as usize, 1)?;
                vec![ends, bytes]
            }
        };
        Some(ArrayData::builder(data_type).len(self.rows).null_bit_buffer(nulls).buffers(buffers).align_buffers(true))
    }

    fn number(&mut self) -> Option<usize> {
        Some(u32::from_le_bytes(*self.take(1, 4)?.first_chunk()?) as usize)
    }

    fn take(&mut self, count: usize, width: usize) -> Option<Buffer> {
        let start = self.at.next_multiple_of(width);
        self.at = start + count * width;
        (self.at <= self.payload.len()).then(|| self.payload.slice_with_length(start, count * width))
    }
}
