//! The captured tables as of the place that has been read, and the events that tell the runner when they change.
//!
//! A row is only ever decoded under a shape that is known to be that of its moment. When none is, the table is *lost*:
//! its rows are passed over, and it is reconciled once a shape is known again.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rowtide_core::{Error, Event, Result, Table, TableId, TableName, Transaction, Unexplained};

use super::binlog::Coordinates;
use super::catalog::Catalog;
use super::config::Settings;
use super::describe::Described;
use super::evolve::{self, Known};
use super::outlook::{Future, Outlook};
use super::shape::{Detail, Shape, is_same_name};
use super::sql::{Alteration, Ddl};

const UNKNOWN_SHAPE: &str = "DDL left it in a shape that the catalog no longer shows";

pub struct Tables {
    pub known: BTreeMap<TableName, Known>,
    /// What the runner has yet to be told.
    pub events: Vec<Event>,
    settings: Arc<Settings>,
    refused: HashMap<TableName, Error>,
    /// The table that last had each name, until another takes it.
    former: HashMap<TableName, Known>,
    /// The DDL that has been read and that a reading of the catalog may be older than.
    recent: Vec<(Coordinates, Ddl)>,
    /// Shapes that the log's rows did not fit, and how often.
    misfits: HashMap<TableName, (Shape, usize)>,
}

impl Tables {
    pub fn new(settings: &Arc<Settings>, resumed: Vec<Table>) -> Result<Self> {
        let (mut known, mut events) = (BTreeMap::new(), Vec::new());
        for table in resumed {
            match settings.selects(&table.name) {
                true => drop(
                    known.insert(table.name.clone(), Known { detail: Detail::of(&table)?, table: Arc::new(table) }),
                ),
                false => events.push(Event::Gone(table.name)),
            }
        }
        Ok(Self {
            known,
            events,
            settings: settings.clone(),
            refused: HashMap::new(),
            former: HashMap::new(),
            recent: Vec::new(),
            misfits: HashMap::new(),
        })
    }

    pub fn ids(&self) -> Vec<TableId> {
        self.known.values().map(|known| known.table.id).collect()
    }

    /// Whether a step can change anything here.
    pub fn concerns(&self, step: &Ddl) -> bool {
        match step {
            Ddl::Create(name) | Ddl::Drop(name) | Ddl::Truncate(name) | Ddl::Alter(name, _)
                if self.settings.selects(name) =>
            {
                true
            }
            Ddl::Rename(from, to) if self.settings.selects(from) || self.settings.selects(to) => true,
            Ddl::DropDatabase(_) | Ddl::Unreadable => true,
            _ => self.known.values().flat_map(|known| &known.detail.shape.links).any(|link| step.touches(&link.parent)),
        }
    }

    pub fn note(&mut self, steps: &[Ddl], at: &Coordinates) {
        self.recent.extend(steps.iter().map(|step| (at.clone(), step.clone())));
    }

    /// Takes in one statement, which ends `at`.
    pub fn follow(&mut self, steps: &[Ddl], at: &Coordinates, outlook: &Outlook, transaction: &Transaction) {
        let mut renamed = Vec::new();
        for (place, step) in steps.iter().enumerate() {
            let future = |name| outlook.future(name, &steps[place + 1..], at);
            match step {
                Ddl::Create(name) => {
                    self.former.remove(name);
                    self.advance(name, &[], &future(name), true);
                }
                Ddl::Alter(name, alterations) => self.advance(name, alterations, &future(name), false),
                Ddl::Truncate(name) => {
                    if let Some(Known { table, detail }) = self.known.get(name) {
                        self.events.push(Event::Truncate { table: table.id, transaction: transaction.clone() });
                        let again = detail
                            .lost
                            .as_ref()
                            .map(|lost| Event::Rescan { table: table.id, reason: lost.reason.clone() });
                        self.events.extend(again);
                    }
                }
                Ddl::Rename(from, to) => {
                    if self.refused.remove(from).is_some() || (self.known.contains_key(from) && !renamed.contains(from))
                    {
                        self.events.push(Event::Gone(from.clone()));
                    }
                    if let Some(known) = self.known.remove(from) {
                        self.known.insert(to.clone(), known.with(to, known.detail.clone()));
                        self.former.insert(from.clone(), known);
                    }
                    renamed.retain(|name| name != from);
                    renamed.push(to.clone());
                }
                Ddl::Drop(_) | Ddl::DropDatabase(_) => self.forget(|name| step.touches(name)),
                Ddl::Unreadable => self.lose_all("the log has DDL that could not be read", at),
                Ddl::Write => {}
            }
            self.lose_children(step, at);
        }
        for name in &renamed {
            match self.known.remove(name) {
                Some(known) if self.settings.selects(name) => self.announce(known, None),
                _ => {}
            }
            self.advance(name, &[], &outlook.future(name, &[], at), false);
        }
    }

