//! Looks inside values of user-defined types before they are sent.
//!
//! The source's log does not announce `ALTER TYPE`, so rows can run ahead of the stream's types or lag behind them.

use std::borrow::Cow;

use foldhash::HashSet;
use tokio_postgres::Client;

use super::types::add_label;

/// Lower ids are the server's own types.
const FIRST_USER_OID: u32 = 16384;

/// `rngmultitypid` is read through JSON because version 13 does not have it.
const TYPE: &str = "
    SELECT CASE WHEN typtype = 'b' AND typcategory = 'A' THEN 'a' ELSE typtype::text END, format_type(t.oid, NULL),
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid),
        CASE typtype WHEN 'd' THEN ARRAY[typbasetype] WHEN 'b' THEN ARRAY[typelem]
            WHEN 'c' THEN ARRAY(SELECT atttypid FROM pg_attribute
                                WHERE attrelid = typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
            ELSE ARRAY(SELECT rngsubtype FROM pg_range r
                       WHERE rngtypid = t.oid OR to_jsonb(r) ->> 'rngmultitypid' = t.oid::text) END
    FROM pg_type t WHERE t.oid = $1";

/// A type that is or holds an enum or a composite, as the sink's server has it.
pub enum Nested {
    Enum {
        name: String,
        labels: HashSet<String>,
    },
    Array(Box<Self>),
    /// A range or a multirange.
    Range(Box<Self>),
    Composite(Vec<Option<Self>>),
}

impl Nested {
    pub async fn load(client: &Client, oid: u32) -> Result<Option<Self>, tokio_postgres::Error> {
        if oid < FIRST_USER_OID {
            return Ok(None);
        }
        let row = client.query_one(TYPE, &[&oid]).await?;
        let mut parts = Vec::new();
        for part in row.get::<_, Vec<u32>>(3) {
            parts.push(Box::pin(Self::load(client, part)).await?);
        }
        Ok(match row.get(0) {
            "e" => Some(Self::Enum { name: row.get(1), labels: row.get::<_, Vec<_>>(2).into_iter().collect() }),
            "c" => Some(Self::Composite(parts)),
            "d" => parts.pop().flatten(),
            "a" => parts.pop().flatten().map(|element| Self::Array(element.into())),
            "r" | "m" => parts.pop().flatten().map(|bound| Self::Range(bound.into())),
            _ => None,
        })
    }

    /// Collects the statements that add the value's unknown labels. False if a composite has the wrong number of fields.
    pub fn admit(&mut self, text: &str, additions: &mut Vec<String>) -> bool {
        match self {
            Self::Enum { name, labels } => {
                if !labels.contains(text) {
                    labels.insert(text.into());
                    additions.push(add_label(name, text));
                }
                true
            }
            Self::Array(element) => {
                let after_bounds = text.split_once('{').map_or("", |(_, rest)| rest);
                let mut elements = items(after_bounds, b"{},").filter(|item| !["", "NULL"].contains(item));
                elements.all(|item| element.admit(&unquote(item), additions))
            }
            Self::Range(_) if text == "empty" => true,
            Self::Range(bound) => {
                let mut bounds = items(text.trim_matches(['{', '}']), b"[](),").filter(|item| !item.is_empty());
                bounds.all(|item| bound.admit(&unquote(item), additions))
            }
            Self::Composite(fields) => {
                let values = || items(text.get(1..text.len().saturating_sub(1)).unwrap_or_default(), b",");
                values().count() == fields.len().max(1)
                    && values().zip(fields).all(|(item, field)| match field {
                        Some(field) if !item.is_empty() => field.admit(&unquote(item), additions),
                        _ => true,
                    })
            }
        }
    }
}

/// Splits the server's output at each separator that is not in quotes.
fn items<'a>(text: &'a str, separators: &'a [u8]) -> impl Iterator<Item = &'a str> {
    let (mut quoted, mut escaped) = (false, false);
    text.split(move |character: char| {
        let plain = !escaped;
        escaped = plain && character == '\\';
        quoted ^= plain && character == '"';
        !quoted && character.is_ascii() && separators.contains(&(character as u8))
    })
}

/// Arrays escape with a backslash, and composites and ranges by doubling. Both drop the first of the pair.
fn unquote(item: &str) -> Cow<'_, str> {
    let Some(inner) = item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return item.into() };
    if !inner.contains(['\\', '"']) {
        return inner.into();
    }
    let mut escaped = false;
    let kept = inner.chars().filter(|character| {
        escaped = !escaped && matches!(character, '\\' | '"');
        !escaped
    });
    kept.collect::<String>().into()
}
