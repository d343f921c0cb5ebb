//! Compares, sorts and groups a type that is stored as text as its source does, or refuses to.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions::string::expr_fn::{lower, rtrim};
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::logical_expr::{Expr, ExprSchemable, Like, Operator, cast, lit};
use rowtide_core::Error;

use crate::error::wrap;
use crate::function::Function;
use crate::spelled::{Kind, Spelled, Spelling};

/// Functions whose result is one of their arguments.
const PASS_ON: [&str; 11] = [
    "coalesce",
    "nvl",
    "nvl2",
    "nullif",
    "first_value",
    "last_value",
    "nth_value",
    "any_value",
    "lag",
    "lead",
    "array_agg",
];
const PICK_BY_ORDER: [&str; 4] = ["min", "max", "least", "greatest"];

/// `inner` is what each child holds, and then what a subquery gives. Returns what the expression holds.
pub fn rewrite(mut expr: Expr, inner: &[Spelling], schema: &DFSchema) -> Result<(Expr, Spelling)> {
    // DataFusion's own `uuid` is binary, and cannot be compared with a stream's.
    if let Expr::Cast(it) = &expr
        && *it.field.data_type() == DataType::FixedSizeBinary(16)
        && let Some(text) = text(&it.expr)
    {
        let uuid = Spelled { origin: "a uuid".into(), kind: Kind::Uuid { is_upper: false, sorts: true } };
        return Ok((lit(uuid.respell(text).unwrap_or_default()), None));
    }
    if inner.iter().all(Option::is_none) {
        return Ok((expr, None));
    }
    let mut holds = None;
    match &mut expr {
        Expr::Alias(_) | Expr::ScalarSubquery(_) | Expr::Unnest(_) => holds = inner[0].clone(),
        Expr::BinaryExpr(it) if it.op == Operator::StringConcat => return Ok((unpadded(expr, inner)?, None)),
        Expr::Cast(_) | Expr::TryCast(_) => return Ok((unpadded(expr, inner)?, None)),
        Expr::BinaryExpr(it) => match (is_ordering(it.op), it.op) {
            (Some(ordered), _) => compare(vec![&mut it.left, &mut it.right], inner, ordered, schema)?,
            (_, Operator::RegexMatch) if is_caseless(inner) => it.op = Operator::RegexIMatch,
            (_, Operator::RegexNotMatch) if is_caseless(inner) => it.op = Operator::RegexNotIMatch,
            _ => {}
        },
        Expr::Like(Like { case_insensitive, .. }) => *case_insensitive |= is_caseless(inner),
        Expr::Between(it) => compare(vec![&mut it.expr, &mut it.low, &mut it.high], inner, true, schema)?,
        Expr::InList(it) => compare([&mut *it.expr].into_iter().chain(&mut it.list).collect(), inner, false, schema)?,
        Expr::InSubquery(it) => compare_with_rows(&mut it.expr, it.subquery.subquery.schema(), inner, false, schema)?,
        Expr::SetComparison(it) => {
            let ordered = is_ordering(it.op) != Some(false);
            compare_with_rows(&mut it.expr, it.subquery.subquery.schema(), inner, ordered, schema)?
        }
        Expr::Case(it) => {
            let (subject, rest) = inner.split_at(it.expr.iter().len());
            let (pairs, otherwise) = rest.as_chunks::<2>();
            holds = Spelled::merge(pairs.iter().map(|[_, then]| then).chain(otherwise));
            if let Some(first) = &mut it.expr {
                let operands = [&mut **first].into_iter().chain(it.when_then_expr.iter_mut().map(|it| &mut *it.0));
                let held: Vec<_> = subject.iter().chain(pairs.iter().map(|[when, _]| when)).cloned().collect();
                compare(operands.collect(), &held, false, schema)?;
            }
        }
        Expr::ScalarFunction(it) => match (it.func.name(), inner[0].as_ref().map(|it| &it.kind)) {
            ("get_field", Some(Kind::Row(fields))) => {
                holds = fields.iter().find(|(name, _)| Some(name.as_str()) == text(&it.args[1])).map(|it| it.1.clone())
            }
            ("struct" | "named_struct", _) => {
                holds = Spelled::row(inner.iter().enumerate().map(|(index, it)| (format!("c{index}"), it.clone())))
            }
            (name @ ("nullif" | "least" | "greatest"), _) => {
                // The result is one of the operands, so only a literal may change.
                let before = it.args.clone();
                compare(it.args.iter_mut().collect(), inner, name != "nullif", schema)?;
                holds = Spelled::merge(inner);
                if before.iter().zip(&it.args).any(|(old, new)| text(old).is_none() && old != new) {
                    holds.iter().try_for_each(|it| Err(refusal(it, &format!("cannot be given to {name}"))))?;
                }
            }
            ("concat" | "concat_ws" | "octet_length", _) => {}
            (name, _) if PASS_ON.contains(&name) => holds = Spelled::merge(inner),
            _ => return Ok((unpadded(expr, inner)?, None)),
        },
        Expr::AggregateFunction(it) => {
            let (name, call) = (it.func.name(), &mut it.params);
            let (arguments, rest) = inner.split_at(call.args.len());
            sort_by(call.order_by.iter_mut().map(|it| &mut it.expr), &rest[call.filter.iter().len()..])?;
            holds = result(name, arguments, call.distinct)?;
            if let ("min" | "max", Some(spelled)) = (name, holds.as_ref().filter(|it| !it.sorts_as_text())) {
                call.order_by = vec![sort_key(call.args[0].clone(), spelled)?.sort(name == "min", false)];
                (call.distinct, it.func) = (false, first_value_udaf());
            }
        }
        Expr::WindowFunction(it) => {
            let (name, call) = (it.fun.name(), &mut it.params);
            let (arguments, rest) = inner.split_at(call.args.len());
            let (partitions, rest) = rest.split_at(call.partition_by.len());
            group_by(partitions)?;
            sort_by(call.order_by.iter_mut().map(|it| &mut it.expr), rest)?;
            holds = result(name, arguments, call.distinct)?;
            if let Some(spelled) = holds.as_ref().filter(|it| PICK_BY_ORDER.contains(&name) && !it.sorts_as_text()) {
                return Err(refusal(spelled, UNSORTED));
            }
        }
        _ => {}
    }
    Ok((expr, holds))
}

