//! A blocking connection, which can also be used inside an asynchronous test.

use std::sync::LazyLock;

use tiberius::{ColumnData, Config};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

pub type Client = tiberius::Client<Compat<TcpStream>>;

/// The rows of all of a batch's results, as text. A bit is `0` or `1`, and bytes are hex digits. Dates and times are
/// the driver's own numbers, unless the query converts them.
pub type Rows = Vec<Vec<Option<String>>>;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a runtime"));

pub struct Session {
    client: Client,
}

impl Session {
    pub(super) fn connect(config: Config) -> Self {
        let connecting = async {
            let tcp = TcpStream::connect(config.get_addr()).await?;
            tcp.set_nodelay(true)?;
            Client::connect(config, tcp.compat_write()).await
        };
        Self { client: block_on(connecting).expect("the server takes the login") }
    }

    #[track_caller]
    pub fn sql(&mut self, batch: &str) -> Rows {
        self.try_sql(batch).unwrap_or_else(|error| panic!("{error}\nin: {batch:.2000}"))
    }

    pub fn try_sql(&mut self, batch: &str) -> tiberius::Result<Rows> {
        let results = block_on(async { self.client.simple_query(batch).await?.into_results().await })?;
        Ok(results.into_iter().flatten().map(|row| row.into_iter().map(text).collect()).collect())
    }
}

fn block_on<T: Send>(future: impl Future<Output = T> + Send) -> T {
    std::thread::scope(|scope| scope.spawn(|| RUNTIME.block_on(future)).join().expect("it does not panic"))
}

fn text(value: ColumnData<'_>) -> Option<String> {
    Some(match value {
        ColumnData::String(text) => text?.into(),
        ColumnData::Bit(bit) => u8::from(bit?).to_string(),
        ColumnData::U8(number) => number?.to_string(),
        ColumnData::I16(number) => number?.to_string(),
        ColumnData::I32(number) => number?.to_string(),
        ColumnData::I64(number) => number?.to_string(),
        ColumnData::F32(number) => number?.to_string(),
        ColumnData::F64(number) => number?.to_string(),
        ColumnData::Guid(id) => id?.to_string(),
        ColumnData::Binary(bytes) => hex::encode(bytes?),
        ColumnData::Xml(xml) => xml?.to_string(),
        ColumnData::Numeric(number) => {
            let (number, scale) = (number?.value(), usize::from(number?.scale()));
            let digits = format!("{:0width$}", number.abs(), width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            format!("{}{whole}.{fraction}", if number < 0 { "-" } else { "" }).trim_end_matches('.').into()
        }
        time => Some(format!("{time:?}")).filter(|debugged| !debugged.ends_with("(None)"))?,
    })
}
