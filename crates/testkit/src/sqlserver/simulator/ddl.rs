//! Makes, changes and drops tables.

use std::sync::Arc;

use sqlparser::ast::{self, ColumnDef, ColumnOption, IndexColumn, OrderBySort, TableConstraint};

use super::cdc::Entry;
use super::convert::convert;
use super::database::split;
use super::expr::Scope;
use super::parse::{Alteration, Element, Name, parts};
use super::session::Work;
use super::table::{Column, Index, Table};
use super::value::{Kind, Label, Type, Value};
use super::{Result, fault, unsupported};

impl Work<'_> {
    pub fn create_table(&mut self, name: &Name, elements: &[Element], scheme: Option<&String>) -> Result<()> {
        let ((schema, own), database) = (split(name)?, &mut *self.database);
        if database.find(self.session.id, name).is_ok() {
            return Err(fault(2714, format!("There is already an object named '{own}' in the database.")));
        } else if !database.schemas.iter().any(|known| known == schema) {
            return Err(fault(2760, format!("The specified schema name \"{schema}\" does not exist.")));
        }
        let count = scheme.map_or(Some(&1), |scheme| database.partitionings.get(scheme)).copied();
        let count = count.ok_or_else(|| fault(1921, "Invalid partition scheme."))?;
        let mut table = Table {
            id: database.next_number() as i32,
            schema: schema.into(),
            name: own.into(),
            owner: own.starts_with('#').then_some(self.session.id),
            partitions: (0..count).map(|_| database.next_number()).collect(),
            ..Table::default()
        };
        self.context().require("CREATE TABLE", &table)?;
        self.add(&mut table, elements, true)?;
        self.put(table);
        Ok(())
    }

    pub fn alter_table(&mut self, name: &Name, change: &Alteration, command: &str) -> Result<()> {
        let (mut table, mut retyped) = (self.take(name)?, None);
        let require_free = |table: &Table, position: usize| match table
            .indexes
            .iter()
            .find(|index| table.positions(index).contains(&position))
        {
            Some(index) => Err(fault(5074, format!("The object '{}' is dependent on the column.", index.name))),
            None => Ok(()),
        };
        match change {
            Alteration::Add(elements) => self.add(&mut table, elements, false)?,
            Alteration::DropColumn(name) => {
                let (position, mut rows) = (table.position(name)?, table.values());
                require_free(&table, position)?;
                Arc::make_mut(&mut table.columns).remove(position);
                rows.iter_mut().for_each(|row| drop(row.remove(position)));
                table.refill(rows)?;
            }
            Alteration::DropConstraint(name) => {
                let found = table.indexes.iter().position(|index| index.name == *name);
                table.indexes.remove(found.ok_or_else(|| fault(3728, format!("'{name}' is not a constraint.")))?);
                table.refill(table.values())?;
            }
            Alteration::AlterColumn(definition) => {
                let (new, position) = (column(definition)?, table.position(&definition.name.value)?);
                let old = &table.columns[position];
                let grows = matches!(new.own.kind, Kind::VarChar | Kind::NVarChar | Kind::VarBinary)
                    && Type { size: new.own.size, ..old.own } == new.own
                    && new.own.size >= old.own.size;
                if !grows {
                    require_free(&table, position)?;
                }
                retyped = (old.own != new.own).then_some((old.id, new.own));
                table = retype(table, position, new.own, new.is_nullable)?;
            }
            Alteration::SwitchTo(other) => {
                let mut other = self.take(other)?;
                if !other.rows.is_empty() || table.partitions.len() + other.partitions.len() > 2 {
                    return Err(fault(
                        4905,
                        "ALTER TABLE SWITCH failed. The target must be empty, and neither partitioned.",
                    ));
                }
                std::mem::swap(&mut table.rows, &mut other.rows);
                std::mem::swap(&mut table.partitions, &mut other.partitions);
                self.put(other);
            }
            Alteration::Rebuild => {
                table.partitions.fill_with(|| self.database.next_number());
                table.refill(table.values())?;
            }
        }
        if self.database.is_tracked(table.id) {
            let entry = Entry::Ddl { table: table.id, command: command.into(), retyped };
            self.database.transaction(self.session.id).log.push(entry);
        }
        self.put(table);
        Ok(())
    }

    pub fn create_index(&mut self, index: &ast::CreateIndex) -> Result<()> {
        let (Some(name), true, None) = (&index.name, index.unique, &index.predicate) else {
            return Err(unsupported(index));
        };
        let mut table = self.take(&parts(&index.table_name))?;
        add_index(&mut table, parts(name).pop(), false, &index_columns(&index.columns)?)?;
        table.refill(table.values())?;
        self.put(table);
        Ok(())
    }

    pub fn drop_table(&mut self, name: &Name, if_exists: bool) -> Result<()> {
        match self.take(name) {
            Ok(table) => drop(self.database.transaction(self.session.id).altered.insert(table.id, None)),
            Err(missing) if missing.number == 208 && if_exists => {}
            Err(missing) if missing.number == 208 => {
                return Err(fault(3701, "Cannot drop the table: it does not exist."));
            }
            Err(other) => return Err(other),
        }
        Ok(())
    }

    pub fn truncate(&mut self, name: &Name) -> Result<()> {
        let table = self.take(name)?;
        if self.database.is_tracked(table.id) {
            return Err(fault(4711, "Cannot truncate a table that is enabled for Change Data Capture."));
        }
        self.put(Table { rows: Arc::default(), ..table });
        Ok(())
    }

    pub fn rename(&mut self, mut name: Name, new: String, is_column: bool) -> Result<()> {
        let column = name.pop_if(|_| is_column);
        let mut table = self.take(&name)?;
        match column {
            None if self.database.find(self.session.id, &[table.schema.clone(), new.clone()]).is_err() => {
                table.name = new
            }
            Some(_) if self.database.is_tracked(table.id) => {
                return Err(fault(4928, "Cannot alter the column because it is enabled for Change Data Capture."));
            }
            Some(old) if table.position(&new).is_err() => {
                let position = table.position(&old)?;
                Arc::make_mut(&mut table.columns)[position].name = new;
            }
            _ => return Err(fault(15335, format!("The new name '{new}' is already in use."))),
        }
        self.put(table);
        Ok(())
    }

    pub fn take(&self, name: &Name) -> Result<Table> {
        let table = self.database.take(self.session.id, name)?;
        self.context().require("ALTER", &table)?;
        Ok(table)
    }

    fn put(&mut self, table: Table) {
        self.database.put(self.session.id, table, self.server.local());
    }

    fn add(&self, table: &mut Table, elements: &[Element], is_new: bool) -> Result<()> {
        let (context, mut rows, first) = (self.context(), table.values(), table.columns.len());
        let mut indexes = Vec::new();
        for element in elements {
            match element {
                Element::Column(definition, is_masked) => {
                    let column = Column { is_masked: *is_masked, ..column(definition)? };
                    let default = column.default.as_ref().filter(|_| !column.is_nullable);
                    let value =
                        default.map(|default| Scope::new(&context).value(default)?.to(column.own, false).value());
                    let value = value.transpose()?.unwrap_or(Value::Null);
                    rows.iter_mut().for_each(|row| row.push(value.clone()));
                    for option in &definition.options {
                        let is_primary = matches!(option.option, ColumnOption::PrimaryKey(_));
                        if is_primary || matches!(option.option, ColumnOption::Unique(_)) {
                            indexes.push((option.name.clone(), is_primary, vec![(column.name.clone(), false)]));
                        }
                    }
                    table.add_column(column)?;
                }
                Element::Computed(name, formula) if rows.is_empty() => {
                    let scope = Scope { tables: vec![(String::new(), table.columns.clone())], ..Scope::new(&context) };
                    table.add_column(Column {
                        computed: Some(*formula.clone()),
                        ..Column::new(name, scope.value(formula)?.own)
                    })?;
                }
                Element::Constraint(TableConstraint::PrimaryKey(key)) => {
                    indexes.push((key.name.clone(), true, index_columns(&key.columns)?))
                }
                Element::Constraint(TableConstraint::Unique(key)) => {
                    indexes.push((key.name.clone(), false, index_columns(&key.columns)?))
                }
                _ => return Err(unsupported("this constraint, or a computed column for existing rows")),
            }
        }
        for (name, is_primary, columns) in indexes {
            for (column, _) in columns.iter().filter(|_| is_primary) {
                let position = table.position(column)?;
                if std::mem::take(&mut Arc::make_mut(&mut table.columns)[position].is_nullable) && !is_new {
                    return Err(fault(8111, "Cannot define PRIMARY KEY constraint on nullable column."));
                }
            }
            add_index(table, name.map(|name| name.value), is_primary, &columns)?;
        }
        table.refill(rows)?;
        for column in &mut Arc::make_mut(&mut table.columns)[first..] {
            column.unwritten = Arc::new(table.rows.values().map(|row| (row.as_ptr().addr(), row.clone())).collect());
        }
        Ok(())
    }
}

