//! `FROM` and `WHERE`: nested loops that seek a primary key, or hash a table, where the conditions allow.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use sqlparser::ast::{self, BinaryOperator as Op, JoinConstraint, JoinOperator, TableFactor};

use super::expr::{Expr, Rows, Scope, operands};
use super::parse::parts;
use super::table::{Column, Key, Row, Table};
use super::value::{Kind, Sort, Type, Value};
use super::{Result, unsupported};

pub struct Join<'a> {
    pub sources: Vec<Source<'a>>,
    /// The conditions that were not given to a source.
    filters: Vec<Expr<'a>>,
    /// All slots that its conditions read.
    pub slots: u32,
}

pub struct Source<'a> {
    pub table: Table,
    pub slot: usize,
    is_outer: bool,
    filters: Vec<Expr<'a>>,
    /// A column's position, an operator, and a value from earlier tables.
    bounds: Vec<(usize, Op, Expr<'a>)>,
    /// Pairs that must be equal: one of this table alone, and one of earlier tables.
    equal: Vec<(Expr<'a>, Expr<'a>)>,
    hashed: OnceCell<BTreeMap<Key, Vec<Row>>>,
}

impl<'a> Scope<'a> {
    /// The join, and the scope in which its columns are known.
    pub fn join(&self, from: &[ast::TableWithJoins], filter: Option<&ast::Expr>) -> Result<(Join<'a>, Self)> {
        let mut scope = Self { first: self.tables.len(), aggregates: None, ..self.clone() };
        let mut join = Join { sources: Vec::new(), filters: Vec::new(), slots: 0 };
        for item in from {
            join.sources.push(scope.source(&item.relation, false)?);
            for next in &item.joins {
                let (on, is_outer) = match &next.join_operator {
                    JoinOperator::Join(JoinConstraint::On(on)) | JoinOperator::Inner(JoinConstraint::On(on)) => {
                        (on, false)
                    }
                    JoinOperator::Left(JoinConstraint::On(on)) | JoinOperator::LeftOuter(JoinConstraint::On(on)) => {
                        (on, true)
                    }
                    _ => return Err(unsupported(next)),
                };
                let mut source = scope.source(&next.relation, is_outer)?;
                for condition in operands(on, &Op::And) {
                    join.slots |= source.restrict(&scope, condition)?;
                }
                join.sources.push(source);
            }
        }
        for condition in filter.into_iter().flat_map(|filter| operands(filter, &Op::And)) {
            let compiled = scope.condition(condition)?;
            join.slots |= compiled.slots;
            match join.sources.iter_mut().rfind(|source| compiled.slots >> source.slot != 0) {
                Some(source) if !source.is_outer => drop(source.restrict(&scope, condition)?),
                _ => join.filters.push(compiled),
            }
        }
        Ok((join, scope))
    }

    fn source(&mut self, factor: &TableFactor, is_outer: bool) -> Result<Source<'a>> {
        let TableFactor::Table { name, alias, args, with_hints, .. } = factor else { return Err(unsupported(factor)) };
        let name = parts(name);
        let table = match args.as_ref().map(|args| &args.args[..]) {
            None => self.context.read(&name, &with_hints.iter().map(ToString::to_string).collect::<Vec<_>>())?,
            Some(ends @ [_, _]) if name[0].eq_ignore_ascii_case("GENERATE_SERIES") => {
                let end = |index: usize| ends[index].to_string().parse::<i32>().map_err(|_| unsupported(factor));
                Table::of(
                    vec![Column::new("value", Kind::Int.into())],
                    (end(0)?..=end(1)?).map(|value| vec![value.into()]),
                )
            }
            Some(_) => return Err(unsupported(factor)),
        };
        let alias = alias.as_ref().map_or(&name[name.len() - 1], |alias| &alias.name.value);
        self.tables.push((alias.clone(), table.columns.clone()));
        let (slot, (filters, bounds, equal, hashed)) = (self.tables.len() - 1, Default::default());
        Ok(Source { table, slot, is_outer, filters, bounds, equal, hashed })
    }
}

