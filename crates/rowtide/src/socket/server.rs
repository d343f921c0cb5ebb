//! The owner's side of the socket.

use std::fs::{self, File};
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use rowtide_core::{At, Error, Offset, Result};
use tokio::io::AsyncReadExt;
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::frame::{self, Call, Response};
use super::{NAME, RETRY, address};
use crate::commands::Owner;

/// Serves commands until it is dropped.
pub struct Listener {
    path: PathBuf,
    accepting: tokio::task::JoinHandle<()>,
}

impl Listener {
    pub fn start(owner: Arc<Owner>) -> Result<Self> {
        let dir = owner.store().dir();
        let path = dir.join(NAME);
        // The lock is ours, so a socket that is there is one that a killed process left.
        fs::remove_file(&path).ok();
        let listener = File::open(dir).and_then(|folder| UnixListener::bind(address(dir, &folder))).at(&path)?;
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((connection, _)) => drop(connections.spawn(serve(connection, owner.clone()))),
                    Err(_) => tokio::time::sleep(RETRY).await,
                }
                while connections.try_join_next().is_some() {}
            }
        });
        Ok(Self { path, accepting })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.accepting.abort();
        fs::remove_file(&self.path).ok();
    }
}

/// Where a command's results go.
pub struct Reply(OwnedWriteHalf);

impl Reply {
    /// Text must be whole lines.
    pub async fn print(&mut self, output: impl AsRef<[u8]>) -> Result<()> {
        self.send(Response::Output(None), output.as_ref()).await
    }

    /// Prints what a stream holds up to an offset.
    pub async fn print_until(&mut self, output: &[u8], offset: Offset) -> Result<()> {
        self.send(Response::Output(Some(offset)), output).await
    }

    pub async fn note(&mut self, text: impl Into<String>) -> Result<()> {
        self.send(Response::Note(text.into()), &[]).await
    }

    async fn send(&mut self, response: Response, raw: &[u8]) -> Result<()> {
        frame::write(&mut self.0, &response, raw).await.map_err(|_| Error::failed("the client has gone"))
    }
}

pub(super) async fn serve(connection: UnixStream, owner: Arc<Owner>) {
    let (mut incoming, outgoing) = connection.into_split();
    let mut reply = Reply(outgoing);
    let outcome = match frame::read::<Call>(&mut incoming).await {
        Ok((Call { config, request }, _)) => tokio::select! {
            outcome = AssertUnwindSafe(request.execute(owner, config, &mut reply)).catch_unwind() => {
                outcome.unwrap_or_else(|_| Err(Error::failed("an internal error ended the command")))
            }
            _ = incoming.read_u8() => return,
        },
        Err(_) => Err(Error::failed("the running Rowtide is another release, and does not understand this command")
            .cure("restart `rowtide run`")),
    };
    reply.send(Response::Done(outcome), &[]).await.ok();
}