pub fn group_by(keys: &[Spelling]) -> Result<()> {
    keys.iter().flatten().find(|it| !it.has_one_spelling()).map_or(Ok(()), |it| Err(refusal(it, UNEQUAL)))
}

pub fn sort_by<'a>(keys: impl IntoIterator<Item = &'a mut Expr>, held: &[Spelling]) -> Result<()> {
    for (key, spelled) in keys.into_iter().zip(held).filter_map(|(key, held)| Some((key, held.as_ref()?))) {
        *key = sort_key(std::mem::take(key), spelled)?;
    }
    Ok(())
}

/// Rewrites operands that are compared with each other. `held` is what each holds.
pub fn compare(mut operands: Vec<&mut Expr>, held: &[Spelling], ordered: bool, schema: &DFSchema) -> Result<()> {
    let Some(spelled) = held.iter().flatten().next() else { return Ok(()) };
    let types = operands.iter().map(|it| it.get_type(schema)).collect::<Result<Vec<_>>>()?;
    let is_typed = |it: &&DataType| it.is_numeric() || (it.is_temporal() && !matches!(it, DataType::Interval(_)));
    if let Some(other) = types.iter().find(is_typed) {
        // DataFusion reads the text as the other's type. A date would lose the text's time of day.
        for (operand, _) in operands.iter_mut().zip(held).filter(|(_, it)| it.is_some() && *other == DataType::Date32) {
            **operand = cast(std::mem::take(operand), DataType::Timestamp(TimeUnit::Microsecond, None));
        }
        return Ok(());
    }
    let is_literal = |expr: &Expr| expr.as_literal().is_some();
    let are_alike = operands.iter().zip(held).all(|(it, held)| is_literal(it) || held.as_ref() == Some(spelled));
    let is_keyed = match &spelled.kind {
        Kind::Padded(_) => !are_alike || operands.iter().any(|it| is_literal(it)),
        Kind::Uuid { .. } => !are_alike,
        kind => *kind == Kind::Caseless,
    };
    for other in held.iter().flatten() {
        match (&spelled.kind, &other.kind) {
            (Kind::Caseless, Kind::Caseless) | (Kind::Enum(_), Kind::Enum(_)) => {}
            (_, Kind::Row(_)) if !are_alike => return Err(refusal(other, "cannot be compared as part of a row")),
            _ if ordered && !other.sorts_as_text() => return Err(refusal(other, UNSORTED)),
            _ if !other.has_one_spelling() => return Err(refusal(other, UNEQUAL)),
            (Kind::Padded(_), Kind::Padded(_)) | (Kind::Uuid { .. }, Kind::Uuid { .. }) => {}
            _ if other != spelled => return Err(refusal(other, &format!("is not spelled like {}", spelled.origin))),
            _ => {}
        }
    }
    for operand in operands {
        if let Some(text) = text(operand) {
            *operand = lit(spelled.respell(text).ok_or_else(|| refusal(spelled, MISSPELLED))?);
        }
        *operand = match (&spelled.kind, std::mem::take(operand)) {
            (Kind::Padded(_), operand) if is_keyed => rtrim(vec![operand]),
            (_, operand) if is_keyed => lower(operand),
            (_, operand) if ordered => sort_key(operand, spelled)?,
            (_, operand) => operand,
        };
    }
    Ok(())
}

