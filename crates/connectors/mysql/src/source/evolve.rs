//! Follows a table's columns through DDL, so that each keeps its id and old rows are doubted only when they must be.

use std::sync::Arc;

use rowtide_core::{ColumnId, Table, TableId, TableName, Unexplained};

use super::outlook::Future;
use super::shape::{Detail, Field, Link, Lost, Shape, is_same_name};
use super::sql::{Alteration, Placing};

const UNEXPLAINED: &str = "its shape changed with no DDL in the log";

/// A table as it was last announced.
#[derive(Clone)]
pub struct Known {
    pub table: Arc<Table>,
    pub detail: Detail,
}

/// A column after some alterations.
#[derive(Clone)]
pub struct Slot {
    /// Where it was before them.
    origin: Option<usize>,
    name: String,
    is_redefined: bool,
}

impl Known {
    /// The server has no id for a table that a user may read, so one is made up.
    /// `former` is the table whose name it has taken, and of which it may be a copy.
    pub fn new(name: &TableName, shape: Shape, former: Option<&Self>) -> Self {
        let (detail, ids) = Detail::first(shape);
        let mut table = detail.table(TableId(fastrand::u64(..1 << 53)), name, &ids);
        if let Some(slots) = former.map(|former| former.slots(&[])) {
            let fields = detail.shape.fields.iter().zip(ids);
            let new = fields.filter(|(field, _)| !slots.iter().any(|slot| field.is_named(&slot.name)));
            table.unexplained.appeared = new.map(|(_, id)| id).collect();
        }
        Self { table: Arc::new(table), detail }
    }

    pub fn with(&self, name: &TableName, detail: Detail) -> Self {
        let ids: Vec<ColumnId> = self.table.columns.iter().map(|column| column.id).collect();
        Self { table: Arc::new(detail.table(self.table.id, name, &ids)), detail }
    }

    pub fn slots(&self, alterations: &[Alteration]) -> Vec<Slot> {
        let own = || self.detail.shape.fields.iter().map(|field| Some(field.name.clone())).collect();
        let mut slots = slots_named(self.detail.lost.as_ref().map_or_else(own, |lost| lost.names.clone()));
        let added = self.detail.lost.iter().flat_map(|lost| &lost.added);
        slots.extend(added.map(|name| Slot { origin: None, name: name.clone(), is_redefined: false }));
        alter(slots, alterations)
    }

    /// The same table, with a shape that is not known.
    pub fn lose(&self, slots: &[Slot], reason: &str) -> Self {
        let name_of = |place| slots.iter().find(|slot| slot.origin == Some(place)).map(|slot| slot.name.clone());
        let reason = self.detail.lost.as_ref().map_or(reason, |lost| &lost.reason).into();
        let added = slots.iter().filter(|slot| slot.origin.is_none()).map(|slot| slot.name.clone()).collect();
        let lost = Some(Lost { reason, names: (0..self.table.columns.len()).map(name_of).collect(), added });
        self.with(&self.table.name, Detail { lost, ..self.detail.clone() })
    }

    /// The table in a shape that `slots` should have led to, and why its rows may have changed.
    pub fn adopt(&self, slots: &[Slot], shape: Shape) -> (Self, Option<String>) {
        let mut reason = self.detail.lost.as_ref().map(|lost| lost.reason.clone());
        if !have_names_of(slots, &shape) {
            reason.get_or_insert(UNEXPLAINED.into());
        }
        // Columns are matched by name alone. The runner judges whether the others endanger a rule.
        let vanished = slots.iter().filter(|slot| shape.find(&slot.name).is_none());
        let vanished = vanished.filter_map(|slot| Some(self.table.columns[slot.origin?].id)).collect();
        let mut unexplained = Unexplained { vanished, ..Unexplained::default() };
        let (mut ids, mut last_column) = (Vec::new(), self.detail.last_column);
        for field in &shape.fields {
            let slot = slots.iter().find(|slot| field.is_named(&slot.name));
            let origin = slot.and_then(|slot| slot.origin);
            if origin.is_some_and(|origin| !self.detail.shape.fields[origin].is_kept_by(field)) {
                reason.get_or_insert_with(|| format!("the column {:?} was redefined", field.name));
            }
            last_column += u32::from(origin.is_none());
            unexplained.appeared.extend(slot.is_none().then_some(ColumnId(last_column)));
            ids.push(origin.map_or(ColumnId(last_column), |origin| self.table.columns[origin].id));
        }
        let detail = Detail { shape, last_column, lost: None };
        let table = Table { unexplained, ..detail.table(self.table.id, &self.table.name, &ids) };
        (Self { table: Arc::new(table), detail }, reason)
    }

