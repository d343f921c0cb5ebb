//! The real runner and store between a fake source and fake sinks, on a machine that fails.
//!
//! `ROWTIDE_SEED` is the first seed and `ROWTIDE_SEEDS` is how many to run. A failure prints its seed and the end of
//! its journal.
//!
//! **The seed fixes** the kind of source and sinks, every transaction and DDL statement with its values, the order of
//! the faults, and the site and visit at which each is to strike.
//!
//! **It does not fix** how the runner's threads and timers interleave. So it does not fix what the runner is doing at
//! that visit or whether it gets there, how changes fall into batches and chunks, or where a write is torn. A failing
//! seed may need several runs to fail again: `ROWTIDE_REPEAT` runs each seed that many times.
//!
//! The disk is real, and is faked at the failpoint sites: those of every append and commit of a log or a spool, and
//! those between the archiver's steps. A power loss takes a sync to have happened where its site says so. Files that are
//! replaced whole are taken to be atomic, and the keyed index survives whole or not at all.

#![cfg(debug_assertions)]

mod audit;
mod database;
mod disk;
mod process;
mod scan;
mod scenario;
mod sink;
mod source;
mod traffic;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::scenario::Scenario;
use crate::world::World;

/// A simulation mostly waits, so more run at once than there are cores.
const AT_ONCE: usize = 6;

#[test]
fn the_promises_hold_through_faults() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |text| text.parse().expect("a number"));
    let (first, count, repeat) =
        (setting("ROWTIDE_SEED", 1), setting("ROWTIDE_SEEDS", 12), setting("ROWTIDE_REPEAT", 1));
    println!("ROWTIDE_SEED={first} ROWTIDE_SEEDS={count}");
    world::install();
    let seeds = Mutex::new((first..first + count).flat_map(|seed| (0..repeat).map(move |_| seed)));
    let (next, failed) = (|| seeds.lock().next(), Mutex::new(Vec::new()));
    std::thread::scope(|scope| {
        for _ in 0..AT_ONCE {
            scope.spawn(|| {
                for seed in std::iter::from_fn(next).filter(|seed| !passes(*seed)) {
                    failed.lock().push(seed);
                }
            });
        }
    });
    assert_eq!(failed.into_inner(), [0; 0], "run one of these again with ROWTIDE_SEED and ROWTIDE_SEEDS=1");
}

fn passes(seed: u64) -> bool {
    let world = Arc::new(World::new(seed));
    let outcome = catch_unwind(AssertUnwindSafe(|| Scenario::new(&world, seed).run()));
    match &outcome {
        Ok(summary) => println!("seed {seed}: {summary}"),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map_or("see above", String::as_str);
            println!("{}\nseed {seed} FAILED: {message}", world.journal());
        }
    }
    outcome.is_ok()
}