impl Join<'_> {
    /// Visits each combination of rows until `visit` says false.
    pub fn each(&self, rows: &mut Rows, visit: &mut dyn FnMut(&mut Rows) -> Result<bool>) -> Result<()> {
        self.descend(0, rows, visit).map(drop)
    }

    fn descend(&self, depth: usize, rows: &mut Rows, visit: &mut dyn FnMut(&mut Rows) -> Result<bool>) -> Result<bool> {
        let Some(source) = self.sources.get(depth) else {
            return if all_hold(&self.filters, rows)? { visit(rows) } else { Ok(true) };
        };
        let mut is_matched = false;
        for row in source.candidates(rows)? {
            rows[source.slot] = Some(row.clone());
            if all_hold(&source.filters, rows)? {
                is_matched = true;
                if !self.descend(depth + 1, rows, visit)? {
                    return Ok(false);
                }
            }
        }
        rows[source.slot] = None;
        if source.is_outer && !is_matched { self.descend(depth + 1, rows, visit) } else { Ok(true) }
    }
}

impl<'a> Source<'a> {
    /// Adds a condition, and returns the slots that it reads.
    fn restrict(&mut self, scope: &Scope<'a>, condition: &ast::Expr) -> Result<u32> {
        let compiled = scope.condition(condition)?;
        let slots = compiled.slots;
        self.filters.push(compiled);
        let ast::Expr::BinaryOp { left, op: op @ (Op::Eq | Op::Gt | Op::GtEq | Op::Lt | Op::LtEq), right } = condition
        else {
            return Ok(slots);
        };
        let (mut own, mut other) = (scope.value(left)?, scope.value(right)?);
        if *op == Op::Eq && own.slots != 1 << self.slot {
            (own, other) = (other, own);
        }
        if own.slots != 1 << self.slot || other.slots >> self.slot != 0 {
            return Ok(slots);
        }
        let common = own.own.common(other.own)?;
        let other = other.to(common, true);
        if let Some((_, position)) = own.column.filter(|_| sorts_alike(own.own, common)) {
            self.bounds.push((position, op.clone(), other.clone()));
        }
        if *op == Op::Eq && other.slots != 0 {
            self.equal.push((own.to(common, true), other));
        }
        Ok(slots)
    }

    /// At least the rows that pass the filters.
    fn candidates(&self, rows: &mut Rows) -> Result<Box<dyn Iterator<Item = &Row> + '_>> {
        let sort = |expr: &Expr, rows: &mut Rows| Ok(expr.own.sort(&(expr.eval)(rows)?));
        let (mut low, mut high) = (Key::new(), Key::new());
        for position in &self.table.key {
            let mut bound = |ops: &[Op]| -> Result<Option<Sort>> {
                let found = self.bounds.iter().find(|bound| bound.0 == *position && ops.contains(&bound.1));
                found.map(|bound| sort(&bound.2, rows)).transpose()
            };
            let (from, to) = (bound(&[Op::Eq, Op::Gt, Op::GtEq])?, bound(&[Op::Eq, Op::Lt, Op::LtEq])?);
            let is_point = from.is_some() && from == to;
            low.extend(from);
            high.extend(to);
            if !is_point {
                break;
            }
        }
        if self.equal.is_empty() || (!high.is_empty() && high.len() == self.table.key.len()) {
            let found = self.table.scan(low).take_while(move |(key, _)| key[..high.len()] <= high[..]);
            return Ok(Box::new(found.map(|(_, row)| row)));
        }
        if self.hashed.get().is_none() {
            let mut hashed = BTreeMap::<Key, Vec<Row>>::new();
            for (_, row) in self.table.scan(Key::new()) {
                rows[self.slot] = Some(row.clone());
                let key = self.equal.iter().map(|pair| sort(&pair.0, rows)).collect::<Result<_>>()?;
                hashed.entry(key).or_default().push(row.clone());
            }
            self.hashed.get_or_init(|| hashed);
        }
        let key: Key = self.equal.iter().map(|pair| sort(&pair.1, rows)).collect::<Result<_>>()?;
        Ok(Box::new(self.hashed.get().and_then(|hashed| hashed.get(&key)).into_iter().flatten()))
    }
}

fn sorts_alike(own: Type, common: Type) -> bool {
    match own.kind {
        kind if kind.is_text() => common.kind.is_text() && own.collation == common.collation,
        kind if kind.is_exact() => common.kind.is_exact() && own.scale == common.scale,
        kind => kind == common.kind || (kind.is_binary() && common.kind.is_binary()),
    }
}

fn all_hold(filters: &[Expr], rows: &mut Rows) -> Result<bool> {
    for filter in filters {
        if (filter.eval)(rows)? != Value::Exact(1) {
            return Ok(false);
        }
    }
    Ok(true)
}
