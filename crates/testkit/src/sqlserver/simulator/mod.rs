//! A small SQL Server: TDS over a socket, a T-SQL engine in memory, and change data capture.
//!
//! It follows Microsoft's documentation and knows nothing of Rowtide. It refuses all that it does not understand. Names
//! are case-sensitive, as in a database with such a collation, and every statement of a batch needs its semicolon.

mod admin;
mod cdc;
mod connection;
mod convert;
mod database;
mod ddl;
mod dml;
mod expr;
mod functions;
mod join;
mod login;
mod ntlm;
mod parse;
mod request;
mod select;
mod session;
mod table;
mod tokens;
mod value;
mod views;
mod wire;
mod zone;

use std::collections::HashMap;
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Shutdown, TcpListener, TcpStream, UdpSocket};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use convert::{DAY, MINUTE};
use database::Database;
use login::{CERTIFICATES, Role};
use parking_lot::{Condvar, Mutex};

/// The real job's five seconds, shortened.
const SCAN_EVERY: Duration = Duration::from_millis(15);
/// A long chain of `OR` or `UNION ALL` is a deep tree.
const STACK_BYTES: usize = 64 << 20;

/// Stops when it is dropped.
pub struct Simulator {
    shared: Arc<Shared>,
}

#[derive(Clone)]
pub struct Options {
    /// 13 is SQL Server 2016, and 16 is 2022.
    pub version: u32,
    pub edition: Edition,
    pub zone: &'static str,
    pub offers_tls: bool,
    pub address: IpAddr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Edition {
    Enterprise = 3,
    Express = 4,
    AzureDatabase = 5,
}

/// What befalls a request.
pub enum Mishap {
    /// Another session runs these statements just before it.
    After(String),
    /// This error comes after half of its rows.
    Error(u32),
    /// The connection breaks after half of its rows.
    Disconnect,
}

/// The databases as they were.
#[derive(Clone)]
pub struct Backup(HashMap<String, Database>);

struct Shared {
    state: Mutex<State>,
    /// Some statement has ended, and may have released a lock.
    released: Condvar,
    clients: Mutex<Vec<Weak<TcpStream>>>,
}

struct State {
    server: Server,
    databases: HashMap<String, Database>,
    /// What the replica shows, while it does not keep up.
    lagging: Option<HashMap<String, Database>>,
}

#[derive(Default)]
struct Server {
    options: Options,
    port: u16,
    replica_port: Option<u16>,
    logins: HashMap<String, Login>,
    token: Option<String>,
    is_agent_running: bool,
    largest_replicated_value: Option<usize>,
    /// How far the clock is ahead of this machine's.
    skew: i64,
    last_session: u64,
    requested_databases: Vec<String>,
    requests: Option<Vec<String>>,
    mishaps: Vec<(Vec<String>, Mishap)>,
}

struct Login {
    password: String,
    sees_state: bool,
}

/// An error as the server numbers it.
#[derive(Debug)]
struct Fault {
    number: u32,
    message: String,
}

type Result<T> = std::result::Result<T, Fault>;

impl Default for Options {
    fn default() -> Self {
        Self {
            version: 16,
            edition: Edition::Enterprise,
            zone: "UTC",
            offers_tls: true,
            address: Ipv4Addr::LOCALHOST.into(),
        }
    }
}

impl Simulator {
    /// The password of `sa`.
    pub const PASSWORD: &str = "Simulated-1";

    pub fn start(options: Options) -> Self {
        let logins = [("sa".into(), Login { password: Self::PASSWORD.into(), sees_state: true })].into();
        let server = Server {
            options,
            logins,
            is_agent_running: true,
            largest_replicated_value: Some(65_536),
            ..Server::default()
        };
        let state = State { server, databases: [("master".into(), Database::new(1, "master"))].into(), lagging: None };
        let simulator = Self {
            shared: Arc::new(Shared { state: state.into(), released: Condvar::new(), clients: Mutex::default() }),
        };
        let port = simulator.listen(Role::Primary);
        simulator.shared.state.lock().server.port = port;
        simulator.repeat(SCAN_EVERY, |shared| {
            let State { server, databases, .. } = &mut *shared.state.lock();
            let is_running = |own: &&mut Database| own.cdc.as_ref().is_some_and(|cdc| cdc.is_due(server.local()));
            databases
                .values_mut()
                .filter(is_running)
                .filter(|_| server.is_agent_running)
                .for_each(|own| own.capture(server.local()));
        });
        simulator
    }

    pub fn port(&self) -> u16 {
        self.shared.state.lock().server.port
    }

    /// In PEM: the authority of the server's certificate, which names `localhost`, and another one.
    pub fn authorities(&self) -> (&'static str, &'static str) {
        (&CERTIFICATES.authority, &CERTIFICATES.stranger)
    }

    /// Returns a port that redirects to the server.
    pub fn add_gateway(&self) -> u16 {
        self.listen(Role::Gateway)
    }

    /// Returns the port of a readable secondary, to which the server routes clients with a read-only intent.
    pub fn add_replica(&self) -> u16 {
        let port = self.listen(Role::Replica);
        *self.shared.state.lock().server.replica_port.insert(port)
    }

    /// Makes the replica show an earlier state, or with `None` keep up again.
    pub fn hold_replica_at(&self, state: Option<Backup>) {
        self.shared.state.lock().lagging = state.map(|backup| backup.0);
    }

