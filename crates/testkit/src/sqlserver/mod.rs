//! SQL Server for tests: the server that `ROWTIDE_TEST_SQLSERVER_URL` names, or else a simulator.

mod client;
mod database;
mod simulator;

pub use client::{Client, Rows, Session};
pub use database::SqlServerDatabase;
use parking_lot::Mutex;
pub use simulator::{Backup, Edition, Mishap, Options, Simulator};

pub struct SqlServer {
    host: String,
    port: u16,
    user: String,
    password: String,
    /// The URL's parameters.
    query: String,
    simulator: Option<Simulator>,
    /// What is to be dropped from a real server.
    created: Mutex<Vec<String>>,
}

impl SqlServer {
    /// The URL is `sqlserver://user:password@host:port[?parameters]`, with no escapes, for a sysadmin.
    pub fn start() -> Self {
        let Ok(url) = std::env::var("ROWTIDE_TEST_SQLSERVER_URL") else { return Self::simulate(Options::default()) };
        let parse = || {
            let (login, rest) = url.split_once("://")?.1.rsplit_once('@')?;
            let ((user, password), (address, query)) =
                (login.split_once(':')?, rest.split_once('?').unwrap_or((rest, "")));
            let (host, port) = address.split('/').next()?.rsplit_once(':')?;
            Some(Self::new(host, port.parse().ok()?, user, password, query, None))
        };
        parse().expect("ROWTIDE_TEST_SQLSERVER_URL is sqlserver://user:password@host:port")
    }

    /// For a test that needs what no real server does on request.
    pub fn simulate(options: Options) -> Self {
        let host =
            if options.address.is_ipv6() { format!("[{}]", options.address) } else { options.address.to_string() };
        let query = if options.offers_tls { "" } else { "encrypt=false" };
        let simulator = Simulator::start(options);
        Self::new(&host, simulator.port(), "sa", Simulator::PASSWORD, query, Some(simulator))
    }

    pub fn simulator(&self) -> &Simulator {
        self.simulator.as_ref().expect("the server was made by `simulate`")
    }

    /// Returns the new database's name, which is `name` on a simulator and starts with it on a real server.
    pub fn create_database(&self, name: &str) -> String {
        let name = self.unique(name);
        self.sql("master", &format!("CREATE DATABASE [{name}]"));
        self.created.lock().push(format!("ALTER DATABASE [{name}] SET SINGLE_USER WITH ROLLBACK IMMEDIATE"));
        self.created.lock().push(format!("DROP DATABASE [{name}]"));
        name
    }

    /// Makes a login with no rights and its user in one database. Returns its name and its URL.
    pub fn create_user(&self, database: &str, name: &str) -> (String, String) {
        let (name, password) = (self.unique(name), "Reader-password-1");
        self.sql("master", &format!("CREATE LOGIN [{name}] WITH PASSWORD = '{password}'"));
        self.sql(database, &format!("CREATE USER [{name}] FOR LOGIN [{name}]"));
        self.created.lock().push(format!("DROP LOGIN [{name}]"));
        let url = self.url_as(&name, password, database);
        (name, url)
    }

    pub fn url(&self, database: &str) -> String {
        self.url_as(&self.user, &self.password, database)
    }

    pub fn session(&self, database: &str) -> Session {
        let mut config = tiberius::Config::new();
        config.host(&self.host);
        config.port(self.port);
        config.database(database);
        config.authentication(tiberius::AuthMethod::sql_server(&self.user, &self.password));
        config.trust_cert();
        config.command_timeout(Some(crate::PATIENCE));
        if self.query.contains("encrypt=false") {
            config.encryption(tiberius::EncryptionLevel::NotSupported);
        }
        Session::connect(config)
    }

    /// Runs one batch on a connection of its own.
    #[track_caller]
    pub fn sql(&self, database: &str, batch: &str) -> Rows {
        self.session(database).sql(batch)
    }

    fn new(host: &str, port: u16, user: &str, password: &str, query: &str, simulator: Option<Simulator>) -> Self {
        let [host, user, password, query] = [host, user, password, query].map(String::from);
        Self { host, port, user, password, query, simulator, created: Mutex::default() }
    }

    fn url_as(&self, user: &str, password: &str, database: &str) -> String {
        let Self { host, port, query, .. } = self;
        format!("sqlserver://{user}:{password}@{host}:{port}/{database}?{query}").trim_end_matches('?').into()
    }

    fn unique(&self, name: &str) -> String {
        if self.simulator.is_some() { name.into() } else { format!("{name}_{:08x}", fastrand::u32(..)) }
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        if self.simulator.is_none() {
            let mut session = self.session("master");
            self.created.get_mut().iter().for_each(|statement| drop(session.try_sql(statement)));
        }
    }
}
