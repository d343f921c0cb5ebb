//! Gathers the events of one transaction until its outcome is known.
//!
//! The log can hold rows that never happened: those before a ROLLBACK or a ROLLBACK TO, and those of a prepared XA
//! transaction. So none is decoded before the end. They wait in memory and never on disk, where a column that a rule
//! excludes must not go. Of a transaction too large for that, only the outline is kept, and it is read a second time.

use std::collections::HashSet;
use std::ops::Range;

use rowtide_core::{Error, Result, TableName};

use super::header::{self, Opening};
use super::reader::{Coordinates, RawEvent, kind};
use super::{TableMap, malformed, rows};
use crate::input::Input;
use crate::source::gtid::Gtid;
use crate::source::sql::{Context, Ddl, Statement};

const MOST_HELD_BYTES: usize = 16 << 20;
/// The writer says that a reader who does not know the event can do without it.
const IGNORABLE: u16 = 0x80;

pub struct Assembler {
    server: Context<'static>,
    open: Option<Group>,
}

/// A transaction, or a statement that stands alone.
pub struct Group {
    pub gtid: Option<Gtid>,
    pub committed_at: i64,
    /// These come before any rows.
    pub ddl: Vec<Ddl>,
    pub rows: Held,
    pub ending: Ending,
    has_begun: bool,
    is_void: bool,
    xid: String,
    /// Each name, and how many events came before it.
    savepoints: Vec<(String, u64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Commit,
    Rollback,
    Prepare(String),
    CommitPrepared(String),
    RollbackPrepared(String),
}

/// The table maps and row events of a transaction.
#[derive(Default)]
pub struct Held {
    pub start: Coordinates,
    pub count: u64,
    /// Whether rows have also changed in ways that the log does not spell out.
    pub has_unseen_writes: bool,
    /// The tables that a transaction names, once it has become too large to keep.
    pub overflow: Option<HashSet<TableName>>,
    /// Each event's type, length and body.
    bytes: Vec<u8>,
    /// The events that were rolled back, in order.
    undone: Vec<Range<u64>>,
}

impl Assembler {
    pub fn new(server: Context<'static>) -> Self {
        Self { server, open: None }
    }

    /// Where the transaction began whose end is still to come.
    pub fn open_since(&self) -> Option<&Coordinates> {
        self.open.as_ref().map(|group| &group.rows.start)
    }

    /// Returns a group when this event ends it.
    #[inline]
    pub fn push(&mut self, event: &RawEvent) -> Result<Option<Group>> {
        let ending = match event.kind {
            kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID | kind::MARIADB_GTID => {
                self.open = Some(Group::new(event, header::opening(event).ok_or_else(malformed)?));
                None
            }
            // A transaction that a crash cut off never committed.
            kind::ROTATE => self.open.take().and(None),
            kind if Held::takes(kind) => {
                self.open.as_mut().ok_or_else(malformed)?.rows.push(event, self.server.folds_case)?;
                None
            }
            kind::XID => Some(Ending::Commit),
            kind::XA_PREPARE if event.body.first() == Some(&1) => Some(Ending::Commit),
            kind::XA_PREPARE => Some(Ending::Prepare(self.group(event).xid.clone())),
            kind::QUERY | kind::COMPRESSED_QUERY => {
                let statement = header::statement(event, self.server).ok_or_else(malformed)?;
                self.group(event).follow(statement)
            }
            kind::LOAD | kind::INCIDENT => self.group(event).follow(Statement::Ddl(vec![Ddl::Write])),
            // The end of a file, what a statement needs to be run again, comments, and replication's own notes.
            3 | 5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 36 | 37 | 41 | 160 | 161 | 163 | 164 => None,
            kind::FORMAT | kind::HEARTBEAT | kind::PREVIOUS_GTIDS | kind::PAYLOAD => None,
            _ if event.flags & IGNORABLE != 0 => None,
            unknown => {
                let message = format!("the event before {} is of the unknown type {unknown}", event.end.text());
                return Err(Error::attention(message)
                    .cure("upgrade Rowtide, or go on from now with `rowtide backfill --accept`"));
            }
        };
        Ok(ending.and_then(|ending| self.open.take().map(|group| Group { ending, ..group })))
    }

