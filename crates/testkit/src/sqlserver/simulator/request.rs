//! Reads what a client sends: parameters, and the rows of a bulk load.

use bytes::Buf;

use super::convert::utf16;
use super::value::{Kind, Type, Value};
use super::{Result, fault, unsupported};

const SP_EXECUTESQL: u16 = 10;

/// Skips the headers of a batch or a call, and returns the transaction that they name.
pub fn headers(input: &mut &[u8]) -> u64 {
    let length = input.get_u32_le() as usize - 4;
    (&take(input, length)[6..]).get_u64_le()
}

/// The arguments of a call of `sp_executesql`.
pub fn call(mut input: &[u8]) -> Result<Vec<(String, Type, Value)>> {
    if (input.get_u16_le(), input.get_u16_le(), input.get_u16_le()) != (0xffff, SP_EXECUTESQL, 0) {
        return Err(unsupported("a call of another procedure than sp_executesql"));
    }
    let mut arguments = Vec::new();
    while !input.is_empty() {
        let (name, _status, own) = (short_text(&mut input), input.get_u8(), type_info(&mut input)?);
        arguments.push((name, own, value(&mut input, own)));
    }
    if arguments.len() > 2100 {
        return Err(fault(8003, "The incoming request has too many parameters."));
    }
    Ok(arguments)
}

pub struct Bulk {
    pub columns: Vec<(String, Type)>,
    pub rows: Vec<Vec<Value>>,
}

pub fn bulk(mut input: &[u8]) -> Result<Bulk> {
    let (_token, count, mut rows) = (input.get_u8(), input.get_u16_le(), Vec::new());
    let column = |_| {
        input.advance(6);
        let own = type_info(&mut input)?;
        Ok((short_text(&mut input), own))
    };
    let columns: Vec<(String, Type)> = (0..count).map(column).collect::<Result<_>>()?;
    while input.get_u8() == 0xd1 {
        rows.push(columns.iter().map(|(_, own)| value(&mut input, *own)).collect());
    }
    Ok(Bulk { columns, rows })
}

fn type_info(input: &mut &[u8]) -> Result<Type> {
    let token = input.get_u8();
    if let 0xe7 | 0xa5 = token {
        let bytes = usize::from(input.get_u16_le());
        take(input, if token == 0xe7 { 5 } else { 0 });
        return Ok(if token == 0xe7 {
            Type::sized(Kind::NVarChar, bytes / 2)
        } else {
            Type::sized(Kind::VarBinary, bytes)
        });
    }
    let kind = match (token, if token == 0x1f { 0 } else { input.get_u8() }) {
        (0x1f, _) => Kind::Binary,
        (0x68, 1) => Kind::Bit,
        (0x26, 1) => Kind::TinyInt,
        (0x26, 2) => Kind::SmallInt,
        (0x26, 4) => Kind::Int,
        (0x26, 8) => Kind::BigInt,
        (0x6d, 4) => Kind::Real,
        (0x6d, 8) => Kind::Float,
        _ => return Err(unsupported(format!("a value of the wire type {token:#x}"))),
    };
    Ok(kind.into())
}

fn value(input: &mut &[u8], own: Type) -> Value {
    let bytes = match (own.kind, own.size) {
        // The type of a null that has no type.
        (Kind::Binary, _) => None,
        (Kind::NVarChar | Kind::VarBinary, None) => (input.get_u64_le() != u64::MAX).then(|| {
            let chunks = std::iter::from_fn(|| {
                Some(input.get_u32_le() as usize).filter(|size| *size > 0).map(|size| take(input, size))
            });
            chunks.flatten().copied().collect()
        }),
        (Kind::NVarChar | Kind::VarBinary, _) => {
            Some(input.get_u16_le()).filter(|size| *size != 0xffff).map(|size| take(input, size.into()).to_vec())
        }
        _ => Some(input.get_u8()).filter(|size| *size > 0).map(|size| take(input, size.into()).to_vec()),
    };
    let Some(bytes) = bytes else { return Value::Null };
    match own.kind {
        Kind::NVarChar => Value::Text(utf16(&bytes).into()),
        Kind::VarBinary => Value::Bytes(bytes.into()),
        Kind::Real => Value::Float((&bytes[..]).get_f32_le().into()),
        Kind::Float => Value::Float((&bytes[..]).get_f64_le()),
        Kind::Bit | Kind::TinyInt => Value::Exact(bytes[0].into()),
        _ => (&bytes[..]).get_int_le(bytes.len()).into(),
    }
}

fn short_text(input: &mut &[u8]) -> String {
    let length = 2 * usize::from(input.get_u8());
    String::from_utf16_lossy(&utf16(take(input, length)))
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> &'a [u8] {
    input.split_off(..length).expect("the message is whole")
}
