//! One seed's story: rounds of faults under traffic, each followed by an audit.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::StreamExt;
use rowtide_core::ErrorKind;
use rowtide_runner::Comparison;
use rowtide_store::Standing;

use crate::audit::{Audit, assert_same};
use crate::database::TABLES;
use crate::process::{PATIENCE, Process, SOURCE};
use crate::sink::FakeSink;
use crate::traffic::Traffic;
use crate::world::{ARCHIVE_SITES, DISK_SITES, Fault, SCAN_SITES, SINK_SITES, SOURCE_SITES, Trap, World};

const ROUNDS: usize = 30;
const DAY: i64 = 86_400_000_000;

pub struct Scenario {
    world: Arc<World>,
    /// Nothing that depends on the runner's timing draws from it.
    rng: Rng,
    traffic: Traffic,
    /// The first holds state and the second history. One more of each joins later.
    sinks: Vec<FakeSink>,
    revisions: [u32; 2],
    process: Option<Process>,
    audit: Audit,
}

impl Scenario {
    pub fn new(world: &Arc<World>, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (world, traffic) = (world.clone(), Traffic::new(rng.fork()));
        Self { world, rng, traffic, sinks: Vec::new(), revisions: [0; 2], process: None, audit: Audit::default() }
    }

    pub fn run(mut self) -> String {
        (0..40).for_each(|_| self.world.database.send_modify(|database| self.traffic.transact(database)));
        self.add_sinks();
        self.restart();
        for round in 0..ROUNDS {
            if round == ROUNDS * 2 / 3 {
                self.add_sinks();
                self.process().apply(&self.sinks, self.revisions);
            }
            (0..self.rng.usize(1..4)).for_each(|_| self.disturb());
            self.write();
            match self.rng.u8(..12) {
                0..3 => self.catch_up(),
                3 => self.verify(),
                _ => self.check(),
            }
        }
        self.catch_up();
        // All of history once more, as recovery and the archive give it.
        self.restart();
        self.audit = Audit::default();
        self.check();
        let (transactions, faults) = (self.world.database.borrow().last(), self.world.struck.load(Relaxed));
        format!("{transactions} transactions, {faults} faults at sites, {} complete states", self.audit.states)
    }

    fn disturb(&mut self) {
        let (world, table) = (self.world.clone(), self.rng.usize(..TABLES.len()));
        let death = if self.rng.bool() { Fault::Kill } else { Fault::PowerLoss };
        let error = Fault::Error(if self.rng.u8(..4) == 0 { ErrorKind::Failed } else { ErrorKind::Transient });
        match self.rng.u8(..26) {
            0..2 => self.lay(DISK_SITES, death),
            2..4 => self.lay(&[SOURCE_SITES, SCAN_SITES, SINK_SITES].concat(), death),
            4..6 => self.lay(DISK_SITES, Fault::FullDisk),
            6..8 => self.lay(SOURCE_SITES, error),
            8..10 => self.lay(SCAN_SITES, error),
            10..12 => self.lay(SINK_SITES, error),
            12 => self.lay(&[DISK_SITES, SINK_SITES].concat(), Fault::Stall),
            13..17 => world.database.send_modify(|database| world.note(self.traffic.migrate(database))),
            17 => self.lose_log(),
            18 => {
                world.skew.store(self.rng.i64(-400 * DAY..400 * DAY), Relaxed);
                self.traffic.time += self.rng.i64(-DAY..DAY);
            }
            19 => {
                let mut target = self.sinks[0].target.lock();
                (target.rejects, target.buffers) = (Some((table, self.rng.digit(10))), self.rng.bool());
                world.note(format!("the sink rejects {:?}", target.rejects));
            }
            20 | 21 => {
                let outcome = self.process().wait_while_alive(self.process().runner.backfill(&[stream_name(table)]));
                world.note(format!("backfill of {}: {outcome:?}", TABLES[table]));
            }
            22 if self.rng.bool() => {
                world.note(format!("accept: {:?}", self.process().wait(self.process().runner.accept(SOURCE))));
            }
            22 => self.restart(),
            23 => {
                self.revisions[self.rng.usize(..2)] += 1;
                world.note("the config is reloaded".into());
                self.process().apply(&self.sinks, self.revisions);
            }
            _ => {
                if let Some(fault) = self.rng.choice([Some(death), Some(Fault::FullDisk), None, None]).unwrap() {
                    world.lay(Trap { site: self.rng.choice(ARCHIVE_SITES).unwrap(), spared: 0, times: 1, fault });
                }
                let thorough = self.rng.bool();
                world.note(format!("archiving: {:?}", self.process().archive(thorough)));
            }
        }
        self.revive();
    }

