//! Reads one change table between two places, a page at a time, in the order of its index.

use std::collections::VecDeque;

use rowtide_core::Result;
use tiberius::ToSql;

use super::decode::{Cells, ORDER, Order, Route};
use super::page::{Page, first_rows};
use super::position::Lsn;
use super::session::Session;
use crate::connect::classify;

/// Each row with its size.
pub type ChangeRows = VecDeque<(Order, Cells, usize)>;

pub struct Pager {
    select: String,
    rest: Rest,
    end: Lsn,
    budget: usize,
    page_rows: usize,
    ahead: Option<Result<ChangeRows>>,
}

/// What has not been read. The two forms each seek the index, which their union might not.
#[derive(Clone, Copy)]
enum Rest {
    From(Lsn),
    /// The remainder of this row's transaction, and then the later ones.
    After(Order),
    Nothing,
}

impl Pager {
    pub fn new(route: &Route, start: Lsn, end: Lsn, budget: usize) -> Self {
        let select = format!("SELECT TOP (@P1) {} FROM {}", route.select, route.change_table);
        Self {
            select,
            rest: Rest::From(start),
            end,
            budget,
            page_rows: first_rows(route.has_large_values()),
            ahead: None,
        }
    }

    /// Empty at the end.
    pub async fn next(&mut self, session: &mut Session) -> Result<ChangeRows> {
        self.read_ahead(session).await;
        self.ahead.take().expect("it was read")
    }

    pub async fn read_ahead(&mut self, session: &mut Session) {
        if self.ahead.is_none() {
            self.ahead = Some(self.read(session).await);
        }
    }

    async fn read(&mut self, session: &mut Session) -> Result<ChangeRows> {
        let mut rows = ChangeRows::new();
        while rows.is_empty() {
            let (rest, top, end) = (self.rest, self.page_rows as i64, self.end);
            let (range, parameters): (&str, &[&dyn ToSql]) = match &rest {
                Rest::Nothing => break,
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
            let sql = format!("{} WHERE {range} ORDER BY {ORDER}", self.select);
            let keep = |cells, size| {
                rows.push_back((Order::of(&cells).map_err(classify)?, cells, size));
                Ok(())
            };
            let mut page = Page::new(self.page_rows, self.budget);
            page.read(session, &sql, parameters, keep).await?;
            self.page_rows = page.next_rows();
            self.rest = match (rest, rows.back()) {
                (_, Some((last, ..))) if page.has_more() => Rest::After(*last),
                (Rest::After(last), _) => Rest::From(last.commit.next()),
                _ => Rest::Nothing,
            };
            // To read the beginning of a transaction again is cheaper than a request for its remainder alone.
            if let Rest::After(last) = self.rest {
                let whole = rows.partition_point(|(order, ..)| order.commit < last.commit);
                if whole > rows.len() * 7 / 8 {
                    rows.truncate(whole);
                    self.rest = Rest::From(last.commit);
                }
            }
        }
        Ok(rows)
    }
}