    /// Returns the UDP port of a SQL Server Browser that knows the server by this instance name.
    pub fn add_browser(&self, instance: &str) -> u16 {
        let socket = UdpSocket::bind((self.address(), 0)).expect("a port");
        let port = socket.set_nonblocking(true).and_then(|()| socket.local_addr()).expect("it is bound").port();
        let (asked, answer) =
            (format!("\x04{instance}"), format!("ServerName;HOST;InstanceName;{instance};tcp;{};;", self.port()));
        self.repeat(Duration::from_millis(5), move |_| {
            let mut request = [0; 64];
            if let Some((_, client)) =
                socket.recv_from(&mut request).ok().filter(|_| request.starts_with(asked.as_bytes()))
            {
                _ = socket.send_to(&[&[5, answer.len() as u8, 0], answer.as_bytes()].concat(), client);
            }
        });
        port
    }

    /// The one Entra token that is valid from now on. It logs in as `sa`.
    pub fn accept_token(&self, token: &str) {
        self.shared.state.lock().server.token = Some(token.into());
    }

    pub fn set_agent_running(&self, is_running: bool) {
        self.shared.state.lock().server.is_agent_running = is_running;
    }

    /// Makes the capture job begin a scan that does not end, or lets it go on.
    pub fn set_capture_blocked(&self, database: &str, is_blocked: bool) {
        let State { server, databases, .. } = &mut *self.shared.state.lock();
        let cdc = databases.get_mut(database).and_then(|own| own.cdc.as_mut()).expect("it has CDC");
        cdc.blocked_since = is_blocked.then(|| server.local());
    }

    pub fn advance_clock(&self, minutes: i64) {
        self.shared.state.lock().server.skew += minutes * MINUTE;
    }

    /// Sets the clock to an RFC 3339 time, from which it runs on.
    pub fn set_clock(&self, time: &str) {
        let micros = chrono::DateTime::parse_from_rfc3339(time).expect("a time").timestamp_micros();
        let server = &mut self.shared.state.lock().server;
        server.skew += ticks(micros) - server.utc();
    }

    /// Befalls the next request that holds all these phrases.
    pub fn arrange(&self, phrases: &[&str], mishap: Mishap) {
        self.shared.state.lock().server.mishaps.push((phrases.iter().map(ToString::to_string).collect(), mishap));
    }

    pub fn has_pending_mishaps(&self) -> bool {
        !self.shared.state.lock().server.mishaps.is_empty()
    }

    /// The text of each request since the last call. The first call starts the recording.
    pub fn take_requests(&self) -> Vec<String> {
        self.shared.state.lock().server.requests.replace(Vec::new()).unwrap_or_default()
    }

    /// Runs statements as `sa` without a connection, which is quicker for very many.
    pub fn run(&self, database: &str, sql: &str) {
        self.shared.run(database, sql);
    }

    pub fn back_up(&self) -> Backup {
        Backup(self.shared.state.lock().databases.clone())
    }

    /// `RESTORE` starts a new recovery fork. A disk that is put back does not.
    pub fn restore(&self, mut backup: Backup, is_new_fork: bool) {
        self.disconnect_all();
        backup
            .0
            .values_mut()
            .filter(|_| is_new_fork)
            .for_each(|database| database.fork = fastrand::u128(..).to_le_bytes());
        self.shared.state.lock().databases.extend(backup.0);
    }

    pub fn disconnect_all(&self) {
        self.shared
            .clients
            .lock()
            .drain(..)
            .filter_map(|tcp| tcp.upgrade())
            .for_each(|tcp| _ = tcp.shutdown(Shutdown::Both));
    }

    fn address(&self) -> IpAddr {
        self.shared.state.lock().server.options.address
    }

    fn listen(&self, role: Role) -> u16 {
        let listener = TcpListener::bind((self.address(), 0)).expect("a port");
        let port = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).expect("it is bound").port();
        self.repeat(Duration::from_millis(2), move |shared| {
            while let Ok((tcp, _)) = listener.accept() {
                let (tcp, shared) = (Arc::new(tcp), shared.clone());
                shared.clients.lock().push(Arc::downgrade(&tcp));
                let serve = move || {
                    connection::serve(tcp.set_nonblocking(false).and_then(|()| tcp.try_clone())?, &shared, role)
                };
                thread::Builder::new().stack_size(STACK_BYTES).spawn(serve).expect("a thread");
            }
        });
        port
    }

    /// Runs a step on a thread of its own, until the simulator and its clients are gone.
    fn repeat(&self, pause: Duration, step: impl Fn(&Arc<Shared>) + Send + 'static) {
        let shared = Arc::downgrade(&self.shared);
        thread::spawn(move || {
            while shared.upgrade().map(|shared| step(&shared)).is_some() {
                thread::sleep(pause);
            }
        });
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.disconnect_all();
    }
}

impl Server {
    fn utc(&self) -> i64 {
        ticks(UNIX_EPOCH.elapsed().expect("it is later").as_micros() as i64) + self.skew
    }

    fn offset(&self) -> i16 {
        zone::offset(self.options.zone, self.utc()).expect("a known zone")
    }

    fn local(&self) -> i64 {
        self.utc() + i64::from(self.offset()) * MINUTE
    }
}

fn ticks(micros_since_1970: i64) -> i64 {
    719_162 * DAY + 10 * micros_since_1970
}

fn fault(number: u32, message: impl Into<String>) -> Fault {
    Fault { number, message: message.into() }
}

fn unsupported(what: impl Display) -> Fault {
    fault(102, format!("The simulator does not understand this: {what}"))
}
