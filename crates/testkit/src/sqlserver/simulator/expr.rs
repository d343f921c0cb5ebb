//! Compiles expressions. Names and types are checked then, so a bad statement fails even on an empty table.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;

use sqlparser::ast::{self, BinaryOperator as Op, UnaryOperator};

use super::convert::{convert, parse_exact};
use super::session::Context;
use super::table::{Column, Row};
use super::value::{Kind, Label, Type, Value};
use super::{Result, fault, unsupported};

/// The current row of each table in scope.
pub type Rows = [Option<Row>; AGGREGATES + 1];
/// The slot that holds the results of a query's aggregates.
pub const AGGREGATES: usize = 7;

type Eval<'a> = Rc<dyn Fn(&mut Rows) -> Result<Value> + 'a>;
type Aggregates<'a> = Rc<RefCell<Vec<(String, Expr<'a>)>>>;

#[derive(Clone)]
pub struct Expr<'a> {
    pub own: Type,
    /// A bit for each table that it reads.
    pub slots: u32,
    /// The slot and position, if it is just a column.
    pub column: Option<(usize, usize)>,
    pub eval: Eval<'a>,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    /// Each table's alias and columns, the outer queries' first.
    pub tables: Vec<(String, Arc<Vec<Column>>)>,
    /// Where the innermost query's tables begin.
    pub first: usize,
    /// Each aggregate's name and argument, while a select list is compiled.
    pub aggregates: Option<Aggregates<'a>>,
}

impl<'a> Expr<'a> {
    pub fn new(own: impl Into<Type>, slots: u32, eval: impl Fn(&mut Rows) -> Result<Value> + 'a) -> Self {
        Self { own: own.into(), slots, column: None, eval: Rc::new(eval) }
    }

    pub fn constant(own: impl Into<Type>, value: impl Into<Value>) -> Self {
        let value = value.into();
        Self::new(own, 0, move |_| Ok(value.clone()))
    }

    pub fn slot(own: Type, slot: usize, index: usize) -> Self {
        let read = move |rows: &mut Rows| Ok(rows[slot].as_ref().map_or(Value::Null, |row| row[index].clone()));
        Self { column: Some((slot, index)), ..Self::new(own, 1 << slot, read) }
    }

    /// The value of an expression that reads no table.
    pub fn value(&self) -> Result<Value> {
        (self.eval)(&mut Rows::default())
    }

    /// Null stays null.
    pub fn map(self, own: impl Into<Type>, step: impl Fn(Value) -> Result<Value> + 'a) -> Self {
        Self::new(own, self.slots, move |rows| match (self.eval)(rows)? {
            Value::Null => Ok(Value::Null),
            value => step(value),
        })
    }

    pub fn to(self, to: Type, is_cast: bool) -> Self {
        let from = self.own;
        self.map(to, move |value| convert(&value, from, to, is_cast))
    }

    pub fn holds(&self, rows: &mut Rows) -> Result<bool> {
        Ok((self.eval)(rows)? == Value::Exact(1))
    }

    /// Null if either is.
    pub fn zip(self, other: Self, own: impl Into<Type>, step: impl Fn(Value, Value) -> Result<Value> + 'a) -> Self {
        Self::new(own, self.slots | other.slots, move |rows| match ((self.eval)(rows)?, (other.eval)(rows)?) {
            (Value::Null, _) | (_, Value::Null) => Ok(Value::Null),
            (left, right) => step(left, right),
        })
    }

    pub fn compare(self, other: Self, test: fn(Ordering) -> bool) -> Result<Self> {
        if [self.own.kind, other.own.kind].iter().any(|kind| kind.is_legacy_large() || *kind == Kind::Xml) {
            return Err(fault(402, "The data types are incompatible in the comparison."));
        }
        let common = self.own.common(other.own)?;
        let [left, right] =
            [self, other].map(|side| if side.own.kind.is_binary() { side } else { side.to(common, true) });
        Ok(left.zip(right, Kind::Bit, move |left, right| Ok(test(common.sort(&left).cmp(&common.sort(&right))).into())))
    }

    /// `AND` if `decisive` is false, and `OR` if it is true.
    fn connect(parts: Vec<Self>, decisive: bool) -> Self {
        Self::new(Kind::Bit, parts.iter().fold(0, |slots, part| slots | part.slots), move |rows| {
            let mut outcome = Value::from(!decisive);
            for part in &parts {
                match (part.eval)(rows)? {
                    Value::Null => outcome = Value::Null,
                    value if value == decisive.into() => return Ok(value),
                    _ => {}
                }
            }
            Ok(outcome)
        })
    }

