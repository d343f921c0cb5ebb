//! Built-in functions and operators.

use sqlparser::ast::{self, BinaryOperator as Op, FunctionArg, FunctionArgExpr, FunctionArguments};

use super::convert::{convert, encode_text};
use super::expr::{AGGREGATES, Expr, Scope};
use super::parse::{name_in, parts};
use super::value::{KINDS, Kind, Type, Value};
use super::{Edition, Result, fault, unsupported};

impl<'a> Scope<'a> {
    pub fn function(&self, function: &ast::Function) -> Result<Expr<'a>> {
        let FunctionArguments::List(list) = &function.args else { return Err(unsupported(function)) };
        if function.over.is_some() || list.duplicate_treatment.is_some() {
            return Err(unsupported(function));
        }
        let name = parts(&function.name).join(".").to_uppercase();
        let is_offset = name == "DATEPART" && list.args.first().is_some_and(|part| part.to_string() == "tzoffset");
        let arguments = list.args.iter().skip(is_offset.into()).map(|argument| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.value(expr),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "COUNT" => Ok(Expr::constant(Kind::Int, 1)),
            _ => Err(unsupported(function)),
        });
        let arguments: Vec<Expr> = arguments.collect::<Result<_>>()?;
        let text = Type::sized(Kind::NVarChar, 4000);
        Ok(match (name.as_str(), &arguments[..]) {
            ("COUNT" | "MIN" | "MAX" | "SUM", [argument]) => {
                let mut all = self
                    .aggregates
                    .as_ref()
                    .ok_or_else(|| fault(147, "An aggregate may not appear here."))?
                    .borrow_mut();
                all.push((name.clone(), argument.clone()));
                Expr::slot(if name == "COUNT" { Kind::Int.into() } else { argument.own }, AGGREGATES, all.len() - 1)
            }
            ("COALESCE" | "ISNULL", [_, _, ..]) => {
                let arm = |value: &Expr<'a>| (value.clone().map(Kind::Bit, |_| Ok(true.into())), value.clone());
                choose(arguments.iter().map(arm).collect())?
            }
            ("CONCAT", [_, _, ..]) => {
                let pieces: Vec<Expr> =
                    arguments.into_iter().map(|piece| piece.to(Kind::NVarChar.into(), true)).collect();
                Expr::new(Kind::NVarChar, pieces.iter().fold(0, |slots, piece| slots | piece.slots), move |rows| {
                    let pieces = pieces.iter().map(|piece| Ok((piece.eval)(rows)?.string()));
                    Ok((&pieces.collect::<Result<String>>()?).into())
                })
            }
            ("REPLICATE", [own, count]) => own.clone().zip(count.clone(), Kind::NVarChar, |own, count| {
                Ok((&own.string().repeat(count.number().unwrap_or(0) as usize)).into())
            }),
            ("NCHAR", [code]) => {
                code.clone().map(text, |code| Ok(Value::Text([code.number().unwrap_or(0) as u16].into())))
            }
            ("LOWER", [own]) => own.clone().map(own.own, |own| Ok((&own.string().to_lowercase()).into())),
            ("UPPER", [own]) => own.clone().map(own.own, |own| Ok((&own.string().to_uppercase()).into())),
            ("QUOTENAME", [own]) => {
                own.clone().map(text, |own| Ok((&format!("[{}]", own.string().replace(']', "]]"))).into()))
            }
            ("DATALENGTH", [own]) => {
                let declared = own.own;
                let kind = if declared.size.is_none() && declared.is_large() { Kind::BigInt } else { Kind::Int };
                own.clone().map(kind, move |value| Ok(data_length(&value, declared).into()))
            }
            ("DATEPART", [time]) if is_offset => time.clone().map(Kind::Int, |time| match time {
                Value::Time(_, minutes) => Ok(i32::from(minutes).into()),
                _ => Err(fault(9810, "The datepart tzoffset is not supported for this type.")),
            }),
            ("TYPE_NAME", [id]) => id.clone().map(text, |id| {
                Ok(KINDS.iter().find(|known| id.number() == Some(known.2.into())).map(|known| known.1).into())
            }),
            ("SQL_VARIANT_PROPERTY", [own, property]) if property.value()?.string() == "BaseType" => {
                let own = own.clone().to(Kind::Variant.into(), true);
                let name = |own| if let Value::Variant(inner) = own { inner.0.kind.name().into() } else { Value::Null };
                own.map(text, move |own| Ok(name(own))).to(Kind::Variant.into(), true)
            }
            _ if arguments.iter().all(|argument| argument.slots == 0) => {
                let texts =
                    arguments.iter().map(|argument| Ok(argument.value()?.string())).collect::<Result<Vec<_>>>()?;
                let found = self.system_function(&name, &texts.iter().map(String::as_str).collect::<Vec<_>>());
                found.ok_or_else(|| fault(195, format!("'{function}' is not a recognized built-in function.")))?
            }
            _ => return Err(unsupported(function)),
        })
    }

    fn system_function(&self, name: &str, arguments: &[&str]) -> Option<Expr<'a>> {
        let (context, database, session) = (self.context, self.context.database, self.context.session);
        let (server, options) = (context.server, &context.server.options);
        let text = |value: &str| Expr::constant(Type::sized(Kind::NVarChar, 128), value);
        let variant = |inner: Expr<'a>| inner.to(Kind::Variant.into(), true);
        let time = |kind: Kind, ticks, minutes| {
            Expr::constant(Kind::DateTimeOffset, Value::Time(ticks, minutes)).to(kind.into(), true)
        };
        let lsn = |value: Value| Expr::constant(Type::sized(Kind::Binary, 10), value);
        Some(match (name, arguments) {
            ("GETDATE", []) => time(Kind::DateTime, server.local(), 0),
            ("GETUTCDATE", []) => time(Kind::DateTime, server.utc(), 0),
            ("SYSUTCDATETIME", []) => time(Kind::DateTime2, server.utc(), 0),
            ("SYSDATETIMEOFFSET", []) => time(Kind::DateTimeOffset, server.utc(), server.offset()),
            ("CURRENT_TIMEZONE_ID", []) if options.version >= 16 => text(options.zone),
            ("CURRENT_TRANSACTION_ID", []) => {
                Expr::constant(Kind::BigInt, database.open.get(&session.id).map(|own| own.id))
            }
            ("DB_NAME", []) => text(&database.name),
            ("DB_ID", []) => Expr::constant(Kind::SmallInt, database.id),
            ("SUSER_SNAME", []) => text(&session.login),
            ("USER_NAME", []) => text(if session.is_owner() { "dbo" } else { &session.login }),
            ("IS_MEMBER", ["db_owner"]) => Expr::constant(Kind::Int, session.is_owner()),
            ("HAS_PERMS_BY_NAME", [_, "DATABASE", right]) => Expr::constant(Kind::Int, context.may(right)),
            ("HAS_PERMS_BY_NAME", [schema, "SCHEMA", right]) => {
                let schema = name_in(schema).ok()?.pop().filter(|schema| database.schemas.contains(schema));
                Expr::constant(Kind::Int, schema.is_some_and(|schema| context.may_in(right, &schema, None)))
            }
            ("SCHEMA_ID", [schema]) => Expr::constant(Kind::Int, context.schema_id(schema)),
            ("OBJECT_ID", [table] | [table, "U"]) => {
                let table = name_in(table).and_then(|name| database.find(session.id, &name));
                Expr::constant(Kind::Int, table.ok().filter(|table| context.sees(table)).map(|table| table.id))
            }
            ("SERVERPROPERTY", ["EngineEdition"]) => variant(Expr::constant(Kind::Int, options.edition as i32)),
            ("SERVERPROPERTY", ["ProductVersion"]) if options.edition == Edition::AzureDatabase => {
                variant(text("12.0.2000.8"))
            }
            ("SERVERPROPERTY", ["ProductVersion"]) => variant(text(&format!("{}.0.4000.1", options.version))),
            ("DATABASEPROPERTYEX", [_, "Updateability"]) => {
                variant(text(if session.is_on_replica { "READ_ONLY" } else { "READ_WRITE" }))
            }
            ("SYS.FN_CDC_GET_MAX_LSN", []) => {
                let mapping = database.find(session.id, &["cdc".into(), "lsn_time_mapping".into()]).ok()?;
                lsn(mapping.last().map(|row| row[0].clone()).into())
            }
            _ => return None,
        })
    }
}

