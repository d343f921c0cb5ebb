//! How each Postgres type is held. Whatever has no native form keeps the server's own text, which loses nothing.

use std::collections::HashMap;

use rowtide_core::{Column, TableName, TypeDefinition, ValueType};
use tokio_postgres::types::Type;

use super::catalog::{Oid, RawColumn, RawType};

pub type Types<'a> = HashMap<Oid, &'a RawType>;

pub fn column(types: &Types, raw: &RawColumn) -> Column {
    let (base, modifier) = without_domains(types, raw.type_id, raw.modifier);
    let value_type = match Type::from_oid(base.id) {
        Some(Type::BOOL) => ValueType::Bool,
        Some(Type::INT2) => ValueType::Int16,
        Some(Type::INT4) => ValueType::Int32,
        Some(Type::INT8 | Type::OID) => ValueType::Int64,
        Some(Type::FLOAT4) => ValueType::Float32,
        Some(Type::FLOAT8) => ValueType::Float64,
        Some(Type::NUMERIC) => numeric(modifier),
        Some(Type::BYTEA) => ValueType::Bytes,
        Some(Type::DATE) => ValueType::Date,
        Some(Type::TIME) => ValueType::Time,
        Some(Type::TIMESTAMP) => ValueType::Timestamp,
        Some(Type::TIMESTAMPTZ) => ValueType::TimestampTz,
        _ => ValueType::Text,
    };
    Column {
        base_type: base_type(types, raw.type_id, &raw.sql),
        ..Column::new(raw.number, &raw.name, value_type, &raw.sql)
    }
}

/// The schema of a type's comparison operators. Without it, an extension's type would be compared as text.
pub fn operator_schema(types: &Types, id: Oid) -> String {
    let (base, _) = without_domains(types, id, -1);
    let has_its_own = base.kind == 'b' && base.inner.is_none();
    if has_its_own { base.namespace.clone() } else { "pg_catalog".into() }
}

/// The enum that a type is, or is a domain over.
pub fn plain_enum(types: &Types, id: Oid) -> Option<Oid> {
    let (base, _) = without_domains(types, id, -1);
    (base.kind == 'e').then_some(base.id)
}

/// Adds the user-defined types that a type is built from, and then the type itself.
pub fn collect<'a>(types: &Types<'a>, id: Oid, found: &mut Vec<&'a RawType>) {
    let raw = types[&id];
    let is_built_in = ["pg_catalog", "information_schema"].contains(&raw.namespace.as_str());
    if (!is_built_in || raw.extension.is_some()) && found.iter().all(|known| known.id != id) {
        raw.inner.iter().chain(raw.fields.iter().map(|field| &field.2)).for_each(|inner| collect(types, *inner, found));
        found.push(raw);
    }
}

/// `None` for a type that comes with another, as an array does.
pub fn definition(raw: &RawType) -> Option<TypeDefinition> {
    let name = TableName::new(&raw.namespace, raw.extension.as_ref().unwrap_or(&raw.name));
    Some(match raw.kind {
        _ if raw.extension.is_some() => TypeDefinition::Extension { name },
        'e' => TypeDefinition::Enum { name, labels: raw.labels.iter().map(|label| label.text.clone()).collect() },
        'd' => TypeDefinition::Domain { name, base: raw.inner_sql.clone()? },
        'r' => TypeDefinition::Range { name, subtype: raw.inner_sql.clone()? },
        'c' => TypeDefinition::Composite {
            name,
            fields: raw.fields.iter().map(|(name, sql, _)| (name.clone(), sql.clone())).collect(),
        },
        _ => return None,
    })
}

fn without_domains<'a>(types: &Types<'a>, id: Oid, modifier: i32) -> (&'a RawType, i32) {
    match types[&id] {
        RawType { kind: 'd', inner: Some(base), modifier, .. } => without_domains(types, *base, *modifier),
        raw => (raw, modifier),
    }
}

fn base_type(types: &Types, id: Oid, sql: &str) -> String {
    let raw = types[&id];
    match (raw.kind, raw.inner, &raw.inner_sql) {
        ('d', Some(base), Some(sql)) => base_type(types, base, sql),
        ('b', Some(element), _) => format!("{}[]", base_type(types, element, sql.trim_end_matches("[]"))),
        ('e', ..) => "enum".into(),
        _ if raw.extension.is_some() => raw.name.clone(),
        _ => sql.into(),
    }
}

/// After four is taken off, the modifier holds the precision above a scale that is signed in eleven bits.
fn numeric(modifier: i32) -> ValueType {
    match ((modifier - 4) >> 16, (modifier - 4) & 0x7ff) {
        (precision @ 1..=38, scale) if scale <= precision => {
            ValueType::Decimal { precision: precision as u8, scale: scale as u8 }
        }
        _ => ValueType::Number,
    }
}