    /// The shape between these alterations and the next, if it follows from the shape before and the one at the end.
    pub fn between(&self, slots: &[Slot], alterations: &[Alteration], future: &Future) -> Option<Shape> {
        let old = &self.detail.shape;
        let hides_keys = |alteration: &Alteration| match alteration {
            Alteration::Index => !old.key.is_empty() && !old.has_primary_key(),
            alteration => matches!(alteration, Alteration::Keys | Alteration::Unknown),
        };
        if self.detail.lost.is_some() || old.row_end.is_some() || alterations.iter().any(hides_keys) {
            return None;
        }
        let start = slots_named(slots.iter().map(|slot| Some(slot.name.clone())).collect());
        let last_slots = future.alterations.iter().fold(start, |slots, alterations| alter(slots, alterations));
        let is_followed = future.alterations.iter().all(|alterations| !alterations.contains(&Alteration::Unknown));
        let last = future
            .described
            .filter(|last| is_followed && last.refusal.is_none() && have_names_of(&last_slots, &last.shape));

        let field = |(place, slot): (usize, &Slot)| {
            let field = match slot.origin {
                Some(origin) if !slot.is_redefined => &old.fields[origin],
                _ => {
                    &last?.shape.fields
                        [last_slots.iter().position(|last| last.origin == Some(place) && !last.is_redefined)?]
                }
            };
            Some(Field { name: slot.name.clone(), ..field.clone() })
        };
        let place_of = |origin: usize| slots.iter().position(|slot| slot.origin == Some(origin));
        let link = |link: &Link| {
            let columns = link.columns.iter().map(|name| Some(slots[place_of(old.find(name)?)?].name.clone()));
            Some(Link { columns: columns.collect::<Option<_>>()?, ..link.clone() })
        };
        Some(Shape {
            fields: slots.iter().enumerate().map(field).collect::<Option<_>>()?,
            key: old
                .key
                .iter()
                .map(|(origin, descends)| Some((place_of(*origin)?, *descends)))
                .collect::<Option<_>>()?,
            index: old.index.clone(),
            row_end: None,
            links: old.links.iter().map(link).collect::<Option<_>>()?,
        })
    }
}

/// Why these alterations may have changed rows, whatever the shapes before and after.
pub fn rewrite(alterations: &[Alteration]) -> Option<String> {
    alterations.iter().find_map(|alteration| match alteration {
        Alteration::Add { name, fills: true, .. } => Some(format!("the new column {name:?} has values in old rows")),
        Alteration::Rows | Alteration::Unknown => Some("DDL may have changed its rows".into()),
        _ => None,
    })
}

fn slots_named(names: Vec<Option<String>>) -> Vec<Slot> {
    let slot =
        |(place, name): (usize, Option<String>)| Some(Slot { origin: Some(place), name: name?, is_redefined: false });
    names.into_iter().enumerate().filter_map(slot).collect()
}

fn have_names_of(slots: &[Slot], shape: &Shape) -> bool {
    slots.len() == shape.fields.len() && slots.iter().zip(&shape.fields).all(|(slot, field)| field.is_named(&slot.name))
}

/// As on the server, all drops and renames go by the old names at once. Then columns are added and moved in order.
fn alter(mut slots: Vec<Slot>, alterations: &[Alteration]) -> Vec<Slot> {
    slots.retain_mut(|slot| {
        for alteration in alterations {
            match alteration {
                Alteration::Drop(name) if is_same_name(name, &slot.name) => return false,
                Alteration::Change { from, to, redefines, .. } if is_same_name(from, &slot.name) => {
                    (slot.name, slot.is_redefined) = (to.clone(), slot.is_redefined || *redefines);
                    break;
                }
                _ => {}
            }
        }
        true
    });
    for alteration in alterations {
        let find = |slots: &[Slot], name: &str| slots.iter().position(|slot| is_same_name(&slot.name, name));
        let (slot, placing) = match alteration {
            Alteration::Add { name, placing, .. } if find(&slots, name).is_none() => {
                (Slot { origin: None, name: name.clone(), is_redefined: false }, placing)
            }
            Alteration::Change { to, placing, .. }
                if *placing != Placing::Default
                    && let Some(place) = find(&slots, to) =>
            {
                (slots.remove(place), placing)
            }
            _ => continue,
        };
        let place = match placing {
            Placing::First => 0,
            Placing::After(name) if let Some(before) = find(&slots, name) => before + 1,
            _ => slots.len(),
        };
        slots.insert(place, slot);
    }
    slots
}