/// The value of the first arm whose condition holds.
pub fn choose<'a>(arms: Vec<(Expr<'a>, Expr<'a>)>) -> Result<Expr<'a>> {
    let own = arms
        .iter()
        .try_fold(arms[0].1.own, |own, arm| if own == arm.1.own { Ok(own) } else { own.common(arm.1.own) })?;
    Ok(Expr::new(own, arms.iter().fold(0, |slots, arm| slots | arm.0.slots | arm.1.slots), move |rows| {
        for (condition, value) in &arms {
            if condition.holds(rows)? {
                return convert(&(value.eval)(rows)?, value.own, own, true);
            }
        }
        Ok(Value::Null)
    }))
}

pub fn arithmetic<'a>(left: Expr<'a>, op: &Op, right: Expr<'a>) -> Result<Expr<'a>> {
    let (own, op) = (left.own.common(right.own)?, op.clone());
    if !matches!(op, Op::Plus | Op::Minus | Op::Multiply | Op::Divide | Op::Modulo) {
        return Err(unsupported(op));
    }
    let unit = 10i128.pow(own.scale.into());
    Ok(left.to(own, true).zip(right.to(own, true), own, move |left, right| match (left, &op, right) {
        (Value::Text(left), Op::Plus, Value::Text(right)) => Ok(Value::Text([left, right].concat().into())),
        (Value::Float(left), Op::Plus, Value::Float(right)) => Ok(Value::Float(left + right)),
        (Value::Float(left), Op::Multiply, Value::Float(right)) => Ok(Value::Float(left * right)),
        (Value::Exact(left), _, Value::Exact(right)) => {
            let number = match op {
                Op::Plus => left.checked_add(right),
                Op::Minus => left.checked_sub(right),
                Op::Multiply => left.checked_mul(right).map(|product| product / unit),
                Op::Divide => left.checked_mul(unit).and_then(|left| left.checked_div(right)),
                _ => left.checked_rem(right),
            };
            let number = Value::Exact(number.ok_or_else(|| fault(8115, "Arithmetic overflow, or division by zero."))?);
            convert(&number, Type { size: None, kind: Kind::Decimal, ..own }, own, true)
        }
        _ => Err(fault(8117, format!("Operand data type {} is invalid for {op}.", own.kind.name()))),
    }))
}

pub fn data_length(value: &Value, own: Type) -> usize {
    match value {
        Value::Null => 0,
        Value::Text(units) => encode_text(units, own).len(),
        Value::Bytes(bytes) => bytes.len(),
        Value::Variant(inner) => data_length(&inner.1, inner.0),
        _ => KINDS[own.kind as usize].3 as usize,
    }
}
