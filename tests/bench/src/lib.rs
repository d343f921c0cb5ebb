//! Benchmarks of the release binary. Each program in `bin/` starts its own servers and prints its figures.

use rowtide_testkit::{Postgres, Product};

/// The command line's first argument, or a default.
pub fn number_argument(default: f64, meaning: &str) -> f64 {
    match std::env::args().nth(1).map_or(Ok(default), |text| text.parse()) {
        Ok(number) if number > 0.0 => number,
        _ => {
            eprintln!("the first argument is {meaning}, such as {default}");
            std::process::exit(2)
        }
    }
}

/// An installation that has caught up with a new database, `bench`, as the source of the same name.
pub fn follow_postgres(server: &Postgres, schema: &str) -> Product {
    server.create_database("bench");
    server.sql("bench", schema);
    let product = Product::new(&format!("[sources.bench]\ntype = \"postgres\"\nurl = \"{}\"", server.url("bench")));
    product.catch_up();
    product
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
