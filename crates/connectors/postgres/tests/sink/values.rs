use rowtide_core::ErrorKind::Attention;
use rowtide_core::text::Cells;
use rowtide_core::{Offset, Operation, StreamSchema, TableName, TypeDefinition};
use rowtide_postgres::Existing;

use crate::fixture::{Fixture, assert_error, batch, rows, stream};

/// A type, and values as the server prints them.
const CASES: &[(&str, &[&str])] = &[
    ("boolean", &["t", "f"]),
    ("smallint", &["-32768", "32767"]),
    ("bigint", &["-9223372036854775808", "9007199254740993"]),
    ("oid", &["4294967295"]),
    ("real", &["3.4028235e+38", "1e-45", "NaN", "-Infinity", "-0"]),
    ("double precision", &["5e-324", "0.30000000000000004", "Infinity", "-0"]),
    ("numeric", &["1.500", "NaN", "123456789012345678901234567890123456789012345.000000000000000000001"]),
    ("numeric(38,10)", &["-9999999999999999999999999999.9999999999", "0.0000000001", "NaN"]),
    ("money", &["-$92,233,720,368,547,758.08"]),
    ("text", &["", "\\N", "NULL", "\\.", "tab\t line\n return\r slash\\ ' \" \u{1}\u{8}\u{b}\u{c} 😀"]),
    ("character varying(6)", &[" pad  "]),
    ("character(5)", &["a    ", " a   "]),
    ("\"char\"", &["", "\\"]),
    ("name", &["Name"]),
    ("bytea", &["\\x", "\\x00ff5c4e"]),
    ("date", &["4713-01-01 BC", "5874897-12-31", "infinity", "-infinity"]),
    ("time without time zone", &["00:00:00", "23:59:59.999999", "24:00:00"]),
    ("time with time zone", &["12:00:00.000001+05:45:30"]),
    ("timestamp without time zone", &["1969-12-31 23:59:59.999999", "infinity", "294276-12-31 23:59:59.999999"]),
    ("timestamp with time zone", &["0001-12-31 23:59:59+00 BC", "-infinity"]),
    ("interval", &["-178000000 years", "1 mon -1 days +25:00:00.000001", "-1 days -02:00:00"]),
    ("json", &["null", r#"{"a": 1,  "a": "\u0000", "n": 1e999}"#]),
    ("jsonb", &["1.00", r#"{"": [null, {}]}"#]),
    ("xml", &["text <b>and</b> more"]),
    ("inet", &["192.168.1.7/24", "::ffff:1.2.3.4"]),
    ("bit(9)", &["000000001"]),
    ("bit varying", &["", "10"]),
    ("tsvector", &["", "'cat':1A,16383B"]),
    ("point", &["(NaN,Infinity)", "(5e-324,0.30000000000000004)"]),
    ("tstzrange", &["empty", "[-infinity,infinity]"]),
    ("integer[]", &["{}", "{{1,NULL},{2,3}}", "[-2:0]={7,8,9}"]),
    ("text[]", &[r#"{"NULL",NULL,"","a,b","{x}","\"","\\"}"#]),
    ("box[]", &["{(1,1),(0,0);(3,3),(2,2)}"]),
    ("public.mood", &["", "a,b \"c\"", "it's"]),
    ("public.mood[]", &[r#"{"","a,b \"c\"",NULL}"#]),
    ("kinds.pair", &["(,)", r#"(1,"a,b ""c""")"#]),
    ("kinds.pair[]", &[r#"{"(1,\"\")",NULL}"#]),
    ("kinds.code", &["abc"]),
    ("kinds.span", &["[a,b)"]),
    ("public.hstore", &[r#""a"=>NULL"#]),
];

const TYPES: &str = r#"CREATE TYPE mood AS ENUM ('it''s', '', 'a,b "c"'); CREATE SCHEMA kinds;
    CREATE TYPE kinds.pair AS (n integer, m mood); CREATE DOMAIN kinds.code AS varchar(3);
    CREATE TYPE kinds.span AS RANGE (subtype = text); CREATE EXTENSION hstore;"#;

fn mood(labels: &[&str]) -> TypeDefinition {
    TypeDefinition::Enum {
        name: TableName::new("public", "mood"),
        labels: labels.iter().map(|&label| label.into()).collect(),
    }
}

fn pair(fields: &[(&str, &str)]) -> TypeDefinition {
    let fields = fields.iter().map(|&(name, sql_type)| (name.into(), sql_type.into())).collect();
    TypeDefinition::Composite { name: TableName::new("kinds", "pair"), fields }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_type_arrives_exactly_by_copy_and_by_upsert_whatever_the_servers_defaults() {
    let fixture = Fixture::new();
    let names: Vec<_> = (0..CASES.len()).map(|number| format!("c{number}")).collect();
    let mut columns = vec![(0, "id", "integer")];
    columns.extend(CASES.iter().zip(&names).zip(1..).map(|((case, name), id)| (id, name.as_str(), case.0)));
    let mut schema = stream("everything", &columns);
    schema.types = vec![
        mood(&["it's", "", "a,b \"c\""]),
        pair(&[("n", "integer"), ("m", "public.mood")]),
        TypeDefinition::Domain { name: TableName::new("kinds", "code"), base: "character varying(3)".into() },
        TypeDefinition::Range { name: TableName::new("kinds", "span"), subtype: "text".into() },
        TypeDefinition::Extension { name: TableName::new("public", "hstore") },
    ];
    let row = |id: usize| -> Vec<Option<String>> {
        let values = CASES.iter().map(|(_, values)| values.get(id % 6).map(|&value| value.into()));
        [Some(id.to_string())].into_iter().chain(values).collect()
    };
    let literal = |value: Option<String>| value.map_or("NULL".into(), |text| format!("'{}'", text.replace('\'', "''")));
    let tuple = |id| format!("({})", row(id).into_iter().map(literal).collect::<Vec<_>>().join(", "));
    let definition: Vec<_> = columns.iter().map(|(_, name, sql_type)| format!("{name} {sql_type}")).collect();
    let (definition, tuples) = (definition.join(", "), (0..1020).map(tuple).collect::<Vec<_>>().join(", "));
    let script = format!("{TYPES} CREATE TABLE everything ({definition}); INSERT INTO everything VALUES {tuples}");
    fixture.server.sql("source", &script);

    let hostile = "DateStyle='German' IntervalStyle=sql_standard TimeZone='Asia/Tokyo' array_nulls=off xmloption=document \
        standard_conforming_strings=off quote_all_identifiers=on statement_timeout=1";
    let alter: String = hostile.split(' ').map(|setting| format!("ALTER DATABASE copy SET {setting};")).collect();
    fixture.server.sql("postgres", &alter);
    // The first two rows fit their Arrow types, and some later ones widen them.
    for (ids, operation) in [(0..2, Operation::Insert), (2..1010, Operation::Backfill), (1010..1020, Operation::Update)]
    {
        let changes: Vec<_> = ids.map(|id| (operation, row(id))).collect();
        fixture.deliver(Existing::Refuse, batch(&schema, &changes), false).await.unwrap();
    }
    fixture.server.sql("postgres", "ALTER DATABASE copy RESET ALL");
    fixture.server.assert_copied("source", &fixture.server, "copy");
    let all: Vec<_> = (0..1020).map(|id| (Operation::Insert, row(id))).collect();
    fixture.assert_reads_back(&batch(&schema, &all)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn another_engines_columns_take_their_value_types_and_widen_to_text() {
    let fixture = Fixture::new();
    let mut schema =
        stream("t", &[(1, "id", "bigint"), (2, "day", "date"), (3, "flag", "boolean"), (4, "raw", "bytea")]);
    schema.engine = "sqlite".into();
    schema.columns.iter_mut().for_each(|column| column.source_type = "ANYTHING".into());
    fixture.resume(&schema, &["insert 1|2020-01-02|true|\\x00"]).await.unwrap();
    assert_eq!(fixture.table("t")[0], "id bigint, day date, flag boolean, raw bytea");
    fixture.resume(&schema, &["insert x|someday|2|plain"]).await.unwrap();
    let header = "id text, day text, flag text, raw text";
    assert_eq!(fixture.table("t"), [header, "1|2020-01-02|true|\\x00", "x|someday|2|plain"]);
    fixture.assert_reads_back(&rows(&schema, &["insert 1|2020-01-02|true|\\x00", "insert x|someday|2|plain"])).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_widened_floats_digits_are_laid_out_as_in_its_stream() {
    let fixture = Fixture::new();
    let powers = (-9..19).map(|power| format!("-2.5e{power} 1e{power} ")).collect::<String>() + "0 -0 NaN -Infinity";
    let inserts: Vec<_> = powers.split(' ').zip(0..).map(|(value, id)| format!("insert {id}|{value}")).collect();
    for sql_type in ["real", "double precision"] {
        let mut schema =
            StreamSchema { engine: "sqlite".into(), ..stream("t", &[(1, "id", "integer"), (2, "x", sql_type)]) };
        let floats = rows(&schema, &inserts);
        fixture.deliver(Existing::Refuse, floats.clone(), true).await.unwrap();
        schema.columns[1].widened = true;
        fixture.resume(&schema, &[]).await.unwrap();
        let wanted = (0..floats.len()).filter_map(|row| Cells::new(&floats.values[1]).text(row));
        assert_eq!(fixture.sql("SELECT x FROM t ORDER BY id"), wanted.collect::<Vec<_>>());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_respelled_key_ends_with_its_new_spelling() {
    let fixture = Fixture::new();
    for (sql_type, old, new) in [("numeric", "1.0", "1.00"), ("public.citext", "abc", "ABC"), ("real", "0", "-0")] {
        let mut schema = stream(old, &[(1, "k", sql_type)]);
        schema.types = vec![TypeDefinition::Extension { name: TableName::new("public", "citext") }];
        let [add_old, add_new, drop_old] = [format!("insert {old}"), format!("insert {new}"), format!("delete {old}")];
        let orders: [&[&[&str]]; 4] = [
            &[&[&add_old], &[&drop_old, &add_new]],
            &[&[&add_old, &drop_old, &add_new]],
            &[&[&add_old], &[&add_new], &[&drop_old]],
            &[&[&add_old, &add_new], &[&drop_old]],
        ];
        for batches in orders {
            for changes in batches {
                fixture.resume(&schema, changes).await.unwrap();
            }
            assert_eq!(fixture.sql(&format!("TABLE \"{old}\"")), [new]);
            fixture.resume(&schema, &[&format!("delete {new}")]).await.unwrap();
            assert_eq!(fixture.sql(&format!("SELECT count(*) FROM \"{old}\"")), ["0"]);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn enum_labels_are_added_in_mid_transaction_and_before_the_stream_names_them() {
    let fixture = Fixture::new();
    let mut schema = stream("t", &[(1, "k", "kinds.feeling"), (2, "pairs", "kinds.pair[]")]);
    let feeling = TypeDefinition::Domain { name: TableName::new("kinds", "feeling"), base: "public.mood".into() };
    schema.types = vec![mood(&["b"]), feeling, pair(&[("n", "integer"), ("m", "public.mood[]")])];
    let mut sink = fixture.open().await;
    sink.declare(&schema, false).await.unwrap();
    sink.write(&[rows(&schema, &["insert b|{}"])]).await.unwrap();
    schema.types[0] = mood(&["a", "a2", "b", "c"]);
    sink.declare(&schema, false).await.unwrap();
    let nested = r#"d|{"(1,\"{\"\"e \\\\\"\"x\"\",NULL}\")"}"#;
    sink.write(&[rows(&schema, &["insert a|-", "delete b", &format!("insert {nested}")])]).await.unwrap();
    sink.commit("done").await.unwrap();
    assert_eq!(fixture.table("t")[1..], ["a|-", nested]);
    assert_eq!(fixture.sql("SELECT unnest(enum_range(NULL::mood))"), ["a", "a2", "b", "c", "d", "e \"x"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn composite_fields_are_followed_even_when_rows_run_ahead() {
    let fixture = Fixture::new();
    let version = |table, since, fields: &[_]| StreamSchema {
        since: Offset(since),
        types: vec![pair(fields)],
        ..stream(table, &[(1, "id", "integer"), (2, "p", "kinds.pair")])
    };
    let (old, typed) = ([("a", "integer"), ("b", "text"), ("c", "date")], "id integer, p kinds.pair");
    fixture.resume(&version("t", 1, &old), &["insert 1|(1,x,)"]).await.unwrap();
    let mut fields = vec![("renamed", "integer"), ("c", "date"), ("d", "boolean"), ("e", "text")];
    fixture.resume(&version("t", 2, &fields), &["insert 2|(2,,t,y)"]).await.unwrap();
    fixture.resume(&version("stale", 1, &old), &[]).await.unwrap();
    assert_eq!(fixture.table("t"), [typed, "1|(1,,,)", "2|(2,,t,y)"]);
    assert_eq!(fixture.sql("SELECT (p).renamed FROM t ORDER BY 1"), ["1", "2"]);

    fixture.resume(&version("t", 2, &fields), &["update 2|(2,,t,y,early)"]).await.unwrap();
    fields.push(("f", "text"));
    fixture.resume(&version("t", 3, &fields), &[]).await.unwrap();
    assert_eq!(fixture.table("t"), ["id integer, p text", "1|(1,,,)", "2|(2,,t,y,early)"]);
    fixture.resume(&version("t", 3, &fields), &["update 1|(1,,,,)"]).await.unwrap();
    fixture.resume(&version("t", 3, &fields), &[]).await.unwrap();
    assert_eq!(fixture.table("t"), [typed, "1|(1,,,,)", "2|(2,,t,y,early)"]);

    fixture.sql("COMMENT ON TYPE kinds.pair IS NULL");
    assert_error(fixture.resume(&version("t", 4, &old), &[]).await, Attention, &["kinds.pair", "ALTER TYPE"]);
}