    fn group(&mut self, event: &RawEvent) -> &mut Group {
        let opening = || Opening { committed_at: header::commit_time(None, event.time), ..Opening::default() };
        self.open.get_or_insert_with(|| Group::new(event, opening()))
    }
}

impl Group {
    fn new(event: &RawEvent, Opening { gtid, committed_at, has_begun, is_void }: Opening) -> Self {
        let start = Coordinates { offset: event.end.offset.saturating_sub(event.size), ..event.end.clone() };
        let (rows, ending, xid) = (Held { start, ..Held::default() }, Ending::Commit, String::new());
        Self { gtid, committed_at, ddl: Vec::new(), rows, ending, has_begun, is_void, xid, savepoints: Vec::new() }
    }

    fn follow(&mut self, statement: Statement) -> Option<Ending> {
        match statement {
            Statement::Begin => self.has_begun = true,
            Statement::Commit => return Some(Ending::Commit),
            Statement::Rollback => return Some(Ending::Rollback),
            Statement::Savepoint(name) => self.savepoints.push((name, self.rows.count)),
            // The server matches names by a collation, under which `é` is `e`.
            Statement::RollbackTo(name)
                if !name.is_ascii() || self.savepoints.iter().any(|(known, _)| !known.is_ascii()) =>
            {
                self.rows.has_unseen_writes = true;
            }
            Statement::RollbackTo(name) => match self.savepoints.iter().rposition(|(known, _)| *known == name) {
                Some(place) => {
                    self.savepoints.truncate(place + 1);
                    self.rows.undo_from(self.savepoints[place].1);
                }
                None => self.rows.has_unseen_writes = true,
            },
            Statement::XaEnd(xid) => self.xid = xid,
            Statement::XaCommit(xid) => return Some(Ending::CommitPrepared(xid)),
            Statement::XaRollback(xid) => return Some(Ending::RollbackPrepared(xid)),
            Statement::Ddl(steps) => {
                self.rows.has_unseen_writes |= steps.contains(&Ddl::Write);
                self.ddl.extend(steps.into_iter().filter(|step| *step != Ddl::Write && !self.is_void));
                return (!self.has_begun).then_some(Ending::Commit);
            }
        }
        None
    }
}

impl Held {
    pub fn takes(kind: u8) -> bool {
        kind == kind::TABLE_MAP || rows::Format::of(kind).is_some()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// The type and body of each event, unless there were too many.
    pub fn events(&self) -> impl Iterator<Item = (u8, &[u8])> {
        let mut input = Input(&self.bytes);
        std::iter::from_fn(move || Some((input.byte()?, input.prefixed(4)?)))
    }

    /// Whether the event with this number still counts. A table map always does.
    pub fn counts(&self, number: u64, kind: u8) -> bool {
        let next = self.undone.get(self.undone.partition_point(|range| range.end <= number));
        kind == kind::TABLE_MAP || next.is_none_or(|range| number < range.start)
    }

    fn push(&mut self, event: &RawEvent, folds_case: bool) -> Result<()> {
        self.count += 1;
        if self.overflow.is_none() && self.bytes.len() + event.body.len() < MOST_HELD_BYTES {
            self.bytes.reserve(event.body.len() + 512);
            self.bytes.push(event.kind);
            self.bytes.extend((event.body.len() as u32).to_le_bytes());
            self.bytes.extend_from_slice(event.body);
            return Ok(());
        }
        let maps = self.events().chain([(event.kind, event.body)]).filter(|(kind, _)| *kind == kind::TABLE_MAP);
        let names: Option<Vec<TableName>> = maps.map(|(_, body)| TableMap::name(body, folds_case)).collect();
        self.overflow.get_or_insert_default().extend(names.ok_or_else(malformed)?);
        self.bytes = Vec::new();
        Ok(())
    }

    fn undo_from(&mut self, first: u64) {
        while self.undone.pop_if(|range| range.start >= first).is_some() {}
        self.undone.push(first..self.count);
    }
}
