//! Feeds damaged logs to a decoder, which must give rows or an error: never a panic, and never a large allocation.
//!
//! The seeds are what real servers log for a small workload. An input that still decodes is kept and damaged further.
//! The process runs under a memory limit, so an allocation by a damaged length ends it.

mod binlog;
mod mutate;
mod pgoutput;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, setrlimit};

const MEMORY_LIMIT: u64 = 256 << 20;
const POOL: usize = 2000;

/// The messages of a stretch of log.
type Input = Vec<Vec<u8>>;
/// Gives the number of rows.
type Decode = Box<dyn Fn(&Input) -> rowtide_core::Result<usize>>;

#[derive(Parser)]
struct Arguments {
    target: Target,
    /// Stop after this long.
    #[arg(long, default_value_t = 600)]
    seconds: u64,
    /// Or after this many inputs.
    #[arg(long, default_value_t = u64::MAX)]
    runs: u64,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Target {
    Binlog,
    Pgoutput,
}

fn main() -> ExitCode {
    let Arguments { target, seconds, runs, seed } = Arguments::parse();
    let (seeds, decode) = match target {
        Target::Binlog => binlog::target(),
        Target::Pgoutput => pgoutput::target(),
    };
    let seed_rows: usize = seeds.iter().map(|input| decode(input).expect("a server's own log decodes")).sum();
    let limit = Some(MEMORY_LIMIT);
    setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit }).expect("a process may lower its limits");

    let (mut random, mut pool) = (fastrand::Rng::with_seed(seed), seeds.clone());
    let (deadline, mut done, mut decoded) = (Instant::now() + Duration::from_secs(seconds), 0, 0);
    while done < runs && Instant::now() < deadline {
        let from = if random.bool() { &seeds } else { &pool };
        let mut input = from[random.usize(..from.len())].clone();
        (0..random.usize(1..=3)).for_each(|_| mutate::mutate(&mut input, &seeds, &mut random));
        match catch_unwind(AssertUnwindSafe(|| decode(&input))) {
            Ok(Ok(1..)) => {
                decoded += 1;
                pool.push(input);
                if pool.len() > POOL {
                    pool.swap_remove(random.usize(..POOL));
                }
            }
            Ok(_) => {}
            Err(_) => {
                eprintln!("input {done} of seed {seed}:");
                input.iter().for_each(|message| eprintln!("{}", hex::encode(message)));
                return ExitCode::FAILURE;
            }
        }
        done += 1;
    }
    println!("{} seeds with {seed_rows} rows; {done} inputs, of which {decoded} gave rows", seeds.len());
    ExitCode::SUCCESS
}
