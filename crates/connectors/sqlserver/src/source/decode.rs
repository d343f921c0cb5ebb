//! Turns the rows of one change table into changes.

use rowtide_core::{ChangesBuilder, ColumnBuilder, Operation, Table};
use tiberius::{ColumnData, FromSql};

use super::catalog::{Entry, Instance};
use super::describe::is_legacy_large;
use super::position::Lsn;
use crate::connect::{is_null, push_as, quote, quote_table};

/// The columns of a change table's clustered index. `__$seqval` alone is not the order of a transaction's changes.
pub const ORDER: &str = "[__$start_lsn], [__$command_id], [__$seqval], [__$operation]";
const FIRST_VALUE: usize = 4;

/// The columns of [`ORDER`], the table's own, and the update mask if some of those are large.
pub type Cells = Vec<ColumnData<'static>>;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Order {
    pub commit: Lsn,
    /// Null in rows from before the server was patched.
    pub command: Option<i32>,
    pub sequence: Lsn,
    pub operation: i32,
}

impl Order {
    pub fn of(cells: &Cells) -> tiberius::Result<Self> {
        Ok(Self {
            commit: Lsn::from_sql(&cells[0])?.unwrap_or_default(),
            command: i32::from_sql(&cells[1])?,
            sequence: Lsn::from_sql(&cells[2])?.unwrap_or_default(),
            operation: i32::from_sql(&cells[3])?.unwrap_or_default(),
        })
    }
}

/// How one table's changes are read.
#[derive(Clone)]
pub struct Route {
    pub table: Table,
    pub instance: i32,
    pub floor: Lsn,
    pub change_table: String,
    pub select: String,
    key: Vec<usize>,
    /// Each large column and its bit in the mask. An update's old row has these only if they changed.
    large: Vec<(usize, usize)>,
    /// The large columns that no old row has.
    legacy: Vec<usize>,
    /// After `ADD ... NOT NULL DEFAULT`, the old row of a row that was not rewritten since has null in that column.
    not_null: Vec<usize>,
}

/// The state between one table's rows.
#[derive(Default)]
pub struct Decoder {
    /// The first half of an update.
    old: Option<Cells>,
    scratch: Vec<u8>,
    /// A table with no key lost a row, and the server did not say which.
    pub is_in_doubt: bool,
}

impl Route {
    pub fn new(table: Table, entry: &Entry, instance: &Instance, floor: Lsn) -> Self {
        let changes = instance.changes.as_ref().expect("without it the table is refused");
        let (mut select, mut large, mut legacy, mut not_null) = (vec![ORDER.to_string()], vec![], vec![], vec![]);
        for (index, column) in table.columns.iter().enumerate() {
            let own = entry.source.column(column.id.0 as i32);
            let captured = instance.captured.iter().find(|captured| match own {
                Some(own) => captured.column == own.id,
                None => captured.name == column.name,
            });
            let captured = captured.expect("the table was described from these");
            let Some(stored) = changes.named(&captured.name) else {
                select.push("NULL".into());
                continue;
            };
            select.push(stored.sql_type.select(&quote(&stored.name)));
            large.extend(stored.sql_type.is_large().then_some((index, captured.ordinal as usize - 1)));
            legacy.extend(is_legacy_large(&stored.sql_type).then_some(index));
            not_null.extend(own.is_some_and(|own| !own.is_nullable).then_some(index));
        }
        select.extend((!large.is_empty()).then(|| "[__$update_mask]".into()));
        let (change_table, select, key) = (quote_table(&changes.name), select.join(", "), table.key_indexes());
        Self { table, instance: instance.id, floor, change_table, select, key, large, legacy, not_null }
    }

    pub fn has_large_values(&self) -> bool {
        !self.large.is_empty()
    }
}

impl Decoder {
    pub fn decode(&mut self, route: &Route, operation: i32, cells: Cells, changes: &mut ChangesBuilder) {
        match operation {
            1 => self.delete(route, &cells, route.legacy.is_empty(), changes),
            2 => self.push(route, &cells, &mut changes.row(&route.table, Operation::Insert).values),
            3 => self.old = Some(cells),
            _ => self.update(route, &cells, changes),
        }
    }

    fn update(&mut self, route: &Route, new: &Cells, changes: &mut ChangesBuilder) {
        let Some(mut old) = self.old.take() else {
            self.is_in_doubt |= route.key.is_empty();
            return self.push(route, new, &mut changes.row(&route.table, Operation::Update).values);
        };
        let mut is_whole = true;
        for (index, bit) in &route.large {
            let mask = new.last().and_then(|mask| <&[u8]>::from_sql(mask).ok()?).unwrap_or_default();
            match mask.iter().rev().nth(bit / 8).is_some_and(|byte| byte >> (bit % 8) & 1 == 1) {
                true => is_whole &= !route.legacy.contains(index),
                false => old[FIRST_VALUE + index] = new[FIRST_VALUE + index].clone(),
            }
        }
        // A key can change in place where its collation takes the two spellings for one.
        if route.key.is_empty() || route.key.iter().any(|index| old[FIRST_VALUE + index] != new[FIRST_VALUE + index]) {
            self.delete(route, &old, is_whole, changes);
            return self.push(route, new, &mut changes.row(&route.table, Operation::Insert).values);
        }
        let row = changes.row(&route.table, Operation::Update);
        self.push(route, new, &mut row.values);
        if is_whole && !lacks_default(route, &old) {
            self.push(route, &old, row.before(&route.table));
        }
    }

    fn delete(&mut self, route: &Route, old: &Cells, is_whole: bool, changes: &mut ChangesBuilder) {
        let row = changes.row(&route.table, Operation::Delete);
        self.push(route, old, &mut row.values);
        match is_whole && !lacks_default(route, old) {
            true => self.push(route, old, row.before(&route.table)),
            false => self.is_in_doubt |= route.key.is_empty(),
        }
    }

    #[inline]
    fn push(&mut self, route: &Route, cells: &Cells, columns: &mut [ColumnBuilder]) {
        for ((value, column), builder) in cells[FIRST_VALUE..].iter().zip(&route.table.columns).zip(columns) {
            push_as(value, column.value_type, builder, &mut self.scratch);
        }
    }
}

fn lacks_default(route: &Route, old: &Cells) -> bool {
    route.not_null.iter().any(|index| is_null(&old[FIRST_VALUE + index]))
}
