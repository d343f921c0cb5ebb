//! Sinks that reject rows or are damaged, and what `verify` makes of them.

use std::time::Duration;

use futures::StreamExt;
use rowtide_core::ErrorKind;
use rowtide_runner::Comparison;

use super::{Scenario, stream_name};
use crate::audit::assert_same;
use crate::database::TABLES;

impl Scenario {
    /// A comparison may fail, but it never reports a difference where there is none.
    pub(super) fn verify_through_faults(&mut self) {
        self.world.note("verifying".into());
        for Comparison { stream, sink, found, .. } in self.compare(false, 30, true) {
            assert!(!found.as_ref().is_ok_and(|found| !found.is_empty()), "{stream} against {sink:?}: {found:?}");
        }
        self.revive();
        self.check();
    }

    /// `verify` finds exactly the damage done to a sink, and mends it under traffic.
    pub(super) fn damage_and_repair(&mut self) {
        self.catch_up();
        let table = self.rng.usize(..TABLES.len());
        let damaged = self.sinks[0].damage(table, &mut self.rng.fork());
        self.world.note(format!("{damaged} rows of {} are damaged in the sink", TABLES[table]));
        let found = self.compare(false, 0, false).into_iter().map(|comparison| comparison.found.unwrap().count());
        assert_eq!(found.sum::<u64>(), damaged, "the differences that verify found");
        for comparison in self.compare(true, 100, false) {
            let Comparison { stream, found, after_repair, .. } = &comparison;
            assert!(comparison.is_equal(), "{stream} was not mended: {found:?}, then {after_repair:?}");
        }
        self.catch_up();
        self.sinks[0].target.lock().stored.tables.values_mut().for_each(|replica| replica.is_damaged = false);
    }

    /// A rejected row is never passed over in silence. With `isolate_tables` the other tables go on.
    pub(super) fn reject_a_row(&mut self) {
        self.catch_up();
        let rejecting = self.reject();
        self.write();
        let outcome = self.process().wait(self.process().runner.caught_up());
        assert!(outcome.as_ref().err().is_none_or(|error| error.kind == ErrorKind::Attention), "{outcome:?}");
        let (stored, source) =
            (self.sinks[0].target.lock().stored.clone(), self.world.database.borrow().now().to_vec());
        for (index, relation) in source.iter().enumerate() {
            if outcome.is_ok() || (self.sinks[0].isolates && index != rejecting) {
                let what = format!("{} beside a rejection in {}", TABLES[index], TABLES[rejecting]);
                assert_same(&what, &relation.table.columns, stored.tables[&index].rows.values(), relation.rows.iter());
            }
        }
        self.check();
    }

    /// Returns the table in which the first sink now rejects some rows.
    pub(super) fn reject(&mut self) -> usize {
        let (mut target, table) = (self.sinks[0].target.lock(), self.rng.usize(..TABLES.len()));
        (target.rejects, target.buffers) = (Some((table, self.rng.digit(10))), self.rng.bool());
        self.world.note(format!("the sink rejects {:?}", target.rejects));
        table
    }

    /// Gives nothing if the process dies.
    fn compare(&mut self, repair: bool, transactions: usize, migrates: bool) -> Vec<Comparison> {
        let (process, world) = (self.process.as_ref().unwrap(), &self.world);
        let comparisons = process.runner.verify((0..TABLES.len()).map(stream_name).collect(), repair).concat();
        let (migration, traffic) = (migrates.then(|| self.rng.usize(..transactions * 2)), &mut self.traffic);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                for number in 0..transactions {
                    world.database.send_modify(|database| match migration == Some(number) {
                        true => world.note(traffic.migrate(database)),
                        false => traffic.transact(database),
                    });
                    std::thread::sleep(Duration::from_millis(3));
                }
            });
            process.wait_while_alive(comparisons).unwrap_or_default()
        })
    }
}
