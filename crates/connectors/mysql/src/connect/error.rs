//! Sorts a server's errors by what to do next. Many of its messages quote a value, so only those known not to are shown.

use std::{fmt, io};

use mysql_async::{DriverError, IoError};
use rowtide_core::Error;

use super::tls;

pub(crate) fn classify(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) => server_error(error.code, &error.message),
        mysql_async::Error::Io(IoError::Io(cause)) => lost(cause),
        mysql_async::Error::Io(IoError::Tls(cause)) => Error::failed(format!("TLS failed: {cause}")),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => tls::no_tls(),
        mysql_async::Error::Driver(DriverError::ConnectionClosed) => lost(io::ErrorKind::UnexpectedEof.into()),
        mysql_async::Error::Driver(DriverError::PacketTooLarge) => server_error(1153, "a packet is too large"),
        error => Error::failed(error.to_string()),
    }
}

pub(super) fn classify_login(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Io(IoError::Io(cause)) => tls::refusal(&cause).unwrap_or_else(|| unreachable(cause)),
        error => classify(error),
    }
}

pub(crate) fn server_error(code: u16, message: &str) -> Error {
    let failed = |cure: &str| Error::failed(message).cure(cure);
    match code {
        1045 | 1698 => failed("correct the user and password in the url"),
        1130 => failed("create the user for this host"),
        1049 => failed("correct the database in the url, or create it"),
        1044 | 1142 | 1143 | 1227 => failed("grant this to the url's user; `rowtide check` lists all that is missing"),
        1820 | 1862 | 3118 | 4151 => failed("give the url's user a new password, or unlock it"),
        3159 => failed("add ssl-mode=verify_identity or ssl-mode=required to the url"),
        1290 | 1792 | 1836 => failed("point the url at the primary, as a user that may write"),
        1021 | 1114 => failed("free some space on the database server's disk. Nothing is lost"),
        1153 | 1301 => failed("raise max_allowed_packet on the server"),
        1040 | 1203 | 1226 => Error::transient(message).cure("close some connections, or raise the server's limit"),
        // Memory, shutdowns, the network, locks, deadlocks, kills and timeouts.
        1037 | 1041 | 1047 | 1053 | 1152 | 1154..=1161 | 1205 | 1213 | 1317 | 1412 | 1927 | 3024 | 3101 | 4031 => {
            Error::transient(message)
        }
        // These name only tables, columns, keys and settings.
        1005
        | 1036
        | 1048
        | 1050
        | 1051
        | 1054
        | 1059
        | 1060
        | 1063
        | 1067..=1075
        | 1090
        | 1091
        | 1101
        | 1103
        | 1115
        | 1117
        | 1118
        | 1146
        | 1166
        | 1170
        | 1176
        | 1193
        | 1235
        | 1236
        | 1264
        | 1265
        | 1273
        | 1364
        | 1381
        | 1406
        | 1416
        | 1425..=1427
        | 1451
        | 1452
        | 1701
        | 3105
        | 3819
        | 4025
        | 4161 => Error::failed(format!("{message} (error {code})")),
        _ => Error::failed(format!("the server refused a statement (error {code})"))
            .cure(format!("`perror {code}` says what that means. The server's own words may quote a row")),
    }
}

pub(crate) fn lost(cause: io::Error) -> Error {
    tls::refusal(&cause).unwrap_or_else(|| Error::transient(format!("lost the connection to the server: {cause}")))
}

pub(crate) fn unreachable(cause: impl fmt::Display) -> Error {
    Error::transient(format!("cannot reach the server: {cause}"))
        .cure("check the host and port in the url, that the server is running, and that no firewall is in the way")
}
