//! A Postgres source, and installations that follow it.

use std::ops::Deref;
use std::sync::{Arc, Mutex};

use rowtide_testkit::{Options, Postgres, Product, Session, wait_for};

/// Servers between tests. A test has one to itself, since an open transaction would hold up another's new slot.
static IDLE: Mutex<Vec<Arc<Postgres>>> = Mutex::new(Vec::new());

const CLEAR: &str = r"
    SELECT format('DROP DATABASE %I WITH (FORCE)', datname) FROM pg_database
    WHERE NOT datistemplate AND datname <> 'postgres' \gexec
    DROP ROLE IF EXISTS reader";

/// The database `shop`, on a server that no other test is using.
pub struct Shop {
    pub server: Arc<Postgres>,
    is_reusable: bool,
}

/// An installation that captures a [`Shop`] as the source `shop`, into a replica on the same server.
pub struct Pipeline<'a> {
    shop: &'a Shop,
    product: Product,
    /// The replica's database.
    pub replica: String,
}

impl Shop {
    pub const READER_PASSWORD: &str = "reader-Pw-17";

    #[track_caller]
    pub fn new(setup: &str) -> Self {
        let idle = IDLE.lock().expect("nothing panics under it").pop();
        let settings = ["max_prepared_transactions = 5", "logical_decoding_work_mem = 64kB"].map(String::from).into();
        let server = idle.unwrap_or_else(|| Postgres::launch_with(Options { settings, ..Options::default() }).into());
        Self { server, is_reusable: true }.set_up(setup)
    }

    /// For a test that needs other settings, or that changes the server itself.
    #[track_caller]
    pub fn on(server: Postgres, setup: &str) -> Self {
        Self { server: server.into(), is_reusable: false }.set_up(setup)
    }

    #[track_caller]
    pub fn with_settings(settings: &[&str], setup: &str) -> Self {
        let settings = settings.iter().map(|line| line.to_string()).collect();
        Self::on(Postgres::launch_with(Options { settings, ..Options::default() }), setup)
    }

    #[track_caller]
    fn set_up(self, setup: &str) -> Self {
        self.server.create_database("shop");
        self.sql(setup);
        self
    }

    #[track_caller]
    pub fn sql(&self, script: &str) -> Vec<String> {
        self.server.sql("shop", script)
    }

    pub fn session(&self) -> Session {
        self.server.session("shop")
    }

    /// Waits until a query gives true.
    pub fn wait_until(&self, query: &str) {
        wait_for(query, || self.sql(query) == ["t"]);
    }

    pub fn major_version(&self) -> u32 {
        self.sql("SELECT current_setting('server_version_num')::int / 10000")[0].parse().expect("a number")
    }

    pub fn url(&self) -> String {
        self.server.url("shop")
    }

    /// Creates the user `reader`, who owns nothing, and returns its URL.
    pub fn add_reader(&self, attributes: &str) -> String {
        self.sql(&format!("CREATE ROLE reader LOGIN {attributes} PASSWORD '{}'", Self::READER_PASSWORD));
        self.server.url_as("reader", Self::READER_PASSWORD, "shop")
    }

    /// A config's section for the source `shop`.
    pub fn section(url: &str) -> String {
        format!("[sources.shop]\ntype = \"postgres\"\nurl = \"{url}\"\n")
    }

    /// An installation that has not run yet. `settings` follow the source's own, and may start further sections.
    pub fn pipeline(&self, settings: &str) -> Pipeline<'_> {
        let replica = format!("replica_{}", self.sql("SELECT count(*) FROM pg_database")[0]);
        self.server.create_database(&replica);
        let pipeline = Pipeline { shop: self, product: Product::empty(), replica };
        pipeline.reconfigure(&self.url(), settings);
        pipeline
    }

    /// An installation with default settings that has caught up.
    #[track_caller]
    pub fn followed(&self) -> Pipeline<'_> {
        let pipeline = self.pipeline("");
        pipeline.catch_up();
        pipeline
    }

    /// Panics unless the view of each table equals it.
    #[track_caller]
    pub fn assert_viewed(&self, product: &Product) {
        for table in self.server.tables("shop") {
            let view = product.call(&["query", "--format", "jsonl", &format!("SELECT * FROM shop.{table}")], 0);
            self.server.assert_rows("shop", &table, &view.stdout);
        }
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        if self.is_reusable && !std::thread::panicking() {
            self.wait_until("SELECT count(*) = 0 FROM pg_replication_slots WHERE active");
            self.server.sql("postgres", CLEAR);
            IDLE.lock().expect("nothing panics under it").push(self.server.clone());
        }
    }
}

impl Pipeline<'_> {
    pub fn reconfigure(&self, url: &str, settings: &str) {
        let sink = format!("[sinks.replica]\ntype = \"postgres\"\nurl = \"{}\"", self.shop.server.url(&self.replica));
        self.configure(&format!("{}{settings}\n{sink}", Shop::section(url)));
    }

    /// Catches up, and panics unless every view and the replica then equal the source.
    #[track_caller]
    pub fn assert_converges(&self) {
        self.catch_up();
        self.shop.assert_viewed(self);
        self.shop.server.assert_copied("shop", &self.shop.server, &self.replica);
    }

    #[track_caller]
    pub fn replica_sql(&self, script: &str) -> Vec<String> {
        self.shop.server.sql(&self.replica, script)
    }

    /// The lines of a query's CSV, without the header.
    #[track_caller]
    pub fn lines(&self, sql: &str) -> Vec<String> {
        self.call(&["query", "--format", "csv", sql], 0).stdout.lines().skip(1).map(String::from).collect()
    }
}

impl Deref for Pipeline<'_> {
    type Target = Product;

    fn deref(&self) -> &Product {
        &self.product
    }
}
