//! How far the server's capture job has come, and whether it still runs.
//!
//! The job copies commits from the log some seconds late, and the log's end cannot be read. Two things prove that it
//! has passed a moment: a scan that began later and found nothing, or a captured commit that was made later. The first
//! needs `sys.dm_cdc_log_scan_sessions`. Without that view a quiet database gives only the second, through the filler
//! that the job records about every five minutes.

use rowtide_core::{Error, Result};

use super::position::Lsn;
use super::session::{Facts, Get, Session};

pub const MINUTE: i64 = 60_000_000;
/// How long the job may be silent beyond its polling interval.
const STOPPED_AFTER: i64 = 2 * MINUTE;
/// The same if its scans or its interval cannot be seen, or if a scan is under way, which may be a large one.
const STOPPED_AFTER_IN_DOUBT: i64 = 12 * MINUTE;

const SCANS: &str = "SELECT TOP 2 session_id, empty_scan_count, start_time, end_time, error_count \
    FROM sys.dm_cdc_log_scan_sessions WHERE session_id > 0 ORDER BY session_id DESC;";

/// The clock is read last, so that no commit is later than it.
const NEWEST: &str = "SELECT TOP 1 start_lsn, tran_end_time FROM cdc.lsn_time_mapping ORDER BY start_lsn DESC; \
    SELECT GETDATE(), DATEPART(tzoffset, SYSDATETIMEOFFSET()), MAX(create_date) FROM cdc.change_tables;";

/// One look at the job. All times are the server's local ones.
#[derive(Clone, Copy, Default)]
pub struct Pulse {
    pub now: i64,
    pub offset_minutes: i32,
    /// The last commit that is in the change tables, and its time.
    pub newest: Lsn,
    pub newest_at: i64,
    /// When the newest capture instance was made. Zero if there is none, and so no job.
    enabled_at: i64,
    /// `None` without the view.
    scans: Option<Scans>,
}

#[derive(Clone, Copy, Default)]
struct Scans {
    /// The last one that has ended.
    id: i32,
    /// Empty scans in a row share one id.
    empty: i32,
    began: i64,
    ended: i64,
    has_failed: bool,
    /// When the one that has not ended began.
    scanning_since: Option<i64>,
}

impl Pulse {
    pub async fn sees_scans(session: &mut Session) -> Result<bool> {
        Ok(!session.facts.is_replica && session.rows_if_allowed(SCANS).await?.is_some())
    }

    /// The job's pause between scans, if the user may read it. Azure SQL Database has no such setting.
    pub async fn interval(session: &mut Session) -> Result<Option<i64>> {
        if session.facts.is_azure_database() {
            return Ok(Some(MINUTE / 3));
        }
        Ok(job_setting(session, "capture", "pollinginterval").await?.map(|seconds| seconds * (MINUTE / 60)))
    }

    /// The scans are read first, so that all that they captured is within `newest`.
    pub async fn read(session: &mut Session, sees_scans: bool) -> Result<Self> {
        let [newest, clock, scans] = match sees_scans {
            true => session.results(&format!("{SCANS} {NEWEST}"), &[]).await.map(|[a, b, c]| [b, c, a])?,
            false => session.results(NEWEST, &[]).await?,
        };
        let (mut pulse, mut last) = (Self::default(), Scans::default());
        for row in scans.iter().rev() {
            last = match row.time(3)? {
                0 => Scans { scanning_since: Some(row.time(2)?), ..last },
                ended => {
                    let (id, empty, began) = (row.value(0)?, row.value(1)?, row.time(2)?);
                    Scans { id, empty, began, ended, has_failed: row.value::<i32>(4)? > 0, scanning_since: None }
                }
            };
        }
        pulse.scans = sees_scans.then_some(last);
        for row in newest {
            (pulse.newest, pulse.newest_at) = (row.value(0)?, row.time(1)?);
        }
        for row in clock {
            (pulse.now, pulse.offset_minutes, pulse.enabled_at) = (row.time(0)?, row.value(1)?, row.time(2)?);
        }
        Ok(pulse)
    }

