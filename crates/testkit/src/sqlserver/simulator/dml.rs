//! `INSERT`, `UPDATE` and `DELETE`. Each works out all its rows first, so one that fails has done nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use sqlparser::ast::{self, AssignmentTarget, FromTable, SetExpr, Statement, TableFactor, UpdateTableFromKind};

use super::cdc::Entry;
use super::convert::convert;
use super::expr::{Expr, Rows, Scope};
use super::functions::data_length;
use super::parse::parts;
use super::session::{Context, Work};
use super::table::{Key, Overlay, Row, Table};
use super::value::{Kind, Value};
use super::{Result, fault, unsupported};

pub struct Write {
    pub table: Table,
    /// Old and new rows. The values that the server makes itself are still to be filled in.
    pub changes: Vec<(Option<Row>, Option<Vec<Value>>)>,
    /// An update that sets a column of a unique index is logged as deletes and then inserts.
    pub is_deferred: bool,
}

impl Context<'_> {
    pub fn plan(&self, statement: &Statement) -> Result<Write> {
        let (write, right) = match statement {
            Statement::Insert(insert) if insert.output.is_none() && insert.on.is_none() => {
                (self.insert(insert)?, "INSERT")
            }
            Statement::Update(update) if update.output.is_none() => {
                let own = std::slice::from_ref(&update.table);
                let (target, from) = match (&update.table.relation, &update.from) {
                    (TableFactor::Table { name, .. }, Some(UpdateTableFromKind::AfterSet(from))) => {
                        (Some(name), &from[..])
                    }
                    (_, None) => (None, own),
                    _ => return Err(unsupported(statement)),
                };
                (self.change(target, from, update.selection.as_ref(), Some(&update.assignments))?, "UPDATE")
            }
            Statement::Delete(delete @ ast::Delete { from: FromTable::WithFromKeyword(from), output: None, .. }) => {
                (self.change(delete.tables.first(), from, delete.selection.as_ref(), None)?, "DELETE")
            }
            _ => return Err(unsupported(statement)),
        };
        self.require(right, &write.table)?;
        Ok(write)
    }

    fn insert(&self, insert: &ast::Insert) -> Result<Write> {
        let (ast::TableObject::TableName(name), Some(source)) = (&insert.table, &insert.source) else {
            return Err(unsupported(insert));
        };
        let (table, scope) = (self.database.read(self.session.id, &parts(name))?, Scope::new(self));
        let is_given = |position: &usize| {
            let column = &table.columns[*position];
            !column.is_identity && column.computed.is_none() && column.own.kind != Kind::RowVersion
        };
        let positions: Vec<usize> = match insert.columns.is_empty() {
            true => (0..table.columns.len()).filter(is_given).collect(),
            false => insert.columns.iter().map(|name| table.position(&parts(name)[0])).collect::<Result<_>>()?,
        };
        if !positions.iter().all(is_given) {
            return Err(fault(544, "Cannot insert an explicit value for an identity, computed or timestamp column."));
        }
        let default = |own: &super::table::Column| match &own.default {
            Some(default) => scope.value(default)?.to(own.own, false).value(),
            None => Ok(Value::Null),
        };
        let defaults: Vec<Value> = table.columns.iter().map(default).collect::<Result<_>>()?;
        let complete = |values: Vec<Value>, types: &[super::value::Type]| {
            if values.len() != positions.len() {
                return Err(fault(213, "The number of supplied values does not match the table definition."));
            }
            let mut row = defaults.clone();
            for ((value, from), position) in values.iter().zip(types).zip(&positions) {
                row[*position] = convert(value, *from, table.columns[*position].own, false)?;
            }
            Ok((None, Some(row)))
        };
        let changes = match &*source.body {
            SetExpr::Values(values) if values.rows.len() > 1000 => {
                return Err(fault(10738, "More than 1000 row values."));
            }
            SetExpr::Values(values) => {
                let row = |row: &Vec<ast::Expr>| {
                    let row: Vec<Expr> = row.iter().map(|value| scope.value(value)).collect::<Result<_>>()?;
                    complete(
                        row.iter().map(Expr::value).collect::<Result<_>>()?,
                        &row.iter().map(|value| value.own).collect::<Vec<_>>(),
                    )
                };
                values.rows.iter().map(|values| row(&values.content)).collect::<Result<_>>()?
            }
            _ => {
                let query = scope.query(source)?;
                let types: Vec<_> = query.columns.iter().map(|column| column.own).collect();
                (query.run)(&mut Rows::default(), usize::MAX)?
                    .into_iter()
                    .map(|row| complete(row, &types))
                    .collect::<Result<_>>()?
            }
        };
        Ok(Write { table, changes, is_deferred: false })
    }

    /// An update, or with no assignments a delete.
    fn change(
        &self,
        target: Option<&ast::ObjectName>,
        from: &[ast::TableWithJoins],
        filter: Option<&ast::Expr>,
        assignments: Option<&[ast::Assignment]>,
    ) -> Result<Write> {
        let (join, scope) = Scope::new(self).join(from, filter)?;
        let is_target = |alias: &String| target.is_none_or(|target| parts(target).last() == Some(alias));
        let slot =
            scope.tables.iter().position(|table| is_target(&table.0)).ok_or_else(|| fault(208, "Invalid target."))?;
        let table = join.sources[slot].table.clone();
        let assign = |assignment: &ast::Assignment| {
            let AssignmentTarget::ColumnName(name) = &assignment.target else { return Err(unsupported(assignment)) };
            let position = table.position(&parts(name).pop().unwrap_or_default())?;
            Ok((position, scope.value(&assignment.value)?.to(table.columns[position].own, false)))
        };
        let sets: Vec<(usize, Expr)> = assignments.into_iter().flatten().map(assign).collect::<Result<_>>()?;
        let (mut changes, mut seen) = (Vec::new(), BTreeSet::new());
        join.each(&mut Rows::default(), &mut |rows| {
            if let Some(old) = rows[slot].clone().filter(|old| seen.insert(old.as_ptr().addr())) {
                let mut new = old.to_vec();
                for (position, value) in &sets {
                    new[*position] = (value.eval)(rows)?;
                }
                changes.push((Some(old), assignments.map(|_| new)));
            }
            Ok(true)
        })?;
        let unique: Vec<usize> = table.indexes.iter().flat_map(|index| table.positions(index)).collect();
        Ok(Write { is_deferred: sets.iter().any(|set| unique.contains(&set.0)), table, changes })
    }

    /// The computed columns of a table, and their positions.
    pub fn computed<'a>(&'a self, table: &Table) -> Result<Vec<(usize, Expr<'a>)>> {
        let scope = Scope { tables: vec![(String::new(), table.columns.clone())], ..Scope::new(self) };
        let formulas =
            table.columns.iter().enumerate().filter_map(|(at, column)| Some((at, column.computed.as_ref()?)));
        formulas.map(|(position, formula)| Ok((position, scope.value(formula)?))).collect()
    }
}

