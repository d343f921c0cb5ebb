//! What crosses the socket. A frame is the length of a JSON message, the length of some raw bytes, and then both.

use std::io;

use rowtide_core::{Offset, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::commands::Request;
use crate::config::Config;

/// The one frame from a client. It then keeps the connection open, and closing it cancels the command.
#[derive(Serialize, Deserialize)]
pub struct Call {
    pub config: Config,
    pub request: Request,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    /// The raw bytes are for stdout. With an offset, a `tail` can go on from there.
    Output(Option<Offset>),
    /// A line for stderr.
    Note(String),
    /// The exit code.
    Done(Result<u8>),
}

pub async fn write(socket: &mut (impl AsyncWrite + Unpin), message: &impl Serialize, raw: &[u8]) -> io::Result<()> {
    let message = serde_json::to_vec(message)?;
    let lengths = [message.len(), raw.len()].map(|length| (length as u64).to_be_bytes());
    socket.write_all(&[lengths.as_flattened(), &message].concat()).await?;
    socket.write_all(raw).await
}

pub async fn read<T: DeserializeOwned>(socket: &mut (impl AsyncRead + Unpin)) -> io::Result<(T, Vec<u8>)> {
    let mut parts = [(socket.read_u64().await?, Vec::new()), (socket.read_u64().await?, Vec::new())];
    for (length, bytes) in &mut parts {
        if socket.take(*length).read_to_end(bytes).await? as u64 != *length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let [(_, message), (_, raw)] = parts;
    Ok((serde_json::from_slice(&message)?, raw))
}
