//! Reaches a server. Ordinary and replication connections share one socket, one TLS policy and one set of settings.

mod error;
mod tls;
mod url;

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

pub(crate) use error::{classify, lost, no_password, server_error};
use rowtide_core::{Error, ErrorKind, Result, Secret};
use rustix::net::sockopt;
use tls::{Mode, Tls};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::Client;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};

/// Whatever changes how a value or a name is spelled, hides rows, or ends a session that is only waiting.
const SETTINGS: [&str; 16] = [
    "client_encoding=UTF8",
    "DateStyle=ISO",
    "IntervalStyle=postgres",
    "TimeZone=UTC",
    "extra_float_digits=3",
    "bytea_output=hex",
    "lc_monetary=C",
    "standard_conforming_strings=on",
    "array_nulls=on",
    "xmloption=content",
    "quote_all_identifiers=off",
    "search_path=",
    "row_security=off",
    "statement_timeout=0",
    "idle_in_transaction_session_timeout=0",
    "application_name=rowtide",
];

/// Older servers refuse a connection that names these, so they are set after it is made.
pub(crate) const NEWER_SETTINGS: &str = "SELECT pg_catalog.set_config(name, '0', false) \
    FROM pg_catalog.unnest('{idle_session_timeout,transaction_timeout}'::text[]) AS name \
    WHERE pg_catalog.current_setting(name, true) IS NOT NULL";

/// A buffer that fills while the reader pauses makes the server's kernel join its one-message writes into large
/// packets. One that is left to grow never fills, and costs up to a third of the server's rate. Over a network a small
/// buffer would be the limit itself.
const LOOPBACK_BUFFER: usize = 150_000;
/// A silent peer is probed this often, and given up after `DEAD_AFTER`.
const PROBE_EVERY: Duration = Duration::from_secs(10);
const DEAD_AFTER: Duration = Duration::from_secs(60);

/// One database on one server, and how to log in to it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// A name, an address, or the folder of a Unix socket.
    host: String,
    port: u16,
    user: String,
    password: Option<Secret>,
    database: String,
    /// The URL's own `options`.
    options: String,
    connect_timeout: Duration,
    channel_binding: ChannelBinding,
    tls: Tls,
}

impl Endpoint {
    pub(crate) fn parse(url: &Secret, base_dir: &Path) -> Result<Self> {
        url::parse(url.expose(), base_dir)
    }

    pub(crate) fn database(&self) -> &str {
        &self.database
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    pub(crate) fn password(&self) -> Option<&[u8]> {
        self.password.as_ref().map(|password| password.expose().as_bytes())
    }

    pub(crate) fn channel_binding(&self) -> ChannelBinding {
        self.channel_binding
    }

    /// The `options` of the startup message. The last word on a setting wins, and it outranks `ALTER ROLE ... SET`.
    pub(crate) fn options(&self) -> String {
        format!("{} -c {}", self.options, SETTINGS.join(" -c "))
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        let mut config = tokio_postgres::Config::new();
        config.user(&self.user).dbname(&self.database).options(self.options()).channel_binding(self.channel_binding);
        config.ssl_mode(SslMode::Require).ssl_negotiation(SslNegotiation::Direct);
        if let Some(password) = self.password() {
            config.password(password);
        }
        self.establish(|socket| async {
            let (client, connection) = config.connect_raw(socket, Negotiated).await.map_err(classify)?;
            tokio::spawn(connection);
            client.batch_execute(NEWER_SETTINGS).await.map_err(classify)?;
            Ok(client)
        })
        .await
    }

    /// Opens a socket and logs in on it. As in libpq, `prefer` tries once more without TLS if it is turned away.
    pub(crate) async fn establish<T, F>(&self, log_in: impl Fn(Socket) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempts = async {
            if self.host.starts_with('/') {
                let path = Path::new(&self.host).join(format!(".s.PGSQL.{}", self.port));
                return log_in(Box::new(UnixStream::connect(path).await.map_err(unreachable)?)).await;
            }
            let mut tcp = self.dial().await.map_err(unreachable)?;
            if !self.tls.agree(&mut tcp).await? {
                return log_in(Box::new(tcp)).await;
            }
            match async { log_in(self.tls.handshake(&self.host, tcp).await?).await }.await {
                Err(error) if error.kind == ErrorKind::Failed && self.tls.mode == Mode::Prefer => {
                    log_in(Box::new(self.dial().await.map_err(unreachable)?)).await.map_err(|_| error)
                }
                outcome => outcome,
            }
        };
        let outcome = tokio::time::timeout(self.connect_timeout, attempts).await;
        outcome.unwrap_or_else(|_| Err(unreachable(io::ErrorKind::TimedOut.into()))).map_err(|error| error.within(self))
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let tcp = TcpStream::connect((self.host.as_str(), self.port)).await?;
        tcp.set_nodelay(true)?;
        if tcp.peer_addr()?.ip().is_loopback() {
            sockopt::set_socket_recv_buffer_size(&tcp, LOOPBACK_BUFFER)?;
        }
        sockopt::set_socket_keepalive(&tcp, true)?;
        sockopt::set_tcp_keepidle(&tcp, PROBE_EVERY)?;
        sockopt::set_tcp_keepintvl(&tcp, PROBE_EVERY)?;
        #[cfg(target_os = "linux")]
        sockopt::set_tcp_user_timeout(&tcp, DEAD_AFTER.as_millis() as u32)?;
        Ok(tcp)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, database, .. } = self;
        if host.contains(':') {
            return write!(formatter, "[{host}]:{port}/{database}");
        }
        write!(formatter, "{host}:{port}/{database}")
    }
}

/// An SQL string literal. It is also right in a replication command, which knows no `E'...'`, because every
/// connection has `standard_conforming_strings` on.
pub(crate) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(crate) type Socket = Box<dyn Transport>;

pub(crate) trait Transport: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    /// The hash of the server's certificate, which SCRAM-SHA-256-PLUS binds the login to.
    fn end_point(&self) -> Option<Vec<u8>> {
        None
    }
}

impl Transport for TcpStream {}
impl Transport for UnixStream {}

/// Tells tokio-postgres that the socket needs nothing more before the login.
struct Negotiated;

impl<S: tokio_postgres::tls::TlsStream + Unpin> tokio_postgres::tls::TlsConnect<S> for Negotiated {
    type Stream = S;
    type Error = Infallible;
    type Future = Ready<Result<S, Infallible>>;

    fn connect(self, socket: S) -> Self::Future {
        ready(Ok(socket))
    }
}

impl tokio_postgres::tls::TlsStream for Box<dyn Transport + '_> {
    fn channel_binding(&self) -> tokio_postgres::tls::ChannelBinding {
        use tokio_postgres::tls::ChannelBinding;
        self.end_point().map_or_else(ChannelBinding::none, ChannelBinding::tls_server_end_point)
    }
}

fn unreachable(cause: io::Error) -> Error {
    Error::transient(format!("cannot reach the server: {cause}"))
        .cure("check the host and port in the url, that the server is running, and that no firewall is in the way")
}