    /// Why no changes arrive, unless there simply are none.
    pub fn stall(&self, facts: &Facts, interval: Option<i64>) -> Option<Error> {
        let scans = self.scans.unwrap_or_default();
        let scanned_at = if scans.has_failed { 0 } else { scans.scanning_since.unwrap_or(scans.ended) };
        let quiet = self.now - self.newest_at.max(self.enabled_at).max(scanned_at);
        let is_plain =
            scans.has_failed || (self.scans.is_some() && interval.is_some() && scans.scanning_since.is_none());
        let limit = if is_plain { STOPPED_AFTER } else { STOPPED_AFTER_IN_DOUBT };
        if quiet < limit + interval.unwrap_or(0) || self.enabled_at == 0 {
            return None;
        }
        let (state, cure) = match () {
            _ if scans.has_failed => ("is failing", "sys.dm_cdc_errors has the cause"),
            _ if scans.scanning_since.is_some() => (
                "is stuck in one scan",
                "end what blocks it, which sys.dm_exec_requests shows. If it copies a very large transaction, wait",
            ),
            _ if facts.is_replica => {
                ("has stopped", "check that the primary captures and that this replica follows it")
            }
            _ if facts.is_azure_database() => ("has stopped", "resume the database, and look in sys.dm_cdc_errors"),
            _ => (
                "has stopped",
                "start SQL Server Agent, and run EXEC sys.sp_cdc_start_job. After a failover, the new primary needs \
                 EXEC sys.sp_cdc_add_job 'capture'",
            ),
        };
        let message = format!("the server's capture job {state}, so no changes arrive and the server's log grows");
        let slow = ". If its pollinginterval is over ten minutes, let the user read msdb.dbo.cdc_jobs";
        Some(Error::failed(message).cure(format!("{cure}{}", if interval.is_none() { slow } else { "" })))
    }

    /// Whether all that was committed before an earlier pulse is within `newest`.
    fn has_passed(&self, earlier: &Self) -> bool {
        // A commit that seems to be from the future was made before the clock was put back.
        let has_later_commit = earlier.now < self.newest_at && self.newest_at <= self.now;
        let has_later_scan = self.scans.zip(earlier.scans).is_some_and(|(scans, before)| {
            // The first scan to end may have been under way at the earlier pulse.
            let since =
                if scans.id == before.id { scans.empty - before.empty } else { scans.id - before.id - 1 + scans.empty };
            let began_later = scans.id > before.id && scans.began > earlier.now;
            scans.empty > 0 && !scans.has_failed && (since >= 2 || began_later)
        });
        has_later_commit || has_later_scan || self.enabled_at == 0
    }
}

/// A `bigint` column of the capture job or the cleanup job, if the user may read it.
pub async fn job_setting(session: &mut Session, job: &str, column: &str) -> Result<Option<i64>> {
    let jobs = match session.facts.is_azure_database() {
        true => "cdc.cdc_jobs WHERE",
        false => "msdb.dbo.cdc_jobs WHERE database_id = DB_ID() AND",
    };
    let sql = format!("SELECT {column} FROM {jobs} job_type = N'{job}'");
    session.rows_if_allowed(&sql).await?.iter().flatten().next().map(|row| row.value(0)).transpose()
}

/// Finds the place in the log that stands for a moment.
#[derive(Clone, Copy)]
pub enum Wait {
    /// The moment is that of the next pulse.
    New,
    /// The place is wherever the job is at the next pulse.
    Trailing,
    Since(Pulse),
    Until(Lsn),
}

impl Wait {
    pub fn observe(&mut self, pulse: &Pulse) {
        *self = match *self {
            Self::New => Self::Since(*pulse),
            Self::Trailing => Self::Until(pulse.newest),
            Self::Since(earlier) if pulse.has_passed(&earlier) => Self::Until(pulse.newest),
            Self::Since(earlier) if pulse.now < earlier.now => Self::Since(*pulse),
            unchanged => unchanged,
        };
    }

    pub fn is_over(&self, reported: Lsn) -> bool {
        matches!(self, Self::Until(place) if *place <= reported)
    }
}
