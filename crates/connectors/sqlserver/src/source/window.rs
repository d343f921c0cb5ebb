//! Reads the changes of a run of commits from all change tables, merged into the source's order.
//!
//! A connection has one result at a time, so each table is read in pages that share a fixed amount of memory. Neither a
//! window nor a transaction has to fit in it.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rowtide_core::{ChangesBuilder, ErrorKind, Event, Result, Transaction};
use tiberius::ToSql;

use super::decode::{Cells, Decoder, ORDER, Order, Route};
use super::page::{BATCH_BYTES, Page, first_rows};
use super::position::Lsn;
use super::session::{Get, Session};
use super::tables::Tables;
use crate::connect::classify;

/// For the pages of all tables together.
const PAGE_BYTES: usize = 32 << 20;
/// The server compiles a longer union slowly. All of them still go in one request.
const TABLES_IN_A_PROBE: usize = 100;

/// A row of `cdc.lsn_time_mapping`.
pub struct Commit {
    pub lsn: Lsn,
    pub local_time: i64,
    pub utc_time: i64,
    /// A filler only marks the capture job's progress.
    pub is_filler: bool,
}

pub struct Window {
    /// Not empty.
    pub commits: Vec<Commit>,
    cursors: Vec<Cursor>,
    /// The next row of each cursor that has one.
    heads: BinaryHeap<Reverse<(Order, usize)>>,
    /// Cursors that have yet to be put among the heads.
    unread: Vec<usize>,
    changes: ChangesBuilder,
    /// The commit of the row before.
    begun: Lsn,
}

struct Cursor {
    route: Route,
    decoder: Decoder,
    page: VecDeque<(Order, Cells, usize)>,
    rest: Rest,
    page_rows: usize,
}

/// What is left after a cursor's page. The two forms each seek the index, which their union might not.
#[derive(Clone, Copy)]
enum Rest {
    From(Lsn),
    /// The remainder of this row's transaction, and then the later ones.
    After(Order),
    Nothing,
}

impl Window {
    /// Asks in one request which tables have changes, so that the idle ones cost no more.
    pub async fn open(session: &mut Session, tables: &Tables, after: Lsn, commits: Vec<Commit>) -> Result<Self> {
        let (changes, heads) = Default::default();
        let mut window = Self { commits, cursors: vec![], heads, unread: vec![], changes, begun: after };
        let routes: Vec<&Route> = tables.routes.values().collect();
        let probe = |(index, route): (usize, &&Route)| {
            let joint = if index % TABLES_IN_A_PROBE == 0 { ";" } else { " UNION ALL" };
            let range = "[__$start_lsn] > @P1 AND [__$start_lsn] <= @P2";
            format!("{joint} SELECT {index} WHERE EXISTS (SELECT 1 FROM {} WHERE {range})", route.change_table)
        };
        let sql: String = routes.iter().enumerate().map(probe).collect();
        let Some(sql) = sql.strip_prefix("; ") else { return Ok(window) };
        for row in session.rows(sql, &[&after, &window.end()]).await? {
            let route = routes[row.value::<i32>(0)? as usize].clone();
            let (rest, page_rows) = (Rest::From(route.floor.max(after.next())), first_rows(route.has_large_values()));
            window.unread.push(window.cursors.len());
            window.cursors.push(Cursor { route, decoder: Decoder::default(), page: VecDeque::new(), rest, page_rows });
        }
        Ok(window)
    }

    pub fn end(&self) -> Lsn {
        self.commits.last().expect("a window is not empty").lsn
    }

