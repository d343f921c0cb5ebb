//! Query results of any Arrow type.

use arrow::array::{
    Date32Array, DictionaryArray, DurationSecondArray, Int32Builder, ListArray, MapBuilder, NullArray, RecordBatch,
    StringBuilder, StructArray, Time32SecondArray, TimestampNanosecondArray, TimestampSecondArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Field, Int32Type, TimeUnit};
use rowtide_formats::{display_column, write_csv, write_csv_header, write_jsonl};

use super::*;

fn one(value_type: ValueType, text: &str) -> ArrayRef {
    array(value_type, &[Some(text)])
}

fn to(data_type: DataType, array: ArrayRef) -> ArrayRef {
    cast(&array, &data_type).unwrap()
}

fn written(write: fn(&RecordBatch, &mut Vec<u8>) -> rowtide_core::Result<()>, array: &ArrayRef) -> String {
    let mut out = Vec::new();
    write(&RecordBatch::try_from_iter([("v", array.clone())]).unwrap(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn every_kind_of_type() {
    use ValueType::{Bytes, Date, Float64, Text, Time, Timestamp, TimestampTz};
    let in_paris =
        |text| to(DataType::Timestamp(TimeUnit::Microsecond, Some("Europe/Paris".into())), one(TimestampTz, text));
    let dates = [Some(vec![Some(1)]), Some(vec![Some(i32::MAX), None])];
    let dates: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Date32Type, _, _>(dates).slice(1, 1));
    let item = Arc::new(Field::new_list_field(DataType::Date32, true));
    let mut map = MapBuilder::new(None, Int32Builder::new(), StringBuilder::new());
    map.keys().append_value(1);
    map.values().append_value("a");
    map.append(true).unwrap();
    let huge = "-12345678901234567890123456789012345678901234567890.10";
    let cases: Vec<(ArrayRef, &str)> = vec![
        (one(ValueType::Decimal { precision: 38, scale: 2 }, "-0.10"), "-0.10"),
        (to(DataType::Decimal256(60, 2), one(Text, huge)), huge),
        (to(DataType::UInt64, one(Text, "18446744073709551615")), "18446744073709551615"),
        (one(Float64, "NaN"), r#""NaN""#),
        (to(DataType::Float16, one(Float64, "-Infinity")), r#""-Infinity""#),
        (to(DataType::Utf8View, one(Text, "view")), r#""view""#),
        (to(DataType::BinaryView, one(Bytes, "\\x00ff")), r#""\\x00ff""#),
        (one(Date, "5874897-12-31"), r#""+5874897-12-31""#),
        (one(Date, "0001-01-01 BC"), r#""0000-01-01""#),
        (one(Date, "-infinity"), r#""-infinity""#),
        (one(Time, "01:02:03.5"), r#""01:02:03.5""#),
        (one(Timestamp, "1969-12-31 23:59:59.5"), r#""1969-12-31T23:59:59.500""#),
        (one(TimestampTz, "2026-03-04 12:00:00+00"), r#""2026-03-04T12:00:00Z""#),
        (one(TimestampTz, "infinity"), r#""infinity""#),
        (in_paris("2026-03-04 12:00:00+00"), r#""2026-03-04T13:00:00+01:00""#),
        (in_paris("280000-03-04 12:00:00+00"), r#""+280000-03-04T12:00:00Z""#),
        (in_paris("-infinity"), r#""-infinity""#),
        (Arc::new(TimestampNanosecondArray::from(vec![0, -1]).slice(1, 1)), r#""1969-12-31T23:59:59.999999999""#),
        (Arc::new(TimestampSecondArray::from(vec![i64::MAX])), r#""infinity""#),
        (Arc::new(Time32SecondArray::from(vec![61])), r#""00:01:01""#),
        (Arc::new(DurationSecondArray::from(vec![61])), r#""PT61S""#),
        (Arc::new(DictionaryArray::<Int32Type>::from_iter(["a", "b"]).slice(1, 1)), r#""b""#),
        (Arc::new(DictionaryArray::<Int32Type>::from_iter([None::<&str>])), "null"),
        (Arc::new(NullArray::new(1)), "null"),
        (to(DataType::LargeList(item.clone()), dates.clone()), r#"["infinity",null]"#),
        (to(DataType::FixedSizeList(item, 2), dates.clone()), r#"["infinity",null]"#),
        (Arc::new(StructArray::try_from(vec![("a\"", dates)]).unwrap()), r#"{"a\"":["infinity",null]}"#),
        (Arc::new(map.finish()), r#"{"1":"a"}"#),
    ];
    for (array, json) in cases {
        assert_eq!(written(write_jsonl, &array), format!("{{\"v\":{json}}}\n"));
        let text = serde_json::from_str(json).unwrap_or(Some(json.to_string()));
        assert_eq!(display_column(&array).unwrap(), StringArray::from(vec![text]));
    }
}

#[test]
fn a_value_that_cannot_be_printed_is_an_error_without_the_value() {
    let array: ArrayRef = Arc::new(Time32SecondArray::from(vec![987_654]));
    assert!(!display_column(&array).unwrap_err().to_string().contains("987654"));
}

#[test]
fn csv_keeps_null_empty_and_formulas_apart() {
    let cases = [
        (None, ""),
        (Some(""), r#""""#),
        (Some("plain 'text'"), "plain 'text'"),
        (Some("a,\"b\"\n"), "\"a,\"\"b\"\"\n\""),
        (Some("\\."), r#""\.""#),
        (Some("a;=1"), r#""a;=1""#),
        (Some("=1+1"), r#""'=1+1""#),
        (Some(" @SUM(A1)"), r#""' @SUM(A1)""#),
        (Some("-2+3"), r#""'-2+3""#),
        (Some("'=1"), r#""''=1""#),
        (Some("'tis"), "'tis"),
        (Some("-12.5"), "-12.5"),
    ];
    for (text, field) in cases {
        assert_eq!(written(write_csv, &array(ValueType::Text, &[text])), format!("{field}\n"));
    }
    assert_eq!(written(write_csv, &(Arc::new(Date32Array::from(vec![i32::MIN])) as ArrayRef)), "-infinity\n");
    let batch = RecordBatch::try_from_iter(["a", "b,c", "=d"].map(|name| (name, one(ValueType::Text, "")))).unwrap();
    let mut header = Vec::new();
    write_csv_header(&batch.schema(), &mut header);
    assert_eq!(header, b"a,\"b,c\",\"'=d\"\n");
}
