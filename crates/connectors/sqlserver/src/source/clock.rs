//! Commit times are recorded in the server's local time. This turns them into UTC. They never decide the order.

use std::collections::HashMap;

use rowtide_core::{Error, ErrorKind, Result, text};

use super::progress::{MINUTE, Pulse};
use super::session::{Get, Session};

/// Zones change their offset only at a quarter of an hour.
const QUARTER: i64 = 15 * MINUTE;

#[derive(Default)]
pub struct Clock {
    /// The offset in minutes of each local quarter of an hour that was asked about.
    offsets: HashMap<i64, i32>,
}

impl Clock {
    pub async fn in_utc(&mut self, session: &mut Session, pulse: &Pulse, local: i64) -> Result<i64> {
        // A zone cannot tell the two halves of a repeated hour apart, but the present offset is right for a new commit.
        let offset = if (0..2 * QUARTER).contains(&(pulse.now - local)) {
            pulse.offset_minutes
        } else if let Some(offset) = self.offsets.get(&(local / QUARTER)) {
            *offset
        } else {
            let offset = offset_at(session, local).await?.unwrap_or(pulse.offset_minutes);
            *self.offsets.entry(local / QUARTER).or_insert(offset)
        };
        Ok((local - i64::from(offset) * MINUTE).min(pulse.now - i64::from(pulse.offset_minutes) * MINUTE))
    }
}

/// `None` if the zone is not known.
pub async fn offset_at(session: &mut Session, local: i64) -> Result<Option<i32>> {
    let configured = session.settings.time_zone.clone();
    if configured.is_none() && session.facts.version < 16 && !session.facts.is_azure() {
        return Ok(None);
    }
    let zone = if configured.is_some() { "@P2" } else { "CURRENT_TIMEZONE_ID()" };
    let mut time = Vec::new();
    text::write_timestamp(local, false, &mut time);
    let sql = format!("SELECT DATEPART(tzoffset, CAST(@P1 AS datetime2) AT TIME ZONE {zone})");
    match session.rows(&sql, &[&String::from_utf8_lossy(&time), &configured]).await {
        Ok(rows) => Ok(rows.first().map(|row| row.value(0)).transpose()?),
        Err(error) if error.kind == ErrorKind::Transient => Err(error),
        Err(_) if configured.is_none() => Ok(None),
        Err(_) => {
            Err(Error::failed("the server does not know this `time_zone`").cure("use a name from sys.time_zone_info"))
        }
    }
}
