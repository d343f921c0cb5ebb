//! Which table each relation in the log belongs to, and which column each of its values.
//!
//! The log names columns but does not number them, and the catalog is only ever read later than the log. So a table
//! keeps its announced shape for as long as the log's relations fit it. It takes the catalog's shape when one no longer
//! does, or when the log has passed the moment of the reading. A relation that fits neither is not guessed at: its
//! changes are passed over and the table is reconciled.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use rowtide_core::{Error, Event, Result, Table, TableName};

use super::catalog::{Catalog, Oid};
use super::describe::Described;
use super::drift::Detail;
use super::pgoutput::Relation;

/// A table as announced.
pub struct Known {
    pub table: Table,
    pub detail: Detail,
    /// Where the key columns are in the table.
    pub key: Vec<usize>,
    /// Where each enum column is in the table, and its labels.
    pub enums: Vec<(usize, HashSet<Vec<u8>>)>,
    /// The number of the catalog reading that this came from.
    reading: u64,
    /// The column names of the shape before, which relations still in the log may use.
    former_names: Vec<(String, u32)>,
}

/// How to read one relation's changes.
pub struct Route {
    pub known: Arc<Known>,
    /// For each of the table's columns, its place in the relation's rows. `None` if it was added later.
    pub places: Vec<Option<usize>>,
    pub width: usize,
}

#[derive(Default)]
pub struct Tables {
    known: BTreeMap<TableName, Arc<Known>>,
    /// By the id of each table and partition.
    owners: HashMap<Oid, Arc<Known>>,
    refused: BTreeMap<TableName, Error>,
}

