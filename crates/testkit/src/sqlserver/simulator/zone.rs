//! The time zones that the server knows.

use chrono::Datelike;

use super::convert::{DAY, MINUTE, date};
use super::value::Value;
use super::{Result, fault};

/// Minutes east of UTC at a moment in UTC.
pub fn offset(zone: &str, utc: i64) -> Result<i16> {
    // Summer time runs from 01:00 UTC on March's last Sunday to the same on October's.
    let change = |month| {
        let last = date(utc).with_day(1).and_then(|day| day.with_month(month)?.with_day(31)).expect("a date");
        i64::from(last.num_days_from_ce() - 1 - last.weekday().num_days_from_sunday() as i32) * DAY + 60 * MINUTE
    };
    match zone {
        "UTC" => Ok(0),
        "India Standard Time" => Ok(330),
        "W. Europe Standard Time" => Ok(if (change(3)..change(10)).contains(&utc) { 120 } else { 60 }),
        _ => Err(fault(9820, format!("The time zone parameter '{zone}' provided to AT TIME ZONE clause is invalid."))),
    }
}

/// A local time that occurs twice gets the offset from before the change.
pub fn at_time_zone(time: Value, zone: &str) -> Result<Value> {
    let Value::Time(local, _) = time else { return Err(fault(8116, "Invalid argument for AT TIME ZONE.")) };
    let minutes = offset(zone, local - 120 * MINUTE)?;
    Ok(Value::Time(local - i64::from(minutes) * MINUTE, minutes))
}
