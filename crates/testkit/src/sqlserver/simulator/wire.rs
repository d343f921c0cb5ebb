//! TDS packets, and TLS in both its places: inside the pre-login packets, or around everything (TDS 8).

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use bytes::BufMut;
use rustls::{ServerConfig, ServerConnection, Stream};

pub const BATCH: u8 = 1;
pub const RPC: u8 = 3;
const RESULT: u8 = 4;
pub const BULK_LOAD: u8 = 7;
pub const PRELOGIN: u8 = 0x12;
const HEADER: usize = 8;

pub struct Wire {
    tcp: TcpStream,
    tls: Option<ServerConnection>,
    pub packet_size: usize,
    /// The part of the answer that has not been sent.
    pub out: Vec<u8>,
}

impl Wire {
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        Ok(Self { tcp, tls: None, packet_size: 4096, out: Vec::new() })
    }

    /// Whether the client began with a TLS record, in which case all is encrypted from now on.
    pub fn accept_strict(&mut self, config: &Arc<ServerConfig>) -> io::Result<bool> {
        let mut first = [0];
        self.tcp.peek(&mut first)?;
        self.tls =
            (first == [0x16]).then(|| ServerConnection::new(config.clone())).transpose().map_err(io::Error::other)?;
        Ok(self.tls.is_some())
    }

    pub fn handshake(&mut self, config: &Arc<ServerConfig>) -> io::Result<()> {
        let mut tls = ServerConnection::new(config.clone()).map_err(io::Error::other)?;
        while tls.is_handshaking() {
            let records = self.receive()?.1;
            let mut records = &records[..];
            while !records.is_empty() {
                tls.read_tls(&mut records)?;
                tls.process_new_packets().map_err(io::Error::other)?;
            }
            while tls.wants_write() {
                tls.write_tls(&mut self.out)?;
            }
            if !self.out.is_empty() {
                self.send(PRELOGIN, true)?;
            }
        }
        self.tls = Some(tls);
        Ok(())
    }

    /// A whole message and its type.
    pub fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let (mut header, mut message) = ([0; HEADER], Vec::new());
        while header[1] & 1 == 0 {
            self.read(&mut header)?;
            let start = message.len();
            message.resize(start + usize::from(u16::from_be_bytes([header[2], header[3]])) - HEADER, 0);
            self.read(&mut message[start..])?;
        }
        Ok((header[0], message))
    }

    /// Sends the answer's full packets, and with `is_last` all of it.
    pub fn answer(&mut self, is_last: bool) -> io::Result<()> {
        self.send(RESULT, is_last)
    }

    fn send(&mut self, kind: u8, is_last: bool) -> io::Result<()> {
        let (room, mut packets) = (self.packet_size - HEADER, Vec::new());
        let length = if is_last { self.out.len() } else { self.out.len().saturating_sub(1) / room * room };
        for (index, payload) in self.out[..length].chunks(room).enumerate() {
            packets.extend([kind, u8::from(is_last && (index + 1) * room >= length)]);
            packets.put_u16((HEADER + payload.len()) as u16);
            packets.extend([0, 51, 1, 0]);
            packets.extend(payload);
        }
        self.out.drain(..length);
        match &mut self.tls {
            Some(tls) => {
                let mut stream = Stream::new(tls, &mut self.tcp);
                stream.write_all(&packets).and_then(|()| stream.flush())
            }
            None => self.tcp.write_all(&packets),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.tcp).read_exact(buffer),
            None => self.tcp.read_exact(buffer),
        }
    }
}
