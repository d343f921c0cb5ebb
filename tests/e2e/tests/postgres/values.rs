//! Every type and its awkward values, by backfill and by log, whatever the server's settings.

use rowtide_e2e::Shop;
use serde_json::json;

const DEFINITIONS: &str = r#"CREATE TYPE mood AS ENUM ('it''s', '', 'a,b "c"'); CREATE TYPE pair AS (n int, m mood);
    CREATE DOMAIN code AS varchar(3); CREATE DOMAIN cents AS numeric(8, 2); CREATE TYPE span AS RANGE (subtype = float8);
    CREATE EXTENSION hstore;"#;

/// Each type gets a column, and an array column too.
const TYPES: &[(&str, &[&str])] = &[
    ("bool", &["t", "f"]),
    ("int2", &["-32768", "32767"]),
    ("int4", &["-2147483648", "2147483647"]),
    ("int8", &["-9223372036854775808", "9223372036854775807", "9007199254740993"]),
    ("oid", &["4294967295"]),
    ("float4", &["3.4028235e38", "1e-45", "NaN", "-Infinity", "-0", "0.1"]),
    ("float8", &["5e-324", "0.30000000000000004", "Infinity", "-0", "1.7976931348623157e308"]),
    ("numeric", &["1.500", "-0.000000000000000000001", "12345678901234567890123456789012345678901"]),
    ("numeric", &["NaN", "1e300", "1e-300"]),
    ("numeric(38,10)", &["-9999999999999999999999999999.9999999999", "0.0000000001"]),
    ("numeric(5,2)", &["1.5", "NaN"]),
    ("numeric(60,5)", &["1e54", "0.00001"]),
    ("money", &["-92233720368547758.08", "0.1"]),
    ("text", &["", "\\N", "NULL", "\\.", "tab\t line\n return\r slash\\ ' \" \u{1} 😀"]),
    ("varchar(6)", &[" pad  "]),
    ("char(5)", &["a", " a"]),
    ("\"char\"", &["x", "\\"]),
    ("name", &["Name"]),
    ("bytea", &["\\x", "\\x00ff5c4e"]),
    ("date", &["0001-01-01", "9999-12-31", "infinity", "-infinity"]),
    ("time", &["00:00", "23:59:59.999999", "24:00"]),
    ("timetz", &["12:00:00.000001+05:45:30"]),
    ("timestamp", &["1969-12-31 23:59:59.999999", "infinity", "-infinity"]),
    ("timestamptz(3)", &["1890-06-01 12:00:00.5+00:19:32", "2026-03-29 01:30+01", "infinity"]),
    ("interval", &["-178000000 years", "1 mon -1 days +25:00:00.000001", "-1 days -02:00"]),
    ("json", &["null", r#"{"a": 1,  "a": "\u0000", "n": 1e999}"#]),
    ("jsonb", &["null", "1.00", r#"{"": [null, {}]}"#]),
    ("jsonpath", &["$.a[*] ? (@ > 1)"]),
    ("xml", &["text <b>and</b> more"]),
    ("uuid", &["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"]),
    ("inet", &["192.168.1.7/24", "::ffff:1.2.3.4"]),
    ("cidr", &["10/8"]),
    ("macaddr", &["08:00:2b:01:02:03"]),
    ("macaddr8", &["08:00:2b:01:02:03:04:05"]),
    ("bit(9)", &["000000001"]),
    ("varbit", &["", "0010"]),
    ("tsvector", &["", "'cat':1A,16383B"]),
    ("tsquery", &["fat & !(rat <2> cat:*)"]),
    ("point", &["(NaN,Infinity)", "(5e-324,0.30000000000000004)"]),
    ("line", &["{1,-1,0}"]),
    ("lseg", &["[(0,0),(1,1)]"]),
    ("box", &["(1,1),(0,0)"]),
    ("path", &["[(0,0),(1,1)]", "((0,0),(1,1))"]),
    ("polygon", &["((0,0),(1,1),(1,0))"]),
    ("circle", &["<(1,2),3>"]),
    ("int4range", &["empty", "(1,5]"]),
    ("int8range", &["(,)"]),
    ("numrange", &["[1.10,2.200)"]),
    ("daterange", &["[2026-01-02,infinity]"]),
    ("tsrange", &["[2026-01-02 03:04,)"]),
    ("tstzrange", &["[2026-01-02 03:04+05,infinity]"]),
    ("pg_lsn", &["FFFFFFFF/FFFFFFFF"]),
    ("pg_snapshot", &["10:20:10,14"]),
    ("tid", &["(4294967295,65535)"]),
    ("xid", &["4294967295"]),
    ("xid8", &["9223372036854775807"]),
    ("regtype", &["int4"]),
    ("regconfig", &["english"]),
    ("int[]", &["{}", "{{1,NULL},{2,3}}", "[-2:0]={7,8,9}"]),
    ("text[]", &[r#"{"NULL",NULL,"","a,b","{x}","\"","\\"}"#]),
    ("mood", &["", "a,b \"c\"", "it's"]),
    ("pair", &["(,)", r#"(1,"a,b ""c""")"#]),
    ("code", &["abc"]),
    ("cents", &["-0.01"]),
    ("span", &["[0.1,Infinity)"]),
    ("hstore", &["a=>NULL, \"b c\"=>1"]),
];
const NEWER_TYPES: &[(&str, &[&str])] =
    &[("int4multirange", &["{}", "{[1,3),[5,7)}"]), ("numeric", &["Infinity", "-Infinity"])];

/// They apply to every session but the test's own, which must print values in one way to compare them.
const ODD_SETTINGS: &str =
    "ALTER ROLE reader SET DateStyle = 'SQL, DMY'; ALTER ROLE reader SET IntervalStyle = sql_standard;
    ALTER ROLE reader SET TimeZone = 'Asia/Kathmandu'; ALTER ROLE reader SET extra_float_digits = -3;
    ALTER ROLE reader SET bytea_output = escape; ALTER ROLE reader SET client_encoding = LATIN1;
    ALTER ROLE reader SET standard_conforming_strings = off; ALTER ROLE reader SET search_path = nowhere";

#[test]
fn every_type_arrives_exactly_by_backfill_and_by_log() {
    let shop = Shop::new(DEFINITIONS);
    let newer = if shop.major_version() >= 14 { NEWER_TYPES } else { &[] };
    let (mut columns, mut expressions) = (Vec::new(), Vec::new());
    for (number, (sql_type, values)) in TYPES.iter().chain(newer).enumerate() {
        let literals: Vec<_> = values.iter().map(|value| format!("$v${value}$v$")).collect();
        let value = format!("(ARRAY[{}])[n % 7]::{sql_type}", literals.join(", "));
        if !sql_type.ends_with("[]") {
            columns.push(format!("a{number} {sql_type}[]"));
            expressions.push(format!("ARRAY[{value}, NULL]"));
        }
        columns.push(format!("c{number} {sql_type}"));
        expressions.push(value);
    }
    let insert = |ids| format!("INSERT INTO t SELECT n, {} FROM generate_series({ids}) n", expressions.join(", "));
    shop.sql(&format!("CREATE TABLE t (id int PRIMARY KEY, {}); {}", columns.join(", "), insert("0, 6")));
    let pipeline = shop.pipeline(&crate::files::sinks());
    pipeline.reconfigure(&shop.add_reader("SUPERUSER"), &crate::files::sinks());
    shop.sql(ODD_SETTINGS);
    pipeline.assert_converges();
    shop.sql(&format!("{}; UPDATE t SET id = id + 100 WHERE id < 7", insert("7, 13")));
    pipeline.assert_converges();
}

#[test]
fn dates_at_the_ends_of_time_are_kept() {
    let shop = Shop::new("CREATE TABLE t (id int PRIMARY KEY, day date, moment timestamp, instant timestamptz)");
    let pipeline = shop.followed();
    shop.sql(
        "INSERT INTO t VALUES (1, '0044-03-15 BC', '2026-01-02 03:04:05', '0001-12-31 23:59:59+00 BC'),
         (2, '5874897-12-31', '294276-12-31 23:59:59.999999', '10000-01-01 00:00+00')",
    );
    pipeline.catch_up();
    for follower in [pipeline, shop.followed()] {
        shop.server.assert_copied("shop", &shop.server, &follower.replica);
        let wanted = [
            json!({"day": "-0043-03-15", "instant": "0000-12-31T23:59:59Z"}),
            json!({"day": "+5874897-12-31", "instant": "+10000-01-01T00:00:00Z"}),
        ];
        assert_eq!(follower.query("SELECT day, instant FROM shop.public.t ORDER BY id"), wanted);
    }
}

#[test]
fn other_encodings_are_converted_and_never_guessed() {
    let shop = Shop::new("");
    let [latin, unknown] = ["LATIN1", "SQL_ASCII"].map(|encoding| {
        let (database, pipeline) = (encoding.to_lowercase(), shop.pipeline(""));
        shop.sql(&format!("CREATE DATABASE {database} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"));
        shop.server.sql(&database, "CREATE TABLE t (word text PRIMARY KEY); INSERT INTO t VALUES ('naïve')");
        pipeline.reconfigure(&shop.server.url(&database), "");
        pipeline.catch_up();
        shop.server.sql(&database, r"INSERT INTO t VALUES (E'caf\351')");
        pipeline
    });
    latin.catch_up();
    assert_eq!(latin.lines("SELECT word FROM shop.public.t ORDER BY word"), ["café", "naïve"]);
    unknown.call(&["run", "--until-caught-up"], 1).says(&["encoding", "cure:"]);
    assert_eq!(unknown.replica_sql("SELECT word FROM t"), ["naïve"]);
}
