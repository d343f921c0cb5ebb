//! Holds every commit of the log against the model, and every commit of a sink against the log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use arrow::array::Array;
use rowtide_core::{Column, Key, Offset, Operation, Rows, StreamId};
use rowtide_store::{Entry, Head, Log, Reader, Standing, Stream, View};
use serde::Deserialize;

use crate::database::{Change, Database, Row, from_rows, index_of};
use crate::process::SOURCE;
use crate::sink::{FakeSink, Stored};
use crate::source::number;

/// What readers have been shown. It is looked at before each commit replaces the last, so it misses none.
#[derive(Default)]
pub struct Shown {
    log: Weak<Log>,
    pub commits: BTreeMap<Offset, Claim>,
}

#[derive(Clone)]
pub struct Claim {
    position: Option<usize>,
    time: i64,
    complete: Vec<StreamId>,
}

impl Shown {
    pub fn follow(&mut self, log: &Arc<Log>) {
        self.log = Arc::downgrade(log);
        let shown = self.commits.keys().last().copied().unwrap_or_default();
        assert!(log.head().offset() >= shown, "commit {shown} was shown to readers and is lost");
        self.look();
    }

    /// Returns the stored position.
    pub fn look(&mut self) -> Option<usize> {
        let head = self.log.upgrade()?.head();
        let complete = head.catalog.current().filter(|stream| head.standing(stream) == Standing::Complete);
        let (position, complete) = (head.position.as_ref().map(number), complete.map(|stream| stream.id()).collect());
        self.commits.insert(head.offset(), Claim { position, time: head.moment.time, complete });
        position
    }
}

type Views = BTreeMap<StreamId, Arc<BTreeMap<Key, Row>>>;
/// A row's transaction, its operation, and its values unless it is a delete.
type Stamp = (usize, u8, Row);

#[derive(Default)]
pub struct Audit {
    /// The last commit audited.
    offset: Offset,
    views: Views,
    past: BTreeMap<Offset, Views>,
    offsets: BTreeMap<StreamId, Vec<i64>>,
    /// Every version of a keyed row that came from the source's log.
    versions: BTreeSet<(StreamId, Option<usize>, Row)>,
    /// The rows since the last commit.
    open: BTreeMap<StreamId, Vec<Stamp>>,
    open_offsets: BTreeSet<i64>,
    pub states: u64,
}

impl Audit {
    pub fn log(&mut self, head: &Head, claims: &BTreeMap<Offset, Claim>, database: &Database) {
        let mut reader = Reader::new(head.clone(), self.offset);
        while self.offset < head.offset() {
            match reader.next(|_| true).unwrap().expect("a head is a commit") {
                Entry::Rows(group) => group.iter().for_each(|rows| self.take(rows)),
                // The archive may pass over commits that have no rows.
                Entry::Commit(last) => {
                    for (offset, _) in claims.range(Offset(self.offset.0 + 1)..=last) {
                        self.commit(head, *offset, claims, database);
                    }
                    assert_eq!(self.offset, last, "a commit that readers were never shown");
                }
            }
        }
        for stream in head.catalog.current() {
            let view = View::resolve(head, stream.schema(), head.offset()).unwrap();
            let rows: Vec<_> = view.rows(stream.schema()).flat_map(|rows| from_rows(&rows.unwrap())).collect();
            let (found, what) = (rows.iter().map(|(_, row)| row), format!("the view of {}", stream.name()));
            assert_same(&what, &stream.schema().columns, found, rows_of(&self.views, stream.id()));
        }
    }

    /// A sink's commit must hold each stream as one commit of the log left it.
    pub fn sink(&self, head: &Head, sink: &FakeSink, stored: &Stored) {
        #[derive(Deserialize)]
        struct Place {
            offset: Offset,
            #[serde(default)]
            behind: BTreeMap<StreamId, Offset>,
            streams: Vec<StreamId>,
        }
        let mut places: BTreeMap<String, Place> = serde_json::from_str(stored.progress.as_ref().unwrap()).unwrap();
        let Place { offset, mut behind, streams } = places.remove(SOURCE).unwrap();
        let current = head.catalog.streams.values().filter(|stream| stream.is_current_at(offset));
        let is_whole = behind.is_empty() && current.map(|stream| stream.id()).eq(streams.iter().copied());
        assert!(is_whole || sink.isolates, "a sink committed only some tables at {offset}");
        let is_past =
            |stream: &&Arc<Stream>| !sink.holds_state && stream.replaced_after.is_some_and(|end| end < offset);
        for id in head.catalog.streams.values().filter(is_past).map(|stream| stream.id()) {
            let [logged, received] = [&self.offsets, &stored.history].map(|all| all.get(&id).map_or(&[][..], |it| it));
            assert!(received.starts_with(logged), "a sink's history lacks changes of the replaced {id:?}");
        }
        behind.extend(streams.into_iter().map(|id| (id, offset)));
        for (id, offset) in behind {
            let views = self.past.get(&offset).unwrap_or_else(|| panic!("a sink is at {offset}, which is no commit"));
            let schema = head.catalog.streams[&id].schema_at(offset);
            let replica = &stored.tables[&index_of(&schema.table)];
            let what = format!("{} at {offset} in a sink (of state: {})", schema.name(), sink.holds_state);
            assert_eq!(&replica.schema, schema, "{what}");
            if !replica.is_damaged {
                assert_same(&what, &schema.columns, replica.rows.values(), rows_of(views, id));
            }
            let logged = self.offsets.get(&id).into_iter().flatten().filter(|row| **row < offset.0);
            let is_once = sink.holds_state || logged.eq(stored.history.get(&id).into_iter().flatten());
            assert!(is_once, "{what} has lost or repeated a change");
        }
    }