    fn lay(&mut self, sites: &[&'static str], fault: Fault) {
        let site = sites[self.rng.usize(..sites.len())];
        let spared = self.rng.u32(..if site.starts_with("open") || site == "fetch" { 2 } else { 12 });
        let times = if matches!(fault, Fault::Kill | Fault::PowerLoss) { 1 } else { self.rng.u32(1..4) };
        self.world.lay(Trap { site, spared, times, fault });
    }

    fn lose_log(&mut self) {
        self.world.is_source_down.store(true, Relaxed);
        self.write();
        self.world.database.send_modify(|database| {
            if self.rng.bool() {
                self.world.note(self.traffic.migrate(database));
            }
            (database.lost_until, database.readable) = (database.last(), database.last());
            self.world.note(format!("the log is lost up to {}", database.lost_until));
        });
        self.world.is_source_down.store(false, Relaxed);
    }

    fn write(&mut self) {
        for _ in 0..self.rng.usize(3..30) {
            self.world.database.send_modify(|database| self.traffic.transact(database));
            std::thread::sleep(Duration::from_millis(self.rng.u64(..5)));
            self.revive();
        }
    }

    /// Ends all faults. When the runner first says that it has caught up, everything must equal the source.
    fn catch_up(&mut self) {
        self.world.note("catching up".into());
        self.world.clear_traps();
        self.sinks[0].target.lock().rejects = None;
        let started = Instant::now();
        loop {
            self.revive();
            self.world.assert_unbroken();
            let Err(fault) = self.process().wait(self.process().runner.caught_up()) else { break };
            assert!(started.elapsed() < PATIENCE, "the faults are over, but this stays: {fault}");
            std::thread::sleep(Duration::from_millis(30));
        }
        let (head, source) = (self.process().log.head(), self.world.database.borrow().now().to_vec());
        for sink in &self.sinks {
            let stored = sink.target.lock().stored.clone();
            for (index, relation) in source.iter().enumerate() {
                let what = format!("{} in a sink that has caught up", TABLES[index]);
                assert_same(&what, &relation.table.columns, stored.tables[&index].rows.values(), relation.rows.iter());
            }
        }
        let complete = head.catalog.current().filter(|stream| head.standing(stream) == Standing::Complete);
        assert_eq!(complete.count(), TABLES.len(), "complete streams after catching up");
        assert_eq!(head.position.as_ref().map(crate::source::number), Some(self.world.database.borrow().last()));
        self.check();
    }

    /// Under traffic, `verify` raises no false alarm. It then finds exactly the damage done to a sink, and mends it.
    fn verify(&mut self) {
        self.catch_up();
        for comparison in self.compare(false, 20) {
            assert!(
                comparison.is_equal(),
                "{} against {:?}: {:?}",
                comparison.stream,
                comparison.sink,
                comparison.found
            );
        }
        self.catch_up();
        let table = self.rng.usize(..TABLES.len());
        let damaged = self.sinks[0].damage(table, &mut self.rng.fork());
        self.world.note(format!("{damaged} rows of {} are damaged in the sink", TABLES[table]));
        let found = self.compare(false, 0).into_iter().map(|comparison| comparison.found.unwrap().count());
        assert_eq!(found.sum::<u64>(), damaged, "the differences that verify found");
        // A key that changes during a comparison is left out of it, and is mended by that change.
        for comparison in self.compare(true, 20) {
            assert!(comparison.is_equal(), "{} was not mended: {:?}", comparison.stream, comparison.after_repair);
        }
        self.catch_up();
        self.sinks[0].target.lock().stored.tables.values_mut().for_each(|replica| replica.is_damaged = false);
    }

    fn compare(&mut self, repair: bool, transactions: usize) -> Vec<Comparison> {
        let process = self.process.as_ref().unwrap();
        let comparisons = process.runner.verify((0..TABLES.len()).map(stream_name).collect(), repair).concat();
        let writes = async {
            for _ in 0..transactions {
                self.world.database.send_modify(|database| self.traffic.transact(database));
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
        };
        process.wait(async { tokio::join!(comparisons, writes).0 })
    }

    fn check(&mut self) {
        self.world.assert_unbroken();
        let commits: Vec<_> = self.sinks.iter().map(|sink| std::mem::take(&mut sink.target.lock().commits)).collect();
        let head = self.process().log.head();
        self.world.shown.lock().look();
        let claims = self.world.shown.lock().commits.clone();
        self.audit.log(&head, &claims, &self.world.database.borrow());
        for (sink, commits) in self.sinks.iter().zip(commits) {
            commits.iter().for_each(|stored| self.audit.sink(&head, sink, stored));
        }
    }

    fn add_sinks(&mut self) {
        for (holds_state, isolates) in [(true, self.rng.bool()), (false, false)] {
            self.sinks.push(FakeSink { world: self.world.clone(), holds_state, isolates, target: Arc::default() });
        }
    }

    fn revive(&mut self) {
        if self.world.disk.lock().is_dead() {
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.process = None;
        self.process.insert(Process::start(&self.world)).apply(&self.sinks, self.revisions);
    }

    fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }
}

fn stream_name(table: usize) -> String {
    format!("{SOURCE}.public.{}", TABLES[table])
}