    /// Adds the next few megabytes, and says whether those were the last.
    pub async fn read(&mut self, session: &mut Session, tables: &mut Tables, events: &mut Vec<Event>) -> Result<bool> {
        let (end, budget) = (self.end(), (PAGE_BYTES / self.cursors.len().max(1)).min(BATCH_BYTES));
        let mut bytes = 0;
        while bytes < BATCH_BYTES {
            while let Some(index) = self.unread.pop() {
                match self.cursors[index].fill(session, end, budget).await {
                    Ok(head) => self.heads.extend(head.map(|head| Reverse((head, index)))),
                    Err(error) if error.kind == ErrorKind::Attention => {
                        self.flush(events)?;
                        tables.give_up(self.cursors[index].route.table.id, error, events);
                    }
                    Err(error) => return Err(error.within(&self.cursors[index].route.table.name)),
                }
            }
            let Some(Reverse((_, index))) = self.heads.pop() else { break };
            bytes += self.drain(index);
        }
        self.flush(events)?;
        let is_done = self.heads.is_empty() && self.unread.is_empty();
        for cursor in self.cursors.iter().filter(|cursor| is_done && cursor.decoder.is_in_doubt) {
            let reason = "it has no key, and the server did not record all of an old row".into();
            events.push(Event::Rescan { table: cursor.route.table.id, reason });
        }
        Ok(is_done)
    }

    /// Takes a cursor's rows for as long as they come before all others, and returns their size.
    fn drain(&mut self, index: usize) -> usize {
        let (cursor, mut bytes) = (&mut self.cursors[index], 0);
        let bound = self.heads.peek().map(|Reverse((order, _))| *order);
        while let Some((order, cells, size)) =
            cursor.page.pop_front_if(|(order, ..)| bound.is_none_or(|bound| *order <= bound))
        {
            if order.commit != self.begun {
                self.begun = order.commit;
                let commit = &self.commits[self.commits.partition_point(|commit| commit.lsn < order.commit)];
                let id = String::from(order.commit);
                self.changes.begin(Transaction { position: id.clone(), id, committed_at: commit.utc_time });
            }
            cursor.decoder.decode(&cursor.route, order.operation, cells, &mut self.changes);
            bytes += size;
        }
        match cursor.page.front() {
            Some((order, ..)) => self.heads.push(Reverse((*order, index))),
            None => self.unread.push(index),
        }
        bytes
    }

    fn flush(&mut self, events: &mut Vec<Event>) -> Result<()> {
        if !self.changes.is_empty() {
            events.push(Event::Changes(self.changes.finish()?));
        }
        Ok(())
    }
}

impl Cursor {
    /// Reads the next page, and returns its first row's order.
    async fn fill(&mut self, session: &mut Session, end: Lsn, budget: usize) -> Result<Option<Order>> {
        while self.page.is_empty() {
            let (rest, top) = (self.rest, self.page_rows as i64);
            let (range, parameters): (&str, &[&dyn ToSql]) = match &rest {
                Rest::Nothing => return Ok(None),
                Rest::From(start) => ("[__$start_lsn] >= @P2 AND [__$start_lsn] <= @P3", &[&top, start, &end]),
                Rest::After(last) => (
                    match last.command {
                        Some(_) => {
                            "[__$start_lsn] = @P2 AND [__$command_id] >= @P3 AND ([__$command_id] > @P3 \
                             OR [__$seqval] > @P4 OR ([__$seqval] = @P4 AND [__$operation] > @P5))"
                        }
                        None => {
                            "[__$start_lsn] = @P2 AND ([__$command_id] IS NOT NULL \
                             OR [__$seqval] > @P4 OR ([__$seqval] = @P4 AND [__$operation] > @P5))"
                        }
                    },
                    &[&top, &last.commit, &last.command, &last.sequence, &last.operation],
                ),
            };
            let Route { select, change_table, .. } = &self.route;
            let sql = format!("SELECT TOP (@P1) {select} FROM {change_table} WHERE {range} ORDER BY {ORDER}");
            let mut page = Page::new(self.page_rows, budget);
            page.read(session, &sql, parameters, |cells, size| {
                self.page.push_back((Order::of(&cells).map_err(classify)?, cells, size));
                Ok(())
            })
            .await?;
            self.page_rows = page.next_rows();
            self.rest = match (rest, self.page.back()) {
                (_, Some((last, ..))) if page.has_more() => Rest::After(*last),
                (Rest::After(last), _) => Rest::From(last.commit.next()),
                _ => Rest::Nothing,
            };
        }
        Ok(self.page.front().map(|(order, ..)| *order))
    }
}
