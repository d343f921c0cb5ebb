//! Transactions from a Postgres slot.

use rowtide_core::{Identity, SourceConnector};
use rowtide_postgres::PostgresSource;
use rowtide_testkit::Postgres;

use crate::{Decode, Input};

const TABLES: &str = "
    CREATE TABLE kinds (id int PRIMARY KEY, a bool, b smallint, c bigint, d real, e numeric(12,2), f numeric, g bytea, h date, i time, j timestamp, k timestamptz, l int[]);
    CREATE TABLE docs (id text PRIMARY KEY, n int, body text); ALTER TABLE docs ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE twins (a int, b text); ALTER TABLE twins REPLICA IDENTITY FULL;
    CREATE TABLE seats (id int PRIMARY KEY DEFERRABLE, who text); ALTER TABLE seats REPLICA IDENTITY FULL;
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (5); CREATE TABLE high PARTITION OF parts DEFAULT;
    INSERT INTO docs VALUES ('a', 1, repeat('x', 3000));
    CREATE PUBLICATION everything FOR ALL TABLES;";

/// Each is read through a slot of its own, so that it describes its relations.
const TRANSACTIONS: [&str; 6] = [
    r"INSERT INTO kinds VALUES (1, true, -1, 9007199254740993, 'NaN', -12.5, 1e40, '\x00ff', '0044-03-15 BC', '23:59:59.5', 'infinity', '2020-01-01 00:00:00.25+00', '{1}');
      UPDATE kinds SET id = 2, e = 'NaN', h = '2020-02-29', j = '294276-01-01'; DELETE FROM kinds",
    "UPDATE docs SET n = 2; UPDATE docs SET id = 'é'",
    "INSERT INTO twins VALUES (1, NULL), (1, NULL); UPDATE twins SET b = 'x'; DELETE FROM twins",
    "INSERT INTO seats VALUES (1, 'a'), (2, 'b'); UPDATE seats SET id = 3 - id",
    "INSERT INTO parts VALUES (1), (7); UPDATE parts SET id = 9 - id; TRUNCATE low",
    "INSERT INTO twins VALUES (2, 'y'); TRUNCATE twins, parts",
];

pub fn target() -> (Vec<Input>, Decode) {
    let server = Postgres::launch();
    server.sql("postgres", TABLES);
    let seeds = TRANSACTIONS.iter().enumerate().map(|(number, transaction)| {
        let lines = server.sql(
            "postgres",
            &format!(
                "SELECT 1 FROM pg_create_logical_replication_slot('s{number}', 'pgoutput'); BEGIN; {transaction}; COMMIT;
                 SELECT encode(data, 'hex') FROM pg_logical_slot_get_binary_changes('s{number}', NULL, NULL,
                    'proto_version', '1', 'publication_names', 'everything')"
            ),
        );
        // Over a replication connection each has two log positions and a time before it.
        lines[1..].iter().map(|line| [&b"w"[..], &[0; 24], &hex::decode(line).expect("hex")].concat()).collect()
    });
    let seeds = seeds.collect();

    let config = serde_json::from_value(serde_json::json!({"url": server.url("postgres")})).expect("a config");
    let identity = Identity { installation: "0".repeat(12), name: "fuzz".into(), base_dir: ".".into() };
    let source = PostgresSource::new(config, identity).expect("the url is right");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
    let found = runtime.block_on(source.discover()).expect("the server answers");
    let tables = Vec::from_iter(found.into_iter().map(|found| found.table));
    (seeds, Box::new(move |input| rowtide_postgres::fuzz::decode(&tables, input)))
}
