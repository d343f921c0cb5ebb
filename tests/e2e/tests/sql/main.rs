//! `query` gives the answer that Postgres gives, or refuses and says why.

mod numbers;
mod texts;
mod times;

use rowtide_e2e::Shop;

/// Every query reads the table `t`, and `@` stands for its name. Each of `same` must give what Postgres does. Each of
/// `refused` must fail with the words beside it.
fn check(setup: &str, same: &[&str], refused: &[(&str, &[&str])]) {
    let shop = Shop::new(setup);
    let pipeline = shop.followed();
    let ask = |sql: &str| pipeline.try_call(&["query", "--format", "csv", &sql.replace('@', "shop.public.t")]);
    let mut faults = Vec::new();
    for sql in same {
        let expected = shop.sql(&format!("COPY ({}) TO STDOUT (FORMAT csv)", sql.replace('@', "t")));
        let outcome = ask(sql);
        let found: Vec<_> = outcome.stdout.lines().skip(1).collect();
        let is_same = found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| plain(a) == plain(b));
        if outcome.code != Some(0) || !is_same {
            faults.push(format!("{sql}\n  expected {expected:?}\n  found {found:?} {}", outcome.stderr));
        }
    }
    for (words, queries) in refused {
        for (sql, outcome) in queries.iter().map(|sql| (sql, ask(sql))) {
            if outcome.code == Some(0) || !outcome.stderr.contains(words) {
                faults.push(format!("{sql}\n  expected {words:?}\n  found {:?} {}", outcome.stdout, outcome.stderr));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// A row with each fraction rounded to 15 significant digits, since the two keep different numbers of places.
fn plain(row: &str) -> Vec<String> {
    let field = |field: &str| match field.parse::<f64>() {
        Ok(number) if field.contains('.') || field.len() < 15 => format!("{number:.14e}"),
        _ => field.into(),
    };
    row.split(',').map(field).collect()
}
