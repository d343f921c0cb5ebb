//! How each type is spelled in an envelope.

use ValueType::{Bool, Bytes, Date, Float32, Float64, Int16, Int64, Number, Text, Time, Timestamp, TimestampTz};
use rowtide_core::text::widen;

use super::*;

const DECIMAL: ValueType = ValueType::Decimal { precision: 12, scale: 2 };

/// The base type, how it is held, the server's text, and the JSON.
type Case = (&'static str, ValueType, &'static str, &'static str);

/// A widened column must give the same.
fn check(engine: &str, cases: &[Case]) {
    for (base_type, value_type, text, expected) in cases {
        let values = array(*value_type, &[Some(text), None]);
        for values in [widen(&values), values] {
            let lines = lines(&inserts(engine, base_type, *value_type, values), Format::Debezium, Formulas::Keep);
            let found: Vec<_> = lines.iter().map(|line| between(line, r#""after":{"v":"#, r#"},"source""#)).collect();
            assert_eq!(found, [*expected, "null"], "{base_type} {text}");
        }
    }
}

#[test]
fn numbers() {
    let nines = "999999999999999999999999999999999999999";
    check(
        "postgres",
        &[
            ("smallint", Int16, "-32768", "-32768"),
            ("oid", Int64, "4294967295", "4294967295"),
            ("boolean", Bool, "t", "true"),
            ("real", Float32, "1.1", "1.1"),
            ("real", Float32, "NaN", r#""NaN""#),
            ("double precision", Float64, "-Infinity", r#""-Infinity""#),
            ("numeric(12,2)", DECIMAL, "1234.56", r#""AeJA""#),
            ("numeric(12,2)", DECIMAL, "0.00", r#""AA==""#),
            ("numeric(12,2)", DECIMAL, "-0.01", r#""/w==""#),
            ("numeric(12,2)", DECIMAL, "1.28", r#""AIA=""#),
            ("numeric(12,2)", DECIMAL, "-1.28", r#""gA==""#),
            ("numeric(12,2)", DECIMAL, "NaN", r#""NaN""#),
            ("numeric", Number, "1234.5600", r#"{"scale":2,"value":"AeJA"}"#),
            ("numeric", Number, "-0.010", r#"{"scale":2,"value":"/w=="}"#),
            ("numeric", Number, nines, r#"{"scale":0,"value":"AvBQ/pOJQ6zEX2VWf/////8="}"#),
            ("numeric", Number, "Infinity", r#""Infinity""#),
            ("numeric(65,30)", Number, "1.500000000000000000000000000000", r#""Eu7C6zhpr2TfYAAAAA==""#),
            ("numeric(65,30)", Number, "NaN", r#""NaN""#),
            ("numeric(5,-2)", Number, "12300", r#"{"scale":0,"value":"MAw="}"#),
            ("money", Text, "$12.34", r#""BNI=""#),
            ("money", Text, "-$92,233,720,368,547,758.08", r#""gAAAAAAAAAA=""#),
        ],
    );
}

#[test]
fn times() {
    let (plain, zoned) = ("timestamp without time zone", "timestamp with time zone");
    check(
        "postgres",
        &[
            ("date", Date, "2026-03-04", "20516"),
            ("date", Date, "0044-03-15 BC", "-735160"),
            ("date", Date, "infinity", r#""infinity""#),
            ("time without time zone", Time, "12:34:56.789012", "45296789012"),
            ("time without time zone", Time, "24:00:00", "86400000000"),
            ("time(3) without time zone", Time, "12:34:56.789", "45296789"),
            ("time with time zone", Text, "12:34:56.789+05:30", r#""12:34:56.789+05:30""#),
            ("time(0) with time zone", Text, "01:00:00-08", r#""01:00:00-08:00""#),
            ("time with time zone", Text, "01:00:00+00", r#""01:00:00Z""#),
            (plain, Timestamp, "2026-03-04 12:34:56.789012", "1772627696789012"),
            (plain, Timestamp, "0044-03-15 12:00:00 BC", "-63517780800000000"),
            (plain, Timestamp, "294276-12-31 23:59:59", r#""294276-12-31 23:59:59""#),
            ("timestamp(3) without time zone", Timestamp, "2026-03-04 12:34:56.789", "1772627696789"),
            ("timestamp(3) without time zone", Timestamp, "-infinity", r#""-infinity""#),
            (zoned, TimestampTz, "1500-03-01 00:00:00+00", r#""1500-03-01T00:00:00.000000Z""#),
            (zoned, TimestampTz, "0044-03-15 12:00:00+00 BC", r#""-0043-03-15T12:00:00.000000Z""#),
            (zoned, TimestampTz, "infinity", r#""infinity""#),
            ("timestamp(2) with time zone", TimestampTz, "1969-12-31 23:59:59.5+00", r#""1969-12-31T23:59:59.50Z""#),
            ("timestamp(0) with time zone", TimestampTz, "10000-01-01 00:00:00+00", r#""+10000-01-01T00:00:00Z""#),
            ("interval", Text, "1 year 2 mons 3 days 04:05:06.789", r#""P1Y2M3DT4H5M6.789S""#),
            ("interval year to month", Text, "-1 years -1 mons", r#""P-1Y-1M0DT0H0M0S""#),
            ("interval(3)", Text, "-1 days +100:00:00", r#""P0Y0M-1DT100H0M0S""#),
            ("interval day to second(3)", Text, "-00:10:00.5", r#""P0Y0M0DT0H-10M-0.5S""#),
            ("interval", Text, "infinity", r#""infinity""#),
        ],
    );
}

#[test]
fn text_bits_and_structures() {
    check(
        "postgres",
        &[
            ("character(5)", Text, "é😀 ", r#""é😀 ""#),
            ("jsonb", Text, "{\"a\": \"\\n\"}", r#""{\"a\": \"\\n\"}""#),
            ("enum", Text, "a,b", r#""a,b""#),
            ("public.pair", Text, "(1,x)", r#""(1,x)""#),
            ("bytea", Bytes, "\\xdeadbeef", r#""3q2+7w==""#),
            ("bytea", Bytes, "\\x", r#""""#),
            ("bit(1)", Text, "1", "true"),
            ("bit(10)", Text, "1000000001", r#""AQI=""#),
            ("bit(10)", Text, "0000000000", r#""""#),
            ("bit varying(16)", Text, "00101", r#""00101""#),
            ("point", Text, "(1.5,2.5)", r#"{"x":1.5,"y":2.5,"wkb":"AQEAAAAAAAAAAAD4PwAAAAAAAARA","srid":null}"#),
            ("hstore", Text, r#""a"=>"1", "b"=>NULL"#, r#""{\"a\":\"1\",\"b\":null}""#),
            ("hstore", Text, r#""\""=>"NULL""#, r#""{\"\\\"\":\"NULL\"}""#),
            ("hstore", Text, "", r#""{}""#),
            // A hashed column.
            ("integer", Text, "1234", r#""1234""#),
        ],
    );
}

#[test]
fn arrays() {
    check(
        "postgres",
        &[
            ("integer[]", Text, "{1,2,NULL}", "[1,2,null]"),
            ("integer[]", Text, "{}", "[]"),
            ("integer[]", Text, "{{1,2},{3,4}}", "[[1,2],[3,4]]"),
            ("integer[]", Text, "[5:6]={1,2}", r#""[5:6]={1,2}""#),
            ("integer[]", Text, "{1,", r#""{1,""#),
            ("integer[][]", Text, r#"{"{1,2}",NULL}"#, "[[1,2],null]"),
            ("text[]", Text, r#"{é,"b,c}","NULL","","\"\\"}"#, r#"["é","b,c}","NULL","","\"\\"]"#),
            ("enum[]", Text, "{ok,sad}", r#"["ok","sad"]"#),
            ("boolean[]", Text, "{t,f}", "[true,false]"),
            ("double precision[]", Text, "{1e+100,NaN}", r#"[1e100,"NaN"]"#),
            ("numeric(6,2)[]", Text, "{1.50,2.25,NaN}", r#"["AJY=","AOE=","NaN"]"#),
            ("bytea[]", Text, r#"{"\\xdeadbeef"}"#, r#"["3q2+7w=="]"#),
            ("timestamp(3) with time zone[]", Text, r#"{"2026-03-04 12:00:00+00"}"#, r#"["2026-03-04T12:00:00.000Z"]"#),
            ("interval[]", Text, r#"{"1 day"}"#, r#"["P0Y0M1DT0H0M0S"]"#),
            ("box[]", Text, "{(1,1),(0,0);(2,2),(1,1)}", r#"["(1,1),(0,0)","(2,2),(1,1)"]"#),
        ],
    );
}

#[test]
fn sqlite_goes_by_the_value_type_alone() {
    check(
        "sqlite",
        &[
            ("INTEGER", Int64, "12", "12"),
            ("INTEGER", Int64, "twelve", r#""twelve""#),
            ("BLOB", Bytes, "\\x00", r#""AA==""#),
            ("money", Text, "$12.34", r#""$12.34""#),
        ],
    );
}

#[test]
fn mysql_types() {
    const UNSIGNED: ValueType = ValueType::Decimal { precision: 20, scale: 0 };
    let (point, line) = (
        "\\xe6100000010100000000000000000034400000000000002440",
        "\\x0000000001020000000200000000000000000000000000000000000000000000000000f03f000000000000f03f",
    );
    check(
        "mysql",
        &[
            ("tinyint(1)", Int16, "5", "5"),
            ("bigint unsigned", UNSIGNED, "18446744073709551615", "18446744073709551615"),
            ("decimal(12,2)", DECIMAL, "1234.56", r#""AeJA""#),
            ("decimal(20,0)", UNSIGNED, "1", r#""AQ==""#),
            ("decimal(65,30)", Number, "1.500000000000000000000000000000", r#""Eu7C6zhpr2TfYAAAAA==""#),
            ("bit(1)", Int64, "1", "true"),
            ("bit(10)", Int64, "513", r#""AQI=""#),
            ("bit(10)", Int64, "0", r#""AAA=""#),
            ("bit(64)", UNSIGNED, "18446744073709551615", r#""//////////8=""#),
            ("varbinary(8)", Bytes, "\\x0100", r#""AQA=""#),
            ("enum('ok','a,b')", Text, "a,b", r#""a,b""#),
            ("date", Date, "1500-03-01", "-171605"),
            ("date", Date, "0000-00-00", r#""0000-00-00""#),
            ("time", Text, "-838:59:59", "-3020399000000"),
            ("time(6)", Text, "-00:00:00.500000", "-500000"),
            ("datetime", Timestamp, "2026-03-04 12:34:56", "1772627696000"),
            ("datetime(6)", Timestamp, "2026-03-04 12:34:56.789012", "1772627696789012"),
            ("timestamp", TimestampTz, "2026-03-04 12:34:56+00", r#""2026-03-04T12:34:56Z""#),
            ("timestamp(6)", TimestampTz, "2026-03-04 12:34:56.789012+00", r#""2026-03-04T12:34:56.789012Z""#),
            ("point", Bytes, point, r#"{"x":20.0,"y":10.0,"wkb":"AQEAAAAAAAAAAAA0QAAAAAAAACRA","srid":4326}"#),
            (
                "geometry",
                Bytes,
                line,
                r#"{"wkb":"AQIAAAACAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAPA/AAAAAAAA8D8=","srid":null}"#,
            ),
            ("vector(3)", Bytes, "\\x0000803f0000204000004040", "[1.0,2.5,3.0]"),
        ],
    );
}

#[test]
fn a_mysql_source_names_its_binlog_and_any_gtid() {
    let (place, gtid) = ("binlog.000004:222501", "1f672ebb-05b9-11f2-94fe-02fc00000001:302266");
    for (id, position, expected) in [(gtid, place, Some(gtid)), (place, "0-1-7", Some("0-1-7")), (place, place, None)] {
        let rows = inserts("mysql", "int", Int64, array(Int64, &[Some("1")]));
        let rows = Rows { transactions: vec![id].into(), positions: vec![position].into(), ..rows };
        let event: serde_json::Value = lines(&rows, Format::Debezium, Formulas::Keep)[0].parse().unwrap();
        let found = ["db", "table", "gtid", "file", "pos"].map(|field| &event["source"][field]);
        assert_eq!(serde_json::json!(found), serde_json::json!(["public", "t", expected, "binlog.000004", 222501]));
    }
}
