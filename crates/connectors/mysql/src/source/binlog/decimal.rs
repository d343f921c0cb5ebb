//! Packed decimals: groups of nine digits in four bytes, counted from the point. The first bit is set unless the number
//! is negative, and then all the bits are inverted.

use std::io::Write;

use crate::input::big;

/// The bytes that hold a group of so many digits.
const GROUP_BYTES: [u8; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// The scale is at most the precision.
#[inline]
pub fn size(precision: u8, scale: u8) -> u8 {
    let part = |digits: u8| digits / 9 * 4 + GROUP_BYTES[usize::from(digits % 9)];
    part(precision - scale) + part(scale)
}

/// For a precision of up to 38.
#[inline]
pub fn unscaled(bytes: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let mut value = 0i128;
    let is_negative = groups(bytes, precision, scale, |digits, group| {
        value = value * i128::from(10u32.pow(digits.into())) + i128::from(group);
    })?;
    Some(if is_negative { -value } else { value })
}

pub fn write(bytes: &[u8], precision: u8, scale: u8, out: &mut Vec<u8>) -> Option<()> {
    let mut digits = Vec::with_capacity(precision.into());
    let is_negative = groups(bytes, precision, scale, |count, group| {
        write!(digits, "{group:0width$}", width = count.into()).expect("a vector takes it");
    })?;
    let (whole, fraction) = digits.split_at((precision - scale).into());
    let whole = &whole[whole.iter().take_while(|digit| **digit == b'0').count()..];
    out.extend(is_negative.then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.extend_from_slice(fraction);
    Some(())
}

/// Gives each group's count of digits and its value, and says whether the number is negative.
#[inline]
fn groups(mut bytes: &[u8], precision: u8, scale: u8, mut each: impl FnMut(u8, u32)) -> Option<bool> {
    let (whole, is_negative) = (precision.checked_sub(scale)?, bytes.first()? & 0x80 == 0);
    let mut sign_bit = 0x80;
    let mut take = |digits: u8| {
        if digits > 0 {
            let width = GROUP_BYTES[usize::from(digits)];
            let inversion = if is_negative { (1 << (8 * width)) - 1 } else { 0 };
            let group =
                big(bytes.split_off(..width.into())?) ^ inversion ^ std::mem::take(&mut sign_bit) << (8 * (width - 1));
            (group < 10u64.pow(digits.into())).then(|| each(digits, group as u32))?;
        }
        Some(())
    };
    take(whole % 9)?;
    (0..whole / 9 + scale / 9).try_for_each(|_| take(9))?;
    take(scale % 9).map(|()| is_negative)
}