    /// Takes in a reading of the catalog, once the log has been read up to its end.
    pub fn compare(&mut self, catalog: &Catalog) {
        self.recent.retain(|(end, _)| *end > catalog.from);
        let recent = std::mem::take(&mut self.recent);
        let is_sure = |name: &TableName| !recent.iter().any(|(_, step)| step.touches(name));
        let is_gone = |name: &TableName| !catalog.tables.contains_key(name) && is_sure(name);
        if catalog.tables.keys().any(|name| {
            self.settings.selects(name) && !self.known.contains_key(name) && !self.refused.contains_key(name)
        }) {
            for known in self.known.values().filter(|known| is_gone(&known.table.name)) {
                let unexplained = Unexplained { is_gone: true, ..Unexplained::default() };
                self.events
                    .push(Event::Table { table: Table { unexplained, ..Table::clone(&known.table) }, rescan: None });
            }
        }
        self.forget(is_gone);
        let (old, mut found) = (HashSet::<TableId>::from_iter(self.ids()), Vec::new());
        for (name, described) in catalog.tables.iter().filter(|(name, _)| is_sure(name)) {
            let known = self.known.get(name);
            if !self.settings.selects(name)
                || (known.is_some_and(|known| is_as(known, described)) && described.refusal.is_none())
            {
                continue;
            }
            let links = known.map(|known| &known.detail.shape.links);
            let is_linked = links.is_some_and(|links| described.shape.links.iter().any(|link| !links.contains(link)));
            let reason = is_linked.then(|| "a foreign key action may have changed its rows".into());
            found.extend(self.settle(name, &[], described, reason).then_some(name));
        }
        self.doubt_descendants(found, |table| old.contains(&table));
        self.recent = recent;
    }

    /// The log's rows do not fit the table's shape.
    pub fn misfit(&mut self, name: &TableName, at: &Coordinates) {
        let Some(shape) = self.known.get(name).map(|known| known.detail.shape.clone()) else { return };
        let times = self.misfits.get(name).filter(|(last, _)| *last == shape).map_or(0, |(_, times)| *times);
        self.misfits.insert(name.clone(), (shape, times + 1));
        self.lose(name, &[], "its rows in the log do not fit its shape", at);
    }

    pub fn lose_all(&mut self, reason: &str, at: &Coordinates) {
        Vec::from_iter(self.known.keys().cloned()).iter().for_each(|name| self.lose(name, &[], reason, at));
    }

    fn advance(&mut self, name: &TableName, alterations: &[Alteration], future: &Future, is_created: bool) {
        if !self.settings.selects(name) {
            return;
        }
        let known = self.known.get(name).cloned();
        if let Some(described) = future.unchanged() {
            let was_found = self.settle(name, alterations, described, evolve::rewrite(alterations));
            if let Some(new) = self.known.get(name).filter(|_| known.is_none() && !is_created) {
                // Even where there is to be no backfill, rows that were passed over must be read.
                self.events.push(Event::Rescan { table: new.table.id, reason: UNKNOWN_SHAPE.into() });
            }
            self.doubt_descendants(Vec::from_iter(was_found.then_some(name)), |_| true);
        } else if let Some(known) = known {
            let slots = known.slots(alterations);
            let (next, reason) = match known.between(&slots, alterations, future) {
                Some(shape) => known.adopt(&slots, shape),
                None => (known.lose(&slots, UNKNOWN_SHAPE), Some(UNKNOWN_SHAPE.into())),
            };
            self.announce(next, reason.or(evolve::rewrite(alterations)));
        }
    }

