//! Queries.

use std::cmp::Ordering;
use std::rc::Rc;

use sqlparser::ast::{self, OrderByKind, OrderBySort, SelectItem, SetExpr, TopQuantity};

use super::expr::{AGGREGATES, Expr, Rows, Scope};
use super::join::Join;
use super::table::{Column, Key, Table};
use super::value::Value;
use super::{Result, fault, unsupported};

type Run<'a> = Box<dyn Fn(&mut Rows, usize) -> Result<Vec<Vec<Value>>> + 'a>;

pub struct Query<'a> {
    pub columns: Vec<Column>,
    /// The slots of outer queries that it reads.
    pub slots: u32,
    /// Takes the outer rows, and how many rows are wanted at most.
    pub run: Run<'a>,
}

impl<'a> Scope<'a> {
    pub fn query(&self, query: &ast::Query) -> Result<Query<'a>> {
        match (query.order_by.as_ref().map(|order| &order.kind), &*query.body) {
            _ if query.with.is_some() || query.limit_clause.is_some() || query.fetch.is_some() => {
                Err(unsupported(query))
            }
            (None, body) => self.body(body),
            (Some(OrderByKind::Expressions(order)), SetExpr::Select(select)) => self.select(select, order),
            _ => Err(unsupported(query)),
        }
    }

    fn body(&self, body: &SetExpr) -> Result<Query<'a>> {
        match body {
            SetExpr::Select(select) => self.select(select, &[]),
            SetExpr::SetOperation {
                left,
                op: ast::SetOperator::Union,
                set_quantifier: ast::SetQuantifier::All,
                right,
            } => {
                let (left, right) = (self.body(left)?, self.body(right)?);
                if !left.columns.iter().map(|own| own.own.kind).eq(right.columns.iter().map(|own| own.own.kind)) {
                    return Err(unsupported(body));
                }
                let run = move |rows: &mut Rows, most| Ok([(left.run)(rows, most)?, (right.run)(rows, most)?].concat());
                Ok(Query { columns: left.columns, slots: left.slots | right.slots, run: Box::new(run) })
            }
            _ => Err(unsupported(body)),
        }
    }

    fn select(&self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Query<'a>> {
        let is_grouped = !matches!(&select.group_by, ast::GroupByExpr::Expressions(groups, _) if groups.is_empty());
        if is_grouped || select.distinct.is_some() || select.having.is_some() || select.into.is_some() {
            return Err(unsupported(select));
        }
        let top = match select.top.as_ref().and_then(|top| top.quantity.as_ref()) {
            None => usize::MAX,
            Some(TopQuantity::Constant(count)) => *count as usize,
            Some(TopQuantity::Expr(count)) => {
                self.value(count)?.value()?.number().ok_or_else(|| fault(1060, "TOP needs an integer."))? as usize
            }
        };
        let (mut join, mut scope) = self.join(&select.from, select.selection.as_ref())?;
        let aggregates = scope.aggregates.insert(Rc::default()).clone();
        let (columns, values) = scope.projection(&select.projection)?;
        let aggregates = aggregates.take();
        let descends = |part: &ast::OrderByExpr| matches!(part.options.sort, Some(OrderBySort::Desc));
        let order = order.iter().map(|part| Ok((scope.value(&part.expr)?, descends(part))));
        let mut order: Vec<(Expr, bool)> = order.collect::<Result<_>>()?;
        let (outer, read) = ((1 << scope.first) - 1, values.iter().fold(0, |slots, value| slots | value.slots));
        if !aggregates.is_empty() && read & !outer & !(1 << AGGREGATES) != 0 {
            return Err(fault(8120, "A column in the select list is not contained in an aggregate function."));
        }
        if let [source] = &mut join.sources[..] {
            let is_last = top == 1 && select.selection.is_none() && source.table.overlay.is_empty();
            if is_last
                && matches!((&order[..], &source.table.key[..]), ([(part, true)], [key]) if part.column == Some((source.slot, *key)))
            {
                source.table = Table::of(source.table.columns.to_vec(), source.table.last().map(|row| row.to_vec()));
            }
            let key = source.table.key.iter().map(|position| (Some((source.slot, *position)), false));
            if order.iter().map(|(part, descends)| (part.column, *descends)).eq(key.take(order.len())) {
                order.clear();
            }
        }
        let slots = (read | join.slots) & outer;
        let run = move |rows: &mut Rows, most: usize| {
            let project = |rows: &mut Rows| values.iter().map(|value| (value.eval)(rows)).collect::<Result<Vec<_>>>();
            let (most, mut found) = (most.min(top), Vec::new());
            if !aggregates.is_empty() {
                rows[AGGREGATES] = Some(aggregate(&join, &aggregates, rows)?.into());
                found.push(project(rows)?);
            } else if !order.is_empty() {
                found = sorted(&join, &order, rows)?.iter_mut().take(most).map(project).collect::<Result<_>>()?;
            } else if most > 0 {
                join.each(rows, &mut |rows| {
                    found.push(project(rows)?);
                    Ok(found.len() < most)
                })?;
            }
            Ok(found)
        };
        Ok(Query { columns, slots, run: Box::new(run) })
    }

    fn projection(&self, items: &[SelectItem]) -> Result<(Vec<Column>, Vec<Expr<'a>>)> {
        let mut values = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => values.push((None, self.value(expr)?)),
                SelectItem::ExprWithAlias { expr, alias } => values.push((Some(&alias.value), self.value(expr)?)),
                SelectItem::Wildcard(_) => {
                    for (slot, (_, columns)) in self.tables.iter().enumerate().skip(self.first) {
                        values
                            .extend(columns.iter().enumerate().map(|(at, own)| (None, Expr::slot(own.own, slot, at))));
                    }
                }
                _ => return Err(unsupported(item)),
            }
        }
        let column = |(alias, value): &(Option<&String>, Expr)| {
            let own = value.column.and_then(|(slot, index)| self.tables.get(slot)?.1.get(index));
            let name = alias.or(own.map(|own| &own.name)).map_or("", String::as_str);
            // Only a plain column of a lone table is sure not to be null.
            let is_nullable = own.is_none_or(|own| own.is_nullable) || self.tables.len() > 1;
            Column { is_nullable, ..Column::new(name, value.own) }
        };
        Ok((values.iter().map(column).collect(), values.into_iter().map(|(_, value)| value).collect()))
    }
}