pub fn retype(mut table: Table, position: usize, own: Type, is_nullable: bool) -> Result<Table> {
    let mut rows = table.values();
    let column = &mut Arc::make_mut(&mut table.columns)[position];
    for row in &mut rows {
        row[position] = convert(&row[position], column.own, own, false)?;
    }
    (column.own, column.is_nullable) = (own, is_nullable);
    table.refill(rows).map(|()| table)
}

fn column(definition: &ColumnDef) -> Result<Column> {
    let mut column = Column::new(&definition.name.value, Type::parse(&definition.data_type.to_string())?);
    for option in &definition.options {
        match &option.option {
            ColumnOption::Null | ColumnOption::PrimaryKey(_) | ColumnOption::Unique(_) => {}
            ColumnOption::NotNull => column.is_nullable = false,
            ColumnOption::Identity(_) => (column.is_identity, column.is_nullable) = (true, false),
            ColumnOption::Default(default) => column.default = Some(default.clone()),
            ColumnOption::Collation(name) => column.own = column.own.collate(&name.to_string(), Label::Column)?,
            other => return Err(unsupported(other)),
        }
    }
    Ok(column)
}

fn index_columns(columns: &[IndexColumn]) -> Result<Vec<(String, bool)>> {
    let column = |part: &IndexColumn| match &part.column.expr {
        ast::Expr::Identifier(name) => {
            Ok((name.value.clone(), matches!(part.column.options.sort, Some(OrderBySort::Desc))))
        }
        other => Err(unsupported(other)),
    };
    columns.iter().map(column).collect()
}

fn add_index(table: &mut Table, name: Option<String>, is_primary: bool, columns: &[(String, bool)]) -> Result<()> {
    let column = |(name, descends): &(String, bool)| match &table.columns[table.position(name)?] {
        column if column.own.is_large() => {
            Err(fault(1919, format!("Column '{name}' is of a type that is invalid for a key.")))
        }
        column => Ok((column.id, *descends)),
    };
    let columns = columns.iter().map(column).collect::<Result<_>>()?;
    if is_primary && table.indexes.iter().any(|index| index.is_primary) {
        return Err(fault(1779, "The table already has a primary key defined on it."));
    }
    let name = name.unwrap_or_else(|| format!("PK__{}__{}", table.id, table.indexes.len()));
    table.indexes.push(Index { name, is_primary, columns });
    Ok(())
}