    fn negate_if(self, negated: bool) -> Self {
        self.map(Kind::Bit, move |value| Ok(((value == true.into()) != negated).into()))
    }
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        Self { context, tables: Vec::new(), first: 0, aggregates: None }
    }

    /// T-SQL keeps conditions and values apart.
    pub fn condition(&self, expr: &ast::Expr) -> Result<Expr<'a>> {
        let compare = |left, right, test| self.value(left)?.compare(self.value(right)?, test);
        Ok(match expr {
            ast::Expr::Nested(inner) => self.condition(inner)?,
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.condition(expr)?.negate_if(true),
            ast::Expr::BinaryOp { op: op @ (Op::And | Op::Or), .. } => {
                let parts = operands(expr, op).into_iter().map(|part| self.condition(part));
                Expr::connect(parts.collect::<Result<_>>()?, *op == Op::Or)
            }
            ast::Expr::BinaryOp { left, op, right } => match op {
                Op::Eq => compare(left, right, Ordering::is_eq)?,
                Op::NotEq => compare(left, right, Ordering::is_ne)?,
                Op::Lt => compare(left, right, Ordering::is_lt)?,
                Op::LtEq => compare(left, right, Ordering::is_le)?,
                Op::Gt => compare(left, right, Ordering::is_gt)?,
                Op::GtEq => compare(left, right, Ordering::is_ge)?,
                _ => return Err(unsupported(expr)),
            },
            ast::Expr::IsNull(inner) | ast::Expr::IsNotNull(inner) => {
                let (inner, wanted) = (self.value(inner)?, matches!(expr, ast::Expr::IsNull(_)));
                Expr::new(Kind::Bit, inner.slots, move |rows| {
                    Ok((((inner.eval)(rows)? == Value::Null) == wanted).into())
                })
            }
            ast::Expr::InList { expr, list, negated } => {
                let tests = list.iter().map(|item| compare(expr, item, Ordering::is_eq));
                Expr::connect(tests.collect::<Result<_>>()?, true).negate_if(*negated)
            }
            ast::Expr::Between { expr, negated, low, high } => {
                let ends = vec![compare(expr, low, Ordering::is_ge)?, compare(expr, high, Ordering::is_le)?];
                Expr::connect(ends, false).negate_if(*negated)
            }
            ast::Expr::Like { negated, expr, pattern, escape_char: None, .. } => {
                let like = |text: Value, pattern: Value| Ok(is_like(&text.string(), &pattern.string()).into());
                self.value(expr)?.zip(self.value(pattern)?, Kind::Bit, like).negate_if(*negated)
            }
            ast::Expr::Exists { subquery, negated } => {
                let query = self.query(subquery)?;
                Expr::new(Kind::Bit, query.slots, move |rows| Ok((!(query.run)(rows, 1)?.is_empty()).into()))
                    .negate_if(*negated)
            }
            _ => {
                return Err(fault(
                    4145,
                    format!("An expression of non-boolean type where a condition is expected: {expr}"),
                ));
            }
        })
    }

    pub fn value(&self, expr: &ast::Expr) -> Result<Expr<'a>> {
        Ok(match expr {
            ast::Expr::Nested(inner) => self.value(inner)?,
            ast::Expr::Value(literal) => self::literal(&literal.value)?,
            ast::Expr::Identifier(name) if name.quote_style.is_none() && name.value.starts_with('@') => {
                let found = self.context.session.variables.get(&name.value);
                let (own, value) =
                    found.ok_or_else(|| fault(137, format!("Must declare the scalar variable {name}.")))?;
                Expr::constant(*own, value.clone())
            }
            ast::Expr::Identifier(name) => self.column(None, &name.value)?,
            ast::Expr::CompoundIdentifier(parts) if parts.len() == 2 => {
                self.column(Some(&parts[0].value), &parts[1].value)?
            }
            ast::Expr::Cast { kind: ast::CastKind::Cast, expr, data_type, format: None } => {
                self.cast(expr, data_type)?
            }
            ast::Expr::Convert { is_try: false, expr: inner, data_type: Some(to), styles, .. }
                if styles.iter().all(|style| ["1", "121"].contains(&&*style.to_string())) =>
            {
                self.cast(inner, to)?
            }
            ast::Expr::Collate { expr, collation } => {
                let inner = self.value(expr)?;
                let own = inner.own.collate(&collation.to_string(), Label::Explicit)?;
                inner.to(own, true)
            }
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let inner = self.value(expr)?;
                let own = inner.own;
                inner.map(own, |value| match value {
                    Value::Float(number) => Ok(Value::Float(-number)),
                    other => {
                        Ok(Value::Exact(-other.number().ok_or_else(|| fault(8117, "Invalid operand for minus."))?))
                    }
                })
            }
            ast::Expr::BinaryOp { left, op, right } => {
                super::functions::arithmetic(self.value(left)?, op, self.value(right)?)?
            }
            ast::Expr::Case { operand: None, conditions, else_result, .. } => {
                let arms = conditions.iter().map(|arm| Ok((self.condition(&arm.condition)?, self.value(&arm.result)?)));
                let otherwise = else_result.iter().map(|last| Ok((Expr::constant(Kind::Bit, true), self.value(last)?)));
                super::functions::choose(arms.chain(otherwise).collect::<Result<_>>()?)?
            }
            ast::Expr::Subquery(query) => {
                let query = self.query(query)?;
                Expr::new(query.columns[0].own, query.slots, move |rows| match &(query.run)(rows, 2)?[..] {
                    [_, _] => Err(fault(512, "Subquery returned more than 1 value.")),
                    found => Ok(found.first().map_or(Value::Null, |row| row[0].clone())),
                })
            }
            ast::Expr::AtTimeZone { timestamp, time_zone } => {
                let place = |time, zone: Value| super::zone::at_time_zone(time, &zone.string());
                self.value(timestamp)?.zip(self.value(time_zone)?, Kind::DateTimeOffset, place)
            }
            ast::Expr::Function(function) => self.function(function)?,
            _ => return Err(unsupported(expr)),
        })
    }

    /// Text keeps its collation through a cast, and that decides the code page.
    fn cast(&self, expr: &ast::Expr, to: &ast::DataType) -> Result<Expr<'a>> {
        let (inner, to) = (self.value(expr)?, Type::parse(&to.to_string())?);
        let Type { collation, label, kind, .. } = inner.own;
        Ok(inner.to(if kind.is_text() && to.kind.is_text() { Type { collation, label, ..to } } else { to }, true))
    }

    fn column(&self, alias: Option<&str>, name: &str) -> Result<Expr<'a>> {
        let tables =
            self.tables.iter().enumerate().rev().filter(|(_, table)| alias.is_none_or(|alias| alias == table.0));
        let mut found =
            tables.filter_map(|(slot, table)| Some((slot, table.1.iter().position(|own| own.name == name)?)));
        match (found.next(), found.next()) {
            (_, Some((slot, _))) if slot >= self.first => Err(fault(209, format!("Ambiguous column name '{name}'."))),
            (Some((slot, index)), _) => Ok(Expr::slot(self.tables[slot].1[index].own, slot, index)),
            _ => Err(fault(207, format!("Invalid column name '{name}'."))),
        }
    }
}

