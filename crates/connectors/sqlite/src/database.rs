//! One connection, used only in short transactions, and SQLite's errors sorted by their cure.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rowtide_core::{At, Error, Result};
use rusqlite::types::FromSql;
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, Transaction, TransactionBehavior};

use crate::config::Settings;

/// How long to wait for the application's lock before the runner is told to back off.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Database {
    pub connection: Connection,
    pub settings: Arc<Settings>,
    file: (u64, u64),
}

/// An error on its way out of a transaction, where one of SQLite's gets its path and cure.
pub enum Fault {
    Sqlite(rusqlite::Error),
    Sorted(Error),
}

pub type Outcome<T> = Result<T, Fault>;

impl Database {
    pub fn open(settings: Arc<Settings>) -> Result<Self> {
        let file = file_identity(&settings.path)?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&settings.path, flags).in_file(&settings.path)?;
        connection.busy_timeout(BUSY_TIMEOUT).in_file(&settings.path)?;
        Ok(Self { connection, settings, file })
    }

    /// Does some work under one snapshot, which always ends at a transaction boundary.
    pub fn read<T>(&self, work: impl FnOnce(&Self) -> Outcome<T>) -> Result<T> {
        self.transaction(TransactionBehavior::Deferred, work)
    }

    pub fn write<T>(&self, work: impl FnOnce(&Self) -> Outcome<T>) -> Result<T> {
        self.transaction(TransactionBehavior::Immediate, work)
    }

    /// Like `write`, but gives a transient error at once if the application holds a lock.
    pub fn write_if_free<T>(&self, work: impl FnOnce(&Self) -> Outcome<T>) -> Result<T> {
        self.connection.busy_timeout(Duration::ZERO).in_file(&self.settings.path)?;
        let written = self.write(work);
        self.connection.busy_timeout(BUSY_TIMEOUT).in_file(&self.settings.path)?;
        written
    }

    fn transaction<T>(&self, behavior: TransactionBehavior, work: impl FnOnce(&Self) -> Outcome<T>) -> Result<T> {
        let path = &self.settings.path;
        // The connection would go on reading the old file, in which nothing changes any more.
        if file_identity(path)? != self.file {
            return Err(Error::transient(format!("{}: another file was put in its place", path.display())));
        }
        let transaction = Transaction::new_unchecked(&self.connection, behavior).in_file(path)?;
        let done = work(self).in_file(path)?;
        transaction.commit().in_file(path)?;
        Ok(done)
    }

    /// The one value that a query gives.
    pub fn value<T: FromSql>(&self, sql: &str) -> Outcome<T> {
        Ok(self.connection.prepare_cached(sql)?.query_row([], |row| row.get(0))?)
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        parameters: impl rusqlite::Params,
        convert: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Outcome<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(parameters, convert)?.collect::<Result<_, _>>()?)
    }

    /// Goes up with each statement that changes the schema, and with each `VACUUM`.
    pub fn schema_version(&self) -> Outcome<i64> {
        self.value("PRAGMA schema_version")
    }
}

/// Keeps SQLite's blocking calls off the runtime's threads.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|cause| Error::transient(cause.to_string()))?
}

fn file_identity(path: &Path) -> Result<(u64, u64)> {
    let cure = "point the source's url at an existing SQLite database that this user can read and write";
    let metadata = path.metadata().at(path).map_err(|error| error.cure(cure))?;
    Ok((metadata.dev(), metadata.ino()))
}

/// Turns one of SQLite's errors into one that names the file and the cure.
pub trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Fault>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|fault| match fault.into() {
            Fault::Sqlite(cause) => sort(&cause).within(path.display()),
            Fault::Sorted(error) => error,
        })
    }
}

fn sort(cause: &rusqlite::Error) -> Error {
    use ErrorCode::*;
    let failed = Error::failed(reason(cause));
    match cause.sqlite_error_code() {
        Some(DatabaseBusy | DatabaseLocked | FileLockingProtocolFailed | SchemaChanged) => {
            Error::transient(failed.message)
                .cure("if this lasts, end the application's long transaction or its exclusive locking mode")
        }
        Some(ReadOnly | CannotOpen | PermissionDenied) => {
            failed.cure("let this user read and write the database file and its folder")
        }
        Some(NotADatabase) => failed.cure("point the source's url at an unencrypted SQLite 3 database"),
        Some(DatabaseCorrupt) => failed.cure("run PRAGMA integrity_check, and restore the file from a backup"),
        Some(DiskFull) => failed.cure("free some space on that disk"),
        _ => failed,
    }
}

/// SQLite's own message, without the statement that it came from.
pub fn reason(cause: &rusqlite::Error) -> String {
    match cause {
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        _ => cause.to_string(),
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sqlite(cause)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Sorted(error)
    }
}
