//! `rowtide demo`: the real config, runner, socket and SQL, on a SQLite database in a temporary folder.

use std::path::Path;
use std::time::Duration;

use rowtide_core::{At, Error, Result};
use rowtide_sql::{Format, Reading};
use rowtide_sqlite::demo::WorkOrders;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::sleep;

use super::Request;
use super::query::Query;
use super::run::{Service, Signals};
use super::tail::{self, Start, Tail};
use crate::config::Config;
use crate::console::print;
use crate::socket;

const CONFIG: &str = r#"data_dir = "data"

[server]
listen = "127.0.0.1:0"

[sources.plant]
type = "sqlite"
url = "sqlite://plant.db"
install_triggers = true
"#;
const STREAM: &str = "plant.main.work_orders";
const STEPS: usize = 24;
const PAUSE: Duration = Duration::from_millis(300);

pub async fn demo(keep_running: bool) -> Result<u8> {
    let mut signals = Signals::new();
    let folder = tempfile::Builder::new().prefix("rowtide-demo-").tempdir().at(&std::env::temp_dir())?;
    let (database, path) = (folder.path().join("plant.db"), folder.path().join("rowtide.toml"));
    let mut orders = WorkOrders::create(&database)?;
    std::fs::write(&path, CONFIG).at(&path)?;
    let config = Config::load(&path)?;
    let service = Service::start(config.clone()).await?;
    let showing = async {
        show(&service, &config, &mut orders).await?;
        if keep_running {
            return go_on(&path, &mut orders).await;
        }
        print("\nNext: `rowtide demo --keep-running` to query it yourself, or `rowtide init URL` for your database.\n")
    };
    let outcome = tokio::select! {
        outcome = showing => outcome.map(|_| 0),
        () = signals.next() => Ok(0),
    };
    service.stop().await;
    outcome
}

async fn show(service: &Service, config: &Config, orders: &mut WorkOrders) -> Result<()> {
    print(format!(
        "An application keeps work orders in SQLite. Rowtide reads the rows that are there, then every change.\n\n\
         $ rowtide tail {STREAM}\n"
    ))?;
    service.caught_up().await?;
    let (mut tailing, own) = (JoinSet::new(), config.clone());
    let everything = Tail { stream: STREAM.into(), start: Start::Last(u64::MAX), json: false };
    tailing.spawn(async move { tail::follow(&own, everything).await });
    for _ in 0..STEPS {
        sleep(PAUSE).await;
        block_in_place(|| orders.step())?;
    }
    service.caught_up().await?;
    sleep(PAUSE).await;
    tailing.shutdown().await;

    let latest = format!("SELECT * FROM {STREAM} ORDER BY id");
    let history = format!("SELECT __operation, count(*) AS n FROM changes('{STREAM}') GROUP BY 1 ORDER BY 1");
    let query = |sql: &str, format| Request::Query(Query { sql: sql.into(), format, reading: Reading::Complete });
    for (about, sql) in [("The stream keeps every change", &history), ("Its latest view is the table", &latest)] {
        let table = socket::text(config, query(sql, Format::Table)).await?;
        print(format!("\n{about}:\n\n$ rowtide query \"{sql}\"\n{table}"))?;
    }

    // No value in this table needs quotes.
    let (view, rows) = (socket::text(config, query(&latest, Format::Csv)).await?, orders.rows()?);
    let lines = [WorkOrders::COLUMNS.join(",")].into_iter().chain(rows.iter().map(|row| row.join(",")));
    if !view.lines().eq(lines) {
        return Err(Error::failed("the view differs from the table in SQLite, which is a bug in Rowtide"));
    }
    print(format!("\nChecked against SQLite: the view equals the source in all {} rows.\n", rows.len())).map(drop)
}

async fn go_on(path: &Path, orders: &mut WorkOrders) -> Result<bool> {
    let rowtide = format!("{} -c {}", std::env::current_exe().at(Path::new("rowtide"))?.display(), path.display());
    print(format!(
        "\nThe traffic goes on until Ctrl-C, which removes the folder. In another terminal, try:\n\n  \
         {rowtide} status\n  {rowtide} tail {STREAM}\n  \
         {rowtide} query 'SELECT status, sum(hours) FROM {STREAM} GROUP BY status'\n"
    ))?;
    loop {
        sleep(PAUSE).await;
        block_in_place(|| orders.step())?;
    }
}
