//! Sorts a server's errors by what to do next. DETAIL and CONTEXT can hold row values, so they are never read here.

use std::error::Error as _;
use std::{fmt, io};

use rowtide_core::Error;

pub(crate) fn classify(error: tokio_postgres::Error) -> Error {
    if let Some(error) = error.as_db_error() {
        return server_error(error.code().code(), error.message());
    }
    match error.source() {
        Some(cause) if cause.is::<io::Error>() => super::tls::refusal(cause).unwrap_or_else(|| lost(cause)),
        Some(cause) if cause.to_string() == "password missing" => no_password(),
        Some(cause) => Error::failed(format!("{error}: {cause}")),
        None if error.is_closed() => lost("it was closed"),
        None => Error::failed(error.to_string()),
    }
}

pub(crate) fn server_error(sqlstate: &str, message: &str) -> Error {
    let failed = |cure: &str| Error::failed(message).cure(cure);
    match (sqlstate.get(..2).unwrap_or_default(), sqlstate) {
        (_, "28P01") => failed("correct the user and password in the url"),
        ("28", _) if message.contains("pg_hba.conf") => {
            failed("add a line for this host, database and user to the server's pg_hba.conf, and reload the server")
        }
        ("28", _) => failed("check that the url's user exists and has LOGIN, and any sslcert that the server wants"),
        (_, "3D000") => failed("correct the database in the url, or create it"),
        (_, "42501") => failed("grant this to the url's user; `rowtide check` lists all that is missing"),
        (_, "25006") => failed("point the url at the primary, as a user that may write"),
        (_, "53100") => failed("free some space on the database server's disk. Nothing is lost"),
        (_, "53300") => Error::transient(message).cure("close some connections, or raise the server's limit"),
        (_, "53200") => {
            Error::transient(message).cure("give the server more memory, or raise max_locks_per_transaction")
        }
        (_, "53400") => failed("raise that limit in the server's settings"),
        (_, "08P01") => Error::failed(message),
        // Connections, deadlocks, memory, shutdowns and cancellations; an object in use, and a lock timeout.
        ("08" | "40" | "53" | "57", _) | (_, "55006" | "55P03" | "25P03" | "25P04") => Error::transient(message),
        // The messages of these classes quote the value, or are written by a user's function.
        (_, "22021" | "22P05") => {
            Error::failed("a text value cannot be converted between UTF-8 and the database's encoding")
                .cure("correct the value, or use a database whose encoding is UTF8")
        }
        ("22", _) => Error::failed(format!("the server rejected a value (SQLSTATE {sqlstate})")).cure(SEE_LOG),
        ("P0", _) => Error::failed(format!("a function raised an error (SQLSTATE {sqlstate})")).cure(SEE_LOG),
        _ => Error::failed(format!("{message} (SQLSTATE {sqlstate})")),
    }
}

const SEE_LOG: &str = "the server's log has the whole message";

pub(crate) fn lost(cause: impl fmt::Display) -> Error {
    Error::transient(format!("lost the connection to the server: {cause}"))
}

pub(crate) fn no_password() -> Error {
    Error::failed("the server wants a password").cure("put it in the url: postgres://user:${PASSWORD}@host/database")
}
