//! How a command reaches the process that owns the data folder.
//!
//! `run` listens on `socket` in the folder, which only its owner can enter. When nobody listens, the command takes the
//! folder's lock and talks to itself over a socket pair. So every command has one implementation and one code path.

mod client;
mod frame;
mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use client::{Ending, call, print, text};
use rowtide_core::Result;
use rowtide_store::Store;
pub use server::{Listener, Reply};
use tokio::net::UnixStream;

use crate::console;

const NAME: &str = "socket";
/// Every Unix takes a socket path that is this long.
const LONGEST_PATH: usize = 100;
const RETRY: Duration = Duration::from_millis(20);

pub enum Access {
    /// This process now owns the folder.
    Owner(Store),
    /// A `run` does.
    Guest(UnixStream),
}

/// Waits while the folder is held by a short command, or by a `run` that is starting or stopping.
pub async fn access(data_dir: &Path) -> Result<Access> {
    let mut quiet_since = Some(Instant::now());
    loop {
        if let Some(store) = Store::open(data_dir)? {
            return Ok(Access::Owner(store));
        }
        if let Ok(connection) = connect(data_dir).await {
            return Ok(Access::Guest(connection));
        }
        if quiet_since.take_if(|since| since.elapsed() > Duration::from_secs(1)).is_some() {
            console::note(&format!("waiting for another rowtide command to finish with {}", data_dir.display()));
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Fails at once if no `run` is listening.
pub async fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(address(data_dir, &File::open(data_dir)?)).await
}

/// A path too long for a socket's address is reached through the open folder instead.
fn address(data_dir: &Path, folder: &File) -> PathBuf {
    let path = data_dir.join(NAME);
    if path.as_os_str().len() <= LONGEST_PATH {
        path
    } else {
        format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).into()
    }
}
