//! Whole lines of each change format.

use rowtide_core::{Before, meta};

use super::*;

/// A backfilled row, an insert, updates and deletes with and without the old row.
fn history(engine: &str) -> Rows {
    let numbers = |texts: [&str; 6]| array(ValueType::Int32, &texts.map(Some));
    let present = [false, false, false, true, false, true].into_iter().collect();
    let (first, second) = (Some("771"), Some("772"));
    Rows {
        operations: vec![3, 0, 1, 1, 2, 2].into(),
        before: Some(Before { present, values: vec![numbers(["0", "0", "0", "13", "0", "15"])] }),
        transactions: vec![None, first, first, second, second, second].into(),
        positions: [None].into_iter().chain([Some("1/16B3748"); 5]).collect(),
        ..inserts(engine, "integer", ValueType::Int32, numbers(["0", "1", "2", "3", "4", "5"]))
    }
}

#[test]
fn envelopes() {
    let found = lines(&history("postgres"), Format::Debezium, Formulas::Keep);
    let expected = [
        (r#"null,"after":{"v":0}"#, true, r#"null,"lsn":null"#, 'r'),
        (r#"null,"after":{"v":1}"#, false, r#"771,"lsn":4318771016"#, 'c'),
        (r#"null,"after":{"v":2}"#, false, r#"771,"lsn":4318771016"#, 'u'),
        (r#"{"v":13},"after":{"v":3}"#, false, r#"772,"lsn":4318771016"#, 'u'),
        (r#"{"v":4},"after":null"#, false, r#"772,"lsn":4318771016"#, 'd'),
        (r#"{"v":15},"after":null"#, false, r#"772,"lsn":4318771016"#, 'd'),
    ];
    for ((line, (images, snapshot, place, operation)), offset) in found.iter().zip(expected).zip(100..) {
        let now = serde_json::from_str::<serde_json::Value>(line).unwrap()["ts_us"].as_i64().unwrap();
        assert!(now <= rowtide_core::now_micros());
        let version = env!("CARGO_PKG_VERSION");
        let pieces = [
            format!(r#"{{"before":{images},"source":{{"version":"rowtide-{version}","connector":"postgresql","#),
            format!(r#""name":"shop","ts_ms":1772627696789,"snapshot":"{snapshot}","db":"main","#),
            format!(r#""sequence":"[null,\"{offset}\"]","ts_us":1772627696789012,"ts_ns":1772627696789012000,"#),
            format!(r#""schema":"public","table":"t","txId":{place},"xmin":null,"origin":null,"origin_lsn":null,"#),
            format!(r#""generation":3}},"transaction":null,"op":"{operation}","#),
            format!(r#""ts_ms":{},"ts_us":{now},"ts_ns":{now}000}}"#, now / 1000),
        ];
        assert_eq!(*line, pieces.concat());
    }
    let line = &lines(&history("sqlite"), Format::Debezium, Formulas::Keep)[1];
    assert_eq!(between(line, r#""table":"t","#, r#","generation""#), r#""txId":"771","position":"1/16B3748""#);
}

#[test]
fn flat_lines() {
    let rows = history("postgres");
    assert_eq!(
        lines(&rows, Format::Jsonl, Formulas::Keep)[5],
        concat!(
            r#"{"v":5,"__timestamp":105,"__is_deleted":true,"__operation":"delete","#,
            r#""__committed_at":"2026-03-04T12:34:56.789012Z","__transaction":"772","__position":"1/16B3748","#,
            r#""__before":{"v":15},"__stream":"shop.public.t","__generation":3}"#
        )
    );
    let csv = lines(&rows, Format::Csv, Formulas::Escape);
    assert_eq!(csv[0], "0,100,false,backfill,2026-03-04T12:34:56.789012Z,,,,shop.public.t,3");
    assert_eq!(csv[3], r#"3,103,false,update,2026-03-04T12:34:56.789012Z,772,1/16B3748,"{""v"":13}",shop.public.t,3"#);
}

#[test]
fn values_held_as_text_keep_their_type() {
    let cases = [
        (ValueType::Number, ["-1.50", "NaN"], ["-1.50", r#""NaN""#]),
        (ValueType::Int64, ["7", "seven"], ["7", r#""seven""#]),
        (ValueType::Timestamp, ["2026-01-01 00:00:00", "soon"], [r#""2026-01-01T00:00:00""#, r#""soon""#]),
    ];
    for (value_type, texts, expected) in cases {
        let rows = inserts("sqlite", "", value_type, array(value_type, &texts.map(Some)));
        let found = lines(&rows, Format::Jsonl, Formulas::Keep);
        assert_eq!(found.iter().map(|line| between(line, ":", ",\"__timestamp")).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_hidden_key_is_in_flat_lines_and_not_in_envelopes() {
    let mut rows = inserts("postgres", "bigint", ValueType::Int64, array(ValueType::Int64, &[Some("1")]));
    let schema = Arc::make_mut(&mut rows.schema);
    schema.key = ColumnId::HIDDEN_KEY.into();
    for (id, name) in ColumnId::HIDDEN_KEY.into_iter().zip([meta::ROW_HASH, meta::COPY]) {
        schema.columns.push(Column::new(id.0, name, ValueType::Int64, "bigint"));
        rows.values.push(rows.values[0].clone());
    }
    assert_eq!(Format::Jsonl.admit(&rows.schema), Ok(()));
    assert!(lines(&rows, Format::Jsonl, Formulas::Keep)[0].starts_with(r#"{"v":1,"__row_hash":1,"__copy":1,"__time"#));
    assert!(lines(&rows, Format::Debezium, Formulas::Keep)[0].starts_with(r#"{"before":null,"after":{"v":1},"#));
}

#[test]
fn formulas_can_be_kept() {
    let rows = inserts("postgres", "text", ValueType::Text, array(ValueType::Text, &[Some("=1+1")]));
    assert!(lines(&rows, Format::Csv, Formulas::Keep)[0].starts_with("=1+1,"));
    assert!(lines(&rows, Format::Csv, Formulas::Escape)[0].starts_with("\"'=1+1\","));
}

#[test]
fn any_text_is_escaped_as_serde_escapes_it() {
    let mut random = fastrand::Rng::with_seed(1);
    for alphabet in ["ab", "\"", "ab\"\\é😀\u{7f}", "abcdefgh\"\\\n\r\t\0\u{1f}"] {
        let letters: Vec<_> = alphabet.chars().collect();
        let texts: Vec<String> =
            (0..200).map(|length| (0..length).map(|_| random.choice(&letters).unwrap()).collect()).collect();
        let values = Arc::new(StringArray::from(texts.clone()).slice(1, 199));
        let found = lines(&inserts("postgres", "text", ValueType::Text, values), Format::Debezium, Formulas::Keep);
        for (line, text) in found.iter().zip(&texts[1..]) {
            assert_eq!(between(line, r#"{"v":"#, r#"},"source""#), serde_json::to_string(text).unwrap());
        }
    }
}