    /// Gives a table the shape that is described. Says whether its rows were being passed over until now.
    fn settle(
        &mut self,
        name: &TableName,
        alterations: &[Alteration],
        described: &Described,
        reason: Option<String>,
    ) -> bool {
        let never_fits = self.misfits.get(name).is_some_and(|(shape, times)| *times > 1 && *shape == described.shape);
        let misfit = never_fits.then(|| {
            Error::attention("its rows in the log have columns that the catalog does not show")
                .cure("grant SELECT on the whole table, and not on some columns")
        });
        if let Some(error) = described.refusal.clone().or(misfit) {
            self.former.extend(self.known.remove_entry(name));
            if self.refused.insert(name.clone(), error.clone()).as_ref() != Some(&error) {
                self.events.push(Event::Refused { name: name.clone(), error });
            }
            return false;
        }
        self.refused.remove(name);
        let (shape, known) = (described.shape.clone(), self.known.get(name));
        let was_passed_over = known.is_none_or(|known| known.detail.lost.is_some());
        let (next, own_reason) = match known {
            Some(known) => known.adopt(&known.slots(alterations), shape),
            None => (Known::new(name, shape, self.former.remove(name).as_ref()), None),
        };
        self.announce(next, own_reason.or(reason));
        was_passed_over
    }

    fn lose(&mut self, name: &TableName, alterations: &[Alteration], reason: &str, at: &Coordinates) {
        if let Some(known) = self.known.get(name) {
            self.announce(known.lose(&known.slots(alterations), reason), Some(reason.into()));
            self.recent.push((at.clone(), Ddl::Alter(name.clone(), Vec::new())));
        }
    }

    /// A foreign key follows its parent to new names with no DDL of its own, and a parent can get parents.
    fn lose_children(&mut self, step: &Ddl, at: &Coordinates) {
        let is_changed = |known: &Known| {
            known.detail.shape.links.iter().filter(|link| step.touches(&link.parent)).any(|link| match step {
                Ddl::Rename(..) => true,
                Ddl::Create(parent) => !self.known.contains_key(parent),
                Ddl::Alter(parent, alterations) => alterations.iter().any(|alteration| match alteration {
                    Alteration::Change { from, to, .. } if !is_same_name(from, to) => {
                        link.parent_columns.iter().any(|name| is_same_name(name, from) || is_same_name(name, to))
                    }
                    Alteration::Keys | Alteration::Unknown => !self.known.contains_key(parent),
                    _ => false,
                }),
                _ => false,
            })
        };
        let children =
            Vec::from_iter(self.known.iter().filter(|(_, known)| is_changed(known)).map(|(name, _)| name.clone()));
        children.iter().for_each(|name| self.lose(name, &[], "DDL on another table changed its foreign keys", at));
    }

    /// While these tables were passed over, so were the cascades that went through them.
    fn doubt_descendants(&mut self, tables: Vec<&TableName>, is_old: impl Fn(TableId) -> bool) {
        let mut reached: HashSet<&TableName> = tables.into_iter().collect();
        let mut waiting: Vec<&Known> = self.known.values().filter(|known| is_old(known.table.id)).collect();
        while let Some(place) =
            waiting.iter().position(|known| known.detail.shape.links.iter().any(|link| reached.contains(&link.parent)))
        {
            let table = &waiting.swap_remove(place).table;
            if reached.insert(&table.name) {
                self.events.push(Event::Rescan { table: table.id, reason: "a cascade may have gone unseen".into() });
            }
        }
    }

    fn announce(&mut self, known: Known, rescan: Option<String>) {
        let table = Table::clone(&known.table);
        let old = self.known.insert(table.name.clone(), known);
        if rescan.is_some() || old.is_none_or(|old| *old.table != table) {
            self.events.push(Event::Table { table, rescan });
        }
    }

    fn forget(&mut self, is_gone: impl Fn(&TableName) -> bool) {
        let known = self.known.extract_if(.., |name, _| is_gone(name)).map(|(name, known)| {
            self.former.insert(name.clone(), known);
            name
        });
        self.events.extend(
            known.chain(self.refused.extract_if(|name, _| is_gone(name)).map(|(name, _)| name)).map(Event::Gone),
        );
    }
}

fn is_as(known: &Known, described: &Described) -> bool {
    known.detail.lost.is_none() && known.detail.shape == described.shape
}
