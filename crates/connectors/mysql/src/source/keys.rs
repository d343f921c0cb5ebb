//! Conditions on a table's key. Only the server ever compares or orders keys.

use rowtide_core::Key;

use super::shape::{Field, Shape};
use crate::connect::{literal, quote};
use crate::types::Family;

/// Matches nothing.
const NO_VALUE: &str = "NULL";

pub fn order(shape: &Shape) -> String {
    let part =
        |(place, descends): &(usize, bool)| quote(&shape.fields[*place].name) + if *descends { " DESC" } else { "" };
    Vec::from_iter(shape.key.iter().map(part)).join(", ")
}

/// Spelled out, because a comparison of rows does not use the index.
pub fn after(shape: &Shape, key: &Key) -> String {
    shape.key.iter().zip(key).rev().fold(String::new(), |rest, ((place, descends), text)| {
        let field = &shape.fields[*place];
        let (column, value) = (quote(&field.name), value(field, text));
        let beyond = match (field.parsed_type().family(), value.parse::<usize>()) {
            // The index on an enum serves only equality.
            (Some(Family::Enum), Ok(number)) => {
                let numbers = if *descends { 0..number } else { number + 1..field.parsed_type().labels().len() + 1 };
                format!(
                    "{column} IN ({})",
                    numbers.fold(NO_VALUE.to_string(), |list, number| format!("{list}, {number}"))
                )
            }
            (Some(Family::Set), _) => {
                format!("CAST({column} AS UNSIGNED) {} {value}", if *descends { '<' } else { '>' })
            }
            _ => format!("{column} {} {value}", if *descends { '<' } else { '>' }),
        };
        if rest.is_empty() { beyond } else { format!("({beyond} OR {column} = {value} AND {rest})") }
    })
}

pub fn among(shape: &Shape, keys: &[Key]) -> String {
    let fields = || shape.key.iter().map(|(place, _)| &shape.fields[*place]);
    let equal = |key: &Key| {
        Vec::from_iter(
            fields().zip(key).map(|(field, text)| format!("{} = {}", quote(&field.name), value(field, text))),
        )
        .join(" AND ")
    };
    Vec::from_iter(keys.iter().map(equal)).join(" OR ")
}

/// The literal for a value in the spelling of [`rowtide_core::text`].
fn value(field: &Field, text: &str) -> String {
    let sql_type = field.parsed_type();
    let only = |text: &str, signs: &str| {
        text.chars().all(|letter| letter.is_ascii_hexdigit() || signs.contains(letter)).then(|| text.to_string())
    };
    let place_of = |label: &str| sql_type.labels().iter().position(|own| own == label);
    let value = match sql_type.family() {
        Some(Family::Integer(_) | Family::Year | Family::Bit | Family::Decimal) => only(text, "-."),
        Some(Family::Float) => text.parse::<f32>().ok().map(|number| format!("{:e}", f64::from(number))),
        Some(Family::Double) => text.parse::<f64>().ok().map(|number| format!("{number:e}")),
        Some(Family::Date | Family::Time | Family::DateTime | Family::Timestamp) => {
            only(text.trim_end_matches("+00"), "-:. ").map(|text| format!("'{text}'"))
        }
        Some(Family::Binary | Family::VarBinary | Family::Blob | Family::Geometry | Family::Vector) => {
            only(text.trim_start_matches("\\x"), "").map(|digits| format!("X'{digits}'"))
        }
        // These sort by their numbers. Zero is the empty value that stands for an invalid one.
        Some(Family::Enum) => {
            place_of(text).map(|place| place + 1).or(text.is_empty().then_some(0)).map(|number| number.to_string())
        }
        Some(Family::Set) => text
            .split_terminator(',')
            .try_fold(0u64, |bits, label| Some(bits | 1 << place_of(label)?))
            .map(|bits| bits.to_string()),
        _ => Some(literal(text)),
    };
    value.unwrap_or_else(|| NO_VALUE.into())
}