fn sorted(join: &Join, order: &[(Expr, bool)], rows: &mut Rows) -> Result<Vec<Rows>> {
    let mut found: Vec<(Key, Rows)> = Vec::new();
    join.each(rows, &mut |rows| {
        let key = order.iter().map(|(part, _)| Ok(part.own.sort(&(part.eval)(rows)?))).collect::<Result<_>>()?;
        found.push((key, rows.clone()));
        Ok(true)
    })?;
    found.sort_by(|(left, _), (right, _)| {
        let mut parts =
            left.iter().zip(right).zip(order).map(|((a, b), part)| if part.1 { b.cmp(a) } else { a.cmp(b) });
        parts.find(|part| part.is_ne()).unwrap_or(Ordering::Equal)
    });
    Ok(found.into_iter().map(|(_, rows)| rows).collect())
}

fn aggregate(join: &Join, aggregates: &[(String, Expr)], rows: &mut Rows) -> Result<Vec<Value>> {
    let mut totals: Vec<Value> = aggregates.iter().map(|(name, _)| (name == "COUNT").then_some(0).into()).collect();
    join.each(rows, &mut |rows| {
        for ((name, argument), total) in aggregates.iter().zip(&mut totals) {
            let (value, sum) = ((argument.eval)(rows)?, total.number().unwrap_or(0));
            match name.as_str() {
                _ if value == Value::Null => {}
                "COUNT" => *total = Value::Exact(sum + 1),
                "SUM" => *total = Value::Exact(sum + value.number().ok_or_else(|| unsupported("SUM of this type"))?),
                _ if *total == Value::Null
                    || (argument.own.sort(&value) > argument.own.sort(total)) == (name == "MAX") =>
                {
                    *total = value
                }
                _ => {}
            }
        }
        Ok(true)
    })?;
    Ok(totals)
}
