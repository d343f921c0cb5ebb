//! A private authority, and the certificates that it signs.

use std::process::Command;

use crate::{Postgres, run};

/// Writes `NAME.crt` and `NAME.key` for `ca`, `other-ca`, `server` and `client` in the folder where `openssl` runs.
pub(crate) fn create(openssl: impl Fn() -> Command) {
    let issue = |name: &str, subject: &str, extra: &str| {
        let request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        let arguments = format!("{request} -keyout {name}.key -out {name}.crt -subj /CN={subject} {extra}");
        run(openssl().args(arguments.split_whitespace()));
    };
    let signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE";
    issue("ca", "authority", "-addext subjectAltName=DNS:localhost");
    issue("other-ca", "stranger", "");
    issue("server", "localhost", &format!("{signed} -addext subjectAltName=DNS:localhost"));
    issue("client", Postgres::USER, signed);
}
