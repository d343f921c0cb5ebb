//! A workload in which a lost, repeated or torn transaction can be counted.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rowtide_testkit::Product;
use serde_json::json;

use crate::Shop;

/// Each transfer moves money between two accounts, counts itself in both, and adds a row to `transfers`.
pub struct Bank;

impl Bank {
    pub const SCHEMA: &str = "
        CREATE TABLE accounts (id int PRIMARY KEY, balance bigint, moves int, photo text);
        ALTER TABLE accounts ALTER photo SET STORAGE EXTERNAL;
        CREATE TABLE transfers (id serial PRIMARY KEY, payer int, payee int, amount int);
        INSERT INTO accounts SELECT n, 1000, 0, repeat(md5(n::text), 100) FROM generate_series(1, 50) n;";

    /// The SQL of one transfer.
    pub fn transfer(random: &mut fastrand::Rng) -> String {
        let (payer, payee, amount) = (random.u32(1..=25), random.u32(26..=50), random.i32(-99..100));
        format!(
            "BEGIN;
             UPDATE accounts SET balance = balance - ({amount}), moves = moves + 1 WHERE id = {payer};
             INSERT INTO transfers (payer, payee, amount) VALUES ({payer}, {payee}, {amount});
             UPDATE accounts SET balance = balance + ({amount}), moves = moves + 1 WHERE id = {payee};
             COMMIT;"
        )
    }

    /// Makes transfers for as long as `work` takes.
    pub fn trade_during(shop: &Shop, seed: u64, work: impl FnOnce()) {
        struct Closing<'a>(&'a AtomicBool);
        impl Drop for Closing<'_> {
            fn drop(&mut self) {
                self.0.store(false, Ordering::Relaxed);
            }
        }
        let (is_open, mut session, mut random) =
            (AtomicBool::new(true), shop.session(), fastrand::Rng::with_seed(seed));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while is_open.load(Ordering::Relaxed) {
                    session.sql(&Self::transfer(&mut random));
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
            let _closing = Closing(&is_open);
            work();
        });
    }

    /// Gives true wherever only whole transfers show. `prefix` goes before each table's name.
    pub fn audit(prefix: &str) -> String {
        format!(
            "SELECT total = 50000 AND moves = 2 * count AS whole \
             FROM (SELECT sum(balance) AS total, sum(moves) AS moves FROM {prefix}accounts) a, \
             (SELECT count(*) AS count FROM {prefix}transfers) t"
        )
    }

    /// Panics unless the changelog has each transfer once. Capture must have begun before the first.
    #[track_caller]
    pub fn assert_stored_once(shop: &Shop, product: &Product) {
        let transfers: u64 = shop.sql("SELECT count(*) FROM transfers")[0].parse().expect("a number");
        for (table, wanted) in [("transfers", transfers), ("accounts", 50 + 2 * transfers)] {
            let stored = product.query(&format!("SELECT count(*) AS n FROM changes('shop.public.{table}')"));
            assert_eq!(stored, [json!({"n": wanted})], "the changes of {table}");
        }
    }
}