impl Work<'_> {
    /// Returns the number of rows.
    pub fn write(&mut self, Write { table, mut changes, is_deferred }: Write) -> Result<usize> {
        for (old, new) in &mut changes {
            new.iter_mut().try_for_each(|new| self.fill(&table, new, old.is_none()))?;
        }
        let changes: Vec<(Option<Row>, Option<Row>)> =
            changes.into_iter().map(|(old, new)| (old, new.map(Row::from))).collect();
        let mut overlay: Overlay =
            changes.iter().filter_map(|change| Some((table.key_of(change.0.as_ref()?), None))).collect();
        for row in changes.iter().filter_map(|change| change.1.as_ref()) {
            let key = table.key_of(row);
            if overlay.get(&key).map_or_else(|| table.has(&key), Option::is_some) {
                return Err(fault(
                    2627,
                    format!("Violation of PRIMARY KEY. The duplicate key is ({}).", row[table.key[0]].string()),
                ));
            }
            overlay.insert(key, Some(row.clone()));
        }
        let kept = table.scan(Key::new()).filter(|(key, _)| !overlay.contains_key(*key)).map(|(_, row)| row);
        table.check_unique(kept.chain(overlay.values().flatten()))?;
        self.database.wait_for_keys(self.session.id, table.id, &overlay)?;

        let (count, Table { id, columns, .. }) = (changes.len(), { table });
        let (mut log, mut inserts) = (Vec::new(), Vec::new());
        for (old, new) in changes.into_iter().take(if self.database.is_tracked(id) { count } else { 0 }) {
            let sequence = self.database.next_lsn();
            let entry = |old, new| Entry::Change { table: id, columns: columns.clone(), sequence, old, new };
            inserts.extend(is_deferred.then(|| entry(None, new.clone())));
            log.push(entry(old, new.filter(|_| !is_deferred)));
        }
        let transaction = self.database.transaction(self.session.id);
        transaction.log.extend(log.into_iter().chain(inserts));
        Arc::make_mut(transaction.writes.entry(id).or_default()).extend(overlay);
        Ok(count)
    }

    fn fill(&mut self, table: &Table, row: &mut Vec<Value>, is_new: bool) -> Result<()> {
        let limit = self.server.largest_replicated_value.filter(|_| self.database.is_tracked(table.id));
        for (column, value) in table.columns.iter().zip(row.iter_mut()) {
            if column.own.kind == Kind::RowVersion {
                *value = Value::Bytes(self.database.next_number().to_be_bytes().into());
            } else if column.is_identity && is_new {
                *value = (*self.database.identities.entry(table.id).and_modify(|last| *last += 1).or_insert(1)).into();
            } else if column.own.is_large() && limit.is_some_and(|limit| data_length(value, column.own) > limit) {
                return Err(fault(7139, "Length of LOB data to be replicated exceeds configured maximum."));
            }
        }
        if is_new && table.key.is_empty() {
            row.push(self.database.next_number().into());
        }
        if table.columns.iter().any(|column| column.computed.is_some()) {
            let (context, mut rows) = (self.context(), Rows::default());
            rows[0] = Some(row[..].into());
            for (position, formula) in context.computed(table)? {
                row[position] = (formula.eval)(&mut rows)?;
            }
        }
        table.check_nulls(row)
    }
}