/// Whether an operator compares by order or by equality. `None` if it does not compare.
pub fn is_ordering(operator: Operator) -> Option<bool> {
    match operator {
        Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => Some(true),
        Operator::Eq | Operator::NotEq | Operator::IsDistinctFrom | Operator::IsNotDistinctFrom => Some(false),
        _ => None,
    }
}

pub fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// A subquery's rows are compared as they are, so this refuses what would have to rewrite them.
fn compare_with_rows(
    expr: &mut Expr,
    rows: &DFSchema,
    held: &[Spelling],
    ordered: bool,
    schema: &DFSchema,
) -> Result<()> {
    let row = Expr::OuterReferenceColumn(rows.field(0).clone(), rows.qualified_field(0).into());
    let mut rewritten = row.clone();
    compare(vec![expr, &mut rewritten], held, ordered, schema)?;
    let spelled = held.iter().flatten().next().filter(|_| rewritten != row);
    spelled.map_or(Ok(()), |it| Err(refusal(it, "cannot be compared with this subquery's rows")))
}

fn sort_key(expr: Expr, spelled: &Spelled) -> Result<Expr> {
    match &spelled.kind {
        Kind::Caseless => Ok(lower(expr)),
        Kind::Enum(labels) => {
            let rank = Function::Rank { origin: spelled.origin.clone(), labels: labels.clone() };
            Ok(rank.call(vec![expr], DataType::Int32))
        }
        _ if spelled.sorts_as_text() => Ok(expr),
        _ => Err(refusal(spelled, UNSORTED)),
    }
}

/// What an aggregate or a window function holds.
fn result(name: &str, arguments: &[Spelling], distinct: bool) -> Result<Spelling> {
    if distinct || name == "approx_distinct" {
        group_by(arguments)?;
    }
    Ok(Spelled::merge(arguments).filter(|_| PASS_ON.contains(&name) || PICK_BY_ORDER.contains(&name)))
}

/// A `char(n)` loses its blanks when it becomes text.
fn unpadded(expr: Expr, inner: &[Spelling]) -> Result<Expr> {
    let mut inner = inner.iter();
    let trimmed = expr.map_children(|child| match inner.next().and_then(Option::as_ref).map(|it| &it.kind) {
        Some(Kind::Padded(_)) => Ok(Transformed::yes(rtrim(vec![child]))),
        _ => Ok(Transformed::no(child)),
    });
    Ok(trimmed?.data)
}

fn is_caseless(operands: &[Spelling]) -> bool {
    operands[0].as_ref().is_some_and(|it| it.kind == Kind::Caseless)
}

const UNSORTED: &str = "does not sort as the source's values do";
const UNEQUAL: &str = "can differ for values that the source takes as equal";
const MISSPELLED: &str = "may not be spelled as this literal is";

fn refusal(spelled: &Spelled, fault: &str) -> DataFusionError {
    let error = Error::failed(format!("{} is stored as text, which {fault}", spelled.origin));
    wrap(error.cure("write CAST(c AS TEXT) to compare the text as SELECT shows it, or cast that text to another type"))
}