/// The parts of a chain of one operator, without their parentheses.
pub fn operands<'e>(expr: &'e ast::Expr, wanted: &Op) -> Vec<&'e ast::Expr> {
    let (mut parts, mut rest) = (Vec::new(), vec![expr]);
    while let Some(next) = rest.pop() {
        match next {
            ast::Expr::Nested(inner) => rest.push(inner),
            ast::Expr::BinaryOp { left, op, right } if op == wanted => rest.extend([&**right, &**left]),
            _ => parts.push(next),
        }
    }
    parts
}

fn literal<'a>(value: &ast::Value) -> Result<Expr<'a>> {
    let text = |kind, text: &String| Expr::constant(Type::sized(kind, 2 * text.len()), text);
    Ok(match value {
        ast::Value::Null => Expr::constant(Type::sized(Kind::Binary, 1), Value::Null),
        ast::Value::NationalStringLiteral(own) => text(Kind::NVarChar, own),
        ast::Value::SingleQuotedString(own) => {
            text(Kind::NVarChar, own).to(Type::sized(Kind::VarChar, own.len()), true)
        }
        ast::Value::HexStringLiteral(digits) => {
            let bytes = hex::decode(digits).map_err(|_| unsupported(value))?;
            Expr::constant(Type::sized(Kind::VarBinary, bytes.len()), Value::Bytes(bytes.into()))
        }
        ast::Value::Number(digits, _) => match parse_exact(digits) {
            Some((number, 0)) if i32::try_from(number).is_ok() => Expr::constant(Kind::Int, Value::Exact(number)),
            Some((number, scale)) => {
                Expr::constant(Type { size: Some(38), scale, ..Kind::Numeric.into() }, Value::Exact(number))
            }
            None => Expr::constant(Kind::Float, Value::Float(digits.parse().map_err(|_| unsupported(value))?)),
        },
        _ => return Err(unsupported(value)),
    })
}

/// Of the wildcards, only `%`.
fn is_like(text: &str, pattern: &str) -> bool {
    match pattern.split_once('%') {
        None => text == pattern,
        Some((head, tail)) => text.strip_prefix(head).is_some_and(|rest| {
            (0..=rest.len()).any(|skipped| rest.get(skipped..).is_some_and(|rest| is_like(rest, tail)))
        }),
    }
}
