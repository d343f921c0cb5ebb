//! The Postgres source, into views, a Postgres replica and files. `PG_BIN` chooses the server's version.

mod access;
mod backfill;
mod crashes;
mod ddl;
mod files;
mod keys;
mod migrations;
mod partitions;
mod publishing;
mod replica;
mod rules;
mod slots;
mod transactions;
mod values;

use rowtide_e2e::Shop;

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name text);
    INSERT INTO items SELECT n, 'item ' || n FROM generate_series(1, 5) n;";

/// `big(seed)` is text that the server stores out of line.
const BIG: &str = "CREATE FUNCTION big(seed int) RETURNS text LANGUAGE sql
    AS 'SELECT string_agg(md5(seed || ''/'' || n), '''') FROM generate_series(1, 300) n';";

fn seed() -> u64 {
    std::env::var("ROWTIDE_SEED").map_or(1, |seed| seed.parse().expect("a number"))
}

/// Runs the steps past three installations: one catches up after each, one is running all the while, and one sees
/// them all at once. Each must then equal the source.
#[track_caller]
fn script(setup: &str, steps: &[&str]) {
    let shop = Shop::new(setup);
    let (stepwise, live, late) = (shop.followed(), shop.followed(), shop.followed());
    let running = live.start();
    for step in steps {
        println!("stepwise: {step}");
        shop.sql(step);
        stepwise.assert_converges();
    }
    running.stop();
    for (name, pipeline) in [("live", live), ("late", late)] {
        println!("{name}");
        pipeline.assert_converges();
    }
}

/// One test for each `name: setup => [steps]`.
macro_rules! scripts {
    ($($name:ident: $setup:expr => $steps:expr;)*) => {
        $(#[test] fn $name() { crate::script(&$setup, &$steps) })*
    };
}
use scripts;