    fn take(&mut self, rows: &Rows) {
        let id = rows.schema.stream;
        let (view, offsets) = (Arc::make_mut(self.views.entry(id).or_default()), self.offsets.entry(id).or_default());
        for (index, (key, row)) in from_rows(rows).into_iter().enumerate() {
            let (offset, operation) = (rows.offsets.value(index), rows.operation(index));
            let rises = offset > self.offset.0 && Some(&offset) > offsets.last() && self.open_offsets.insert(offset);
            assert!(rises, "offset {offset} does not rise");
            offsets.push(offset);
            let transaction =
                rows.transactions.is_valid(index).then(|| rows.transactions.value(index).parse().unwrap());
            self.open.entry(id).or_default().push(stamp(transaction.unwrap_or(0), operation, &row));
            if operation == Operation::Delete {
                view.remove(&key);
                continue;
            }
            let is_new = transaction.is_none()
                || rows.schema.has_hidden_key()
                || self.versions.insert((id, transaction, row.clone()));
            assert!(is_new, "a change of transaction {transaction:?} is stored twice");
            view.insert(key, row);
        }
    }

    fn commit(&mut self, head: &Head, offset: Offset, claims: &BTreeMap<Offset, Claim>, database: &Database) {
        let last_row = std::mem::take(&mut self.open_offsets).pop_last().unwrap_or(self.offset.0);
        assert!(last_row < offset.0, "commit {offset} does not rise");
        let (before, claim) = (&claims[&self.offset], &claims[&offset]);
        assert!(before.time <= claim.time, "the time of commit {offset} falls");
        let mut open = std::mem::take(&mut self.open);
        for stream in head.catalog.streams.values().filter(|stream| stream.is_current_at(offset)) {
            let is_complete = claim.complete.contains(&stream.id());
            assert!(is_complete || !stream.is_complete_at(offset), "{} was incomplete at {offset}", stream.name());
            if !is_complete {
                continue;
            }
            let (position, schema) = (claim.position.expect("a complete stream has one"), stream.schema_at(offset));
            let source = &database.history[position].after[index_of(&schema.table)];
            let what =
                format!("{} {:?} at {offset}, complete at transaction {position},", schema.name(), schema.stream);
            let names = |columns: &[Column]| -> Vec<_> {
                columns.iter().map(|column| column.name.clone()).filter(|name| !name.starts_with("__")).collect()
            };
            assert_eq!(names(&schema.columns), names(&source.table.columns), "{what}");
            assert_same(&what, &source.table.columns, rows_of(&self.views, stream.id()), source.rows.iter());
            // A gap may lie wholly inside one commit.
            let has_gap = stream.gaps.iter().any(|gap| gap.after.offset == self.offset);
            if before.complete.contains(&stream.id()) && !has_gap {
                let stored = open.remove(&stream.id()).unwrap_or_default();
                assert_once(&what, stream, stored, before.position.unwrap() + 1..=position, database);
            }
            self.states += 1;
        }
        self.offset = offset;
        self.past.insert(offset, self.views.clone());
    }
}

/// The rows that a commit added to a complete stream are the changes of its transactions, whole and in order.
fn assert_once(
    what: &str,
    stream: &Stream,
    mut stored: Vec<Stamp>,
    numbers: impl Iterator<Item = usize>,
    model: &Database,
) {
    let (index, mut wanted, mut has_cascade) = (index_of(&stream.table.name), Vec::new(), false);
    for (number, commit) in numbers.map(|number| (number, &model.history[number])) {
        let changes = commit.changes.iter().filter(|(table, _)| *table == index);
        for (_, change) in changes {
            has_cascade |= matches!(change, Change::Cascade { .. });
            let logged = change.logged(&commit.after[index].table, model.log);
            wanted.extend(logged.iter().map(|logged| stamp(number, logged.operation, &logged.row)));
        }
    }
    if has_cascade {
        // Its rows come in no set order.
        [&mut stored, &mut wanted].into_iter().for_each(|rows| rows.sort());
    }
    assert!(stored == wanted, "{what} does not hold each change once: {} rows for {}", stored.len(), wanted.len());
}

fn stamp(transaction: usize, operation: Operation, row: &Row) -> Stamp {
    let values = row.iter().filter(|(name, _)| operation != Operation::Delete && !name.starts_with("__"));
    (transaction, operation as u8, Arc::new(values.map(|(name, value)| (name.clone(), value.clone())).collect()))
}

fn rows_of(views: &Views, id: StreamId) -> impl Iterator<Item = &Row> {
    views.get(&id).into_iter().flat_map(|view| view.values())
}

pub fn assert_same<'a>(
    what: &str,
    columns: &[Column],
    found: impl Iterator<Item = &'a Row>,
    wanted: impl Iterator<Item = &'a Row>,
) {
    let mut surplus = BTreeMap::<Vec<_>, i32>::new();
    for (row, count) in found.map(|row| (row, 1)).chain(wanted.map(|row| (row, -1))) {
        *surplus.entry(columns.iter().map(|column| row.get(&column.name)).collect()).or_default() += count;
    }
    let spell = |(row, count): (Vec<Option<&String>>, i32)| {
        let values: Vec<_> = row.iter().map(|value| value.map_or("null", |text| text.trim_end_matches('.'))).collect();
        format!("{count:+} of ({})", values.join(", "))
    };
    let differences: Vec<_> = surplus.into_iter().filter(|(_, count)| *count != 0).map(spell).collect();
    assert!(differences.is_empty(), "{what} has {}", differences.join(", "));
}
