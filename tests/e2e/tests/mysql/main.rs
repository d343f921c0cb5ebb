//! The MySQL and MariaDB source. `MYSQL_BIN` chooses MySQL's version.

mod access;
mod backfill;
mod cascades;
mod ddl;
mod images;
mod positions;
mod rules;
mod shop;
mod transactions;
mod values;

use rowtide_testkit::conformance;
use rowtide_testkit::conformance::{MariaDbDatabase, MySqlDatabase, PostgresDatabase};
use shop::{Kind, Outcome, Shop};

conformance!(mysql_to_mysql, MySqlDatabase, MySqlDatabase);
conformance!(mysql_to_postgres, MySqlDatabase, PostgresDatabase);
conformance!(mariadb_to_mariadb, MariaDbDatabase, MariaDbDatabase);

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, name varchar(20), n int);
    INSERT INTO items VALUES (1, 'one', 1), (2, 'two', 2), (3, 'three', 3);";

/// A table of the numbers below `count`, which is at most a million.
fn numbers(count: u32) -> String {
    format!(
        "(WITH RECURSIVE r (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM r WHERE i < 999) \
         SELECT a.i * 1000 + b.i AS i FROM r a, r b WHERE a.i * 1000 < {count} AND a.i * 1000 + b.i < {count}) numbers"
    )
}

/// Runs the steps on each kind of server, past an installation that catches up after each and one that meets them all
/// at once. Both must then equal the source.
#[track_caller]
fn script(kinds: &[Kind], setup: &str, steps: &[&str], outcome: Outcome) {
    for &kind in kinds {
        let shop = Shop::new(kind, setup);
        let (stepwise, late) = (shop.followed(), shop.followed());
        for step in steps {
            shop.sql(step);
            outcome.check(&stepwise.catch_up());
        }
        outcome.check(&late.catch_up());
        [stepwise, late].iter().for_each(|product| shop.assert_equal(product));
    }
}

/// One test for each `name: setup => [steps], outcome`, on these kinds of server.
macro_rules! scripts {
    ($kinds:expr; $($name:ident: $setup:expr => $steps:expr, $outcome:ident;)*) => {
        $(#[test] fn $name() { crate::script(&$kinds, &$setup, &$steps, crate::Outcome::$outcome) })*
    };
}
use scripts;