impl Tables {
    pub fn new(tables: Vec<Table>) -> Result<Self> {
        let mut all = Self::default();
        for table in tables {
            all.insert(Detail::of(&table)?, table, 0);
        }
        Ok(all)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Known>> {
        self.known.values()
    }

    pub fn owner(&self, relation: Oid) -> Option<&Arc<Known>> {
        self.owners.get(&relation)
    }

    /// The route for a relation that has exactly its table's announced shape.
    pub fn exact_route(&self, relation: &Relation) -> Option<Route> {
        let route = self.route(relation)?;
        let is_same = route.known.detail.sent().zip(&route.places).all(|(column, place)| {
            let found = place.map(|place| &relation.columns[place]);
            found.is_some_and(|found| column.name.as_ref() == Some(&found.name) && column.modifier == found.modifier)
        });
        (is_same && route.places.len() == route.width).then_some(route)
    }

    /// The route for a relation that may be from before its table's announced shape.
    pub fn route(&self, relation: &Relation) -> Option<Route> {
        let known = self.owner(relation.id)?;
        let mut places = vec![None; known.table.columns.len()];
        // Columns never move, so names that are out of order were swapped for a time.
        let (order, mut last) = (&known.detail.parts.iter().find(|part| part.id == relation.id)?.order, None);
        for (place, column) in relation.columns.iter().enumerate() {
            let named = known.detail.sent().find(|own| own.name.as_ref() == Some(&column.name)).map(|own| own.number);
            let former = || known.former_names.iter().find(|(name, _)| *name == column.name).map(|(_, number)| *number);
            let number = named.or_else(former)?;
            let rank = match order {
                Some(order) => order.iter().position(|own| *own == number)?,
                None => number as usize,
            };
            if last.replace(rank) >= Some(rank) {
                return None;
            }
            // A column that has been dropped since has no place.
            if let Some((index, own)) = known.detail.sent().enumerate().find(|(_, own)| own.number == number)
                && (own.type_id != column.type_id || places[index].replace(place).is_some())
            {
                return None;
            }
        }
        let identity = relation.columns.iter().filter(|column| column.is_identity).count();
        let identifies = |index: &usize| places[*index].is_some_and(|place| relation.columns[place].is_identity);
        let has_key = known.key.iter().all(identifies) && (relation.is_full || identity == known.key.len().max(1));
        // Only a column that is newer than the relation can be absent from it.
        let was_there = |number: u32| known.former_names.iter().any(|(_, former)| *former == number);
        let lacks_none = known.detail.sent().zip(&places).all(|(own, place)| place.is_some() || !was_there(own.number));
        let is_readable = has_key && lacks_none && (relation.is_full || !known.key.is_empty());
        is_readable.then(|| Route { known: known.clone(), places, width: relation.columns.len() })
    }

    /// Gives the table that owns a relation its shape in the catalog now, ahead of the log. It keeps its name.
    pub fn adopt_owner(&mut self, catalog: &Catalog, relation: Oid) -> Option<Event> {
        let has_part = |described: &&Described| described.detail.parts.iter().any(|part| part.id == relation);
        let id = self
            .owner(relation)
            .map(|known| known.table.id)
            .or_else(|| Some(catalog.tables.iter().find(has_part)?.table.id))?;
        let described =
            catalog.tables.iter().find(|described| described.table.id == id && described.refusal.is_none())?;
        let known = self.all().find(|known| known.table.id == id)?;
        let (name, doubt) = (known.table.name.clone(), known.detail.drift_ahead(&described.detail));
        self.adopt(Table { name, ..described.table.clone() }, &described.detail, catalog.number, doubt)
    }

    /// Takes in a catalog reading that the log has passed.
    pub fn adopt_all(&mut self, catalog: &Catalog, events: &mut Vec<Event>) {
        let present: BTreeSet<&TableName> = catalog.tables.iter().map(|described| &described.table.name).collect();
        let gone: Vec<_> =
            self.known.keys().chain(self.refused.keys()).filter(|name| !present.contains(name)).cloned().collect();
        for name in gone {
            self.remove(&name);
            events.push(Event::Gone(name));
        }
        for described in &catalog.tables {
            let name = &described.table.name;
            match described.refusal.as_ref().map(|refusal| refusal.error.clone()).or_else(|| waiting(described)) {
                Some(error) if self.refused.get(name) == Some(&error) => {}
                Some(error) => {
                    self.remove(name);
                    self.refused.insert(name.clone(), error.clone());
                    events.push(Event::Refused { name: name.clone(), error });
                }
                None => events.extend(self.adopt(described.table.clone(), &described.detail, catalog.number, None)),
            }
        }
    }

    /// The tables whose rows a reading puts in doubt. Saying so at once keeps them from being passed off as complete
    /// while the log is still on its way to that reading.
    pub fn doubts(&self, catalog: &Catalog) -> Vec<Event> {
        let doubt = |described: &Described| {
            let known = self.known.get(&described.table.name).filter(|known| known.reading < catalog.number)?;
            let reason = known.detail.drift(&described.detail).filter(|_| known.table.id == described.table.id)?;
            Some(Event::Rescan { table: known.table.id, reason: reason.into() })
        };
        catalog.tables.iter().filter_map(doubt).collect()
    }

    fn adopt(&mut self, table: Table, detail: &Detail, reading: u64, doubt: Option<&str>) -> Option<Event> {
        let old = self.known.get(&table.name);
        if old.is_some_and(|old| old.reading > reading || old.table == table) {
            return None;
        }
        let same_table = old.filter(|old| old.table.id == table.id);
        let rescan = same_table.and_then(|old| old.detail.drift(detail)).or(doubt).map(Into::into);
        self.insert(detail.clone(), table.clone(), reading);
        Some(Event::Table { table, rescan })
    }

    fn insert(&mut self, detail: Detail, table: Table, reading: u64) {
        let former = self.remove(&table.name).filter(|old| old.table.id == table.id);
        let columns = &former.as_ref().map_or(&table, |old| &old.table).columns;
        let former_names = columns.iter().map(|column| (column.name.clone(), column.id.0)).collect();
        let labels = |id: Oid| {
            detail.spellings.iter().filter(|label| label.type_id == id).map(|label| label.text.clone().into()).collect()
        };
        let enums = detail.sent().enumerate().filter_map(|(index, column)| Some((index, labels(column.enum_id?))));
        let known =
            Arc::new(Known { key: table.key_indexes(), enums: enums.collect(), table, detail, reading, former_names });
        self.owners.extend(known.detail.parts.iter().map(|part| (part.id, known.clone())));
        self.known.insert(known.table.name.clone(), known);
    }

    fn remove(&mut self, name: &TableName) -> Option<Arc<Known>> {
        self.refused.remove(name);
        let old = self.known.remove(name)?;
        for part in &old.detail.parts {
            if self.owners.get(&part.id).is_some_and(|owner| Arc::ptr_eq(owner, &old)) {
                self.owners.remove(&part.id);
            }
        }
        Some(old)
    }
}

/// A table that could not be added to the publication yet.
fn waiting(described: &Described) -> Option<Error> {
    (!described.is_published).then(|| {
        Error::attention("it could not be published yet, most likely because DDL or a vacuum has it locked")
            .cure("wait: Rowtide keeps trying")
    })
}
