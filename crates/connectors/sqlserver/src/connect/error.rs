//! Sorts a server's errors by what to do next. Many messages quote a row's value, so only those of known numbers are
//! shown. Messages are translated, so only numbers are matched.

use rowtide_core::Error;
use tiberius::error::{Error as Driver, TokenError};

pub(crate) fn classify(error: Driver) -> Error {
    match error {
        Driver::Server(error) => server_error(&error),
        Driver::Io { message, .. } if message.contains("certificate") => untrusted(&message),
        Driver::Tls(message) => untrusted(&message),
        Driver::Io { message, .. } => Error::transient(format!("lost the connection to the server: {message}")),
        Driver::Protocol(message) if message.contains("encryption level") => {
            Error::failed("the server does not offer TLS")
                .cure("give the server a certificate, or add encrypt=false to the url if the network is trusted")
        }
        Driver::Protocol(message) if message.contains("UTF-16") => invalid_text(),
        Driver::Utf16 | Driver::Encoding(_) => invalid_text(),
        Driver::Protocol(message) => Error::transient(format!("the server's answer broke off: {message}")),
        Driver::Conversion(_) | Driver::BulkInput(_) => Error::failed("a value is not of the type that was expected"),
        #[cfg(feature = "kerberos")]
        Driver::Gssapi(message) => Error::failed(format!("the Kerberos login failed: {message}"))
            .cure("get a ticket with kinit, and name the server as its service principal does"),
        other => Error::failed(other.to_string()),
    }
}

fn server_error(error: &TokenError) -> Error {
    let number = error.code();
    let message = format!("{} (error {number})", error.message());
    let failed = |cure: &str| Error::failed(&message).cure(cure);
    match number {
        18456 | 18452 | 18470 | 18486..=18488 => {
            failed("correct the login in the url. The server's error log has the reason for the refusal")
        }
        4060 | 911 | 916 => failed("correct the database in the url, and give the login a user in it"),
        40615 => failed("add this machine's address to the server's firewall rules"),
        229 | 230 | 262 | 297 | 300 | 371 | 1088 | 2760 | 15247 => {
            failed("grant this to the url's user; `rowtide check` lists all that is missing")
        }
        978 => failed("add application_intent=ReadOnly to the url, or point it at the primary"),
        3906 => failed("point the url at the primary, without application_intent=ReadOnly"),
        3952 => failed("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON"),
        1101 | 1105 | 9002 | 40544 => failed("free some space in that database or its log. Nothing is lost"),
        // Locks, a scan or snapshot that was disturbed, memory, and an object that DDL has just taken away.
        1204 | 1205 | 1222 | 601 | 539 | 3958 | 3960 | 3961 | 701 | 802 | 8645 | 8651 | 207 | 208 => {
            Error::transient(message)
        }
        // A server or database that is starting, stopping or changing its role, and a killed session.
        596 | 921 | 922 | 927 | 942 | 976 | 982 | 983 | 4221 | 6005 | 17142 | 18401 => Error::transient(message),
        // Azure's reconfigurations and throttling.
        10928 | 10929 | 10936 | 40143 | 40197 | 40501 | 40540 | 40613 | 49918..=49920 => Error::transient(message),
        // These name only objects: syntax, DDL, a null, and a constraint.
        102 | 156 | 195 | 515 | 544 | 547 | 1701 | 1919 | 2705 | 2714 | 2715 | 3701 | 4902 | 4922 | 5074 | 8152 => {
            Error::failed(message)
        }
        _ if error.class() >= 17 => Error::transient(format!("the server failed with error {number}")).cure(LOOK_UP),
        _ => Error::failed(format!("the server refused a statement with error {number}")).cure(LOOK_UP),
    }
}

const LOOK_UP: &str = "sys.messages has that error's text. It is not shown here because it may quote a row";

fn untrusted(cause: &str) -> Error {
    // The rest is the driver's advice to programmers.
    let cause = cause.split(". To connect anyway").next().unwrap_or(cause);
    Error::failed(format!("the server's certificate was not accepted: {cause}")).cure(
        "name its authority with ca_file=FILE in the url, and its name with host_name_in_certificate=NAME if that \
         differs; or accept any certificate with trust_server_certificate=true",
    )
}

fn invalid_text() -> Error {
    Error::attention("a text value is not valid Unicode, such as half of a surrogate pair").cure(
        "correct the value and restart, or set replace_invalid_text = true on the source to read such a half as U+FFFD",
    )
}
