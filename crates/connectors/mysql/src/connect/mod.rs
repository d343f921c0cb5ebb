//! Reaches a server. Every connection has the same TLS policy and the same session settings.

mod error;
mod tls;
mod url;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use error::{classify, lost, server_error, unreachable};
use mysql_async::{Conn, OptsBuilder};
use rowtide_core::{Result, Secret, TableName};
pub(crate) use tls::{Tls, no_tls};

/// Whatever changes how a value is spelled or a statement is read, hides rows, or ends a session that is only waiting.
/// The SQL mode is lax, so that any stored value can be named in a query. A writer sets its own.
pub(crate) const SETTINGS: &str = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES', \
    autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0, \
    sql_auto_is_null = 0, sql_quote_show_create = 1, wait_timeout = 2000000, net_write_timeout = 2000000 \
    /*M! , max_statement_time = 0 */ /*!80000 , max_execution_time = 0 */";

/// A silent peer is probed after this long.
pub(crate) const PROBE_AFTER: Duration = Duration::from_secs(10);

/// One server, and how to log in to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub host: String,
    pub port: u16,
    /// A Unix socket to use in place of the host and port.
    pub socket: Option<PathBuf>,
    pub user: String,
    pub password: Secret,
    pub database: Option<String>,
    pub connect_timeout: Duration,
    pub tls: Option<Tls>,
}

impl Endpoint {
    pub(crate) fn parse(url: &Secret, base_dir: &Path) -> Result<Self> {
        url::parse(url.expose(), base_dir)
    }

    /// Logs in to the URL's database, under [`SETTINGS`].
    pub(crate) async fn connect(&self) -> Result<Conn> {
        self.establish(async {
            let options = OptsBuilder::default()
                .ip_or_hostname(&self.host)
                .tcp_port(self.port)
                .socket(self.socket.as_ref().map(|path| path.to_string_lossy()))
                .prefer_socket(false)
                .tcp_keepalive(Some(PROBE_AFTER))
                .user(Some(&self.user))
                .pass(Some(self.password.expose()))
                .db_name(self.database.as_ref())
                .ssl_opts(self.tls.as_ref().map(Tls::options).transpose()?)
                .init(vec![SETTINGS]);
            Conn::new(options).await.map_err(error::classify_login)
        })
        .await
    }

    /// Runs a login against the clock, and names the server in its error.
    pub(crate) async fn establish<T>(&self, login: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = tokio::time::timeout(self.connect_timeout, login).await;
        outcome.unwrap_or_else(|_| Err(unreachable("timed out"))).map_err(|error| error.within(self))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        match &self.socket {
            Some(path) => write!(formatter, "{}", path.display())?,
            None if host.contains(':') => write!(formatter, "[{host}]:{port}")?,
            None => write!(formatter, "{host}:{port}")?,
        }
        self.database.iter().try_for_each(|database| write!(formatter, "/{database}"))
    }
}

/// One identifier.
pub(crate) fn quote(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}

pub(crate) fn quote_table(table: &TableName) -> String {
    format!("{}.{}", quote(&table.namespace), quote(&table.name))
}

/// A string literal that reads the same under every SQL mode.
pub(crate) fn literal(text: &str) -> String {
    format!("_utf8mb4 X'{}'", hex::encode(text))
}
