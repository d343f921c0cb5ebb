//! A TCP proxy whose open connections can go silent without closing, as behind a firewall that has forgotten them.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub struct Proxy {
    pub port: u16,
    era: Arc<AtomicU64>,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), era: Arc::default() };
        let era = proxy.era.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                pump(near.try_clone().unwrap(), far.try_clone().unwrap(), era.clone());
                pump(far, near, era.clone());
            }
        });
        proxy
    }

    /// New connections still work.
    pub fn go_silent(&self) {
        self.era.fetch_add(1, Ordering::SeqCst);
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, era: Arc<AtomicU64>) {
    let born = era.load(Ordering::SeqCst);
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let (mut buffer, is_open) = (vec![0; 1 << 16], || era.load(Ordering::SeqCst) == born);
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if is_open() && to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        if is_open() {
            to.shutdown(Shutdown::Both).ok();
        } else {
            std::mem::forget((from, to));
        }
    });
}
