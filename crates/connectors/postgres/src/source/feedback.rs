//! Tells the server what is durable. It runs apart from the reading, so a slow disk never looks like a dead client.

use std::time::Duration;

use rowtide_core::{Result, now_micros};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::pgoutput;
use super::slot::Lsn;
use crate::wire::WireWriter;

/// Acks this close together are sent as one.
const GATHER: Duration = Duration::from_millis(20);
/// When nothing was sent for this long, the server is asked for a sign of life.
const HEARTBEAT: Duration = Duration::from_secs(1);

/// Sends each new value, and ends the stream after the last.
pub async fn run(mut writer: WireWriter, mut durable: watch::Receiver<Lsn>) -> Result<()> {
    loop {
        let change = timeout(HEARTBEAT, durable.changed()).await;
        let status = pgoutput::status(*durable.borrow_and_update(), now_micros(), change.is_err());
        writer.copy_data(&status).await?;
        match change {
            Ok(Err(_closed)) => return writer.copy_done().await,
            _ => sleep(GATHER).await,
        }
    }
}
