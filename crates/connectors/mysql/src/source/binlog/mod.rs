//! The binary log, from bytes to changes. Nothing here waits or knows a socket, so it can be fuzzed with no server.
//!
//! [`Reader`] checks and unpacks events, [`Assembler`] gathers those of one transaction, and [`Decoder`] turns a
//! committed transaction's row events into Arrow arrays.

mod decimal;
mod decode;
mod group;
mod header;
mod json;
mod json_diff;
mod reader;
mod rows;
mod table_map;
mod temporal;
mod value;

pub use decode::{Child, Decoder, Route};
pub use group::{Assembler, Ending, Group, Held};
pub use reader::{Coordinates, Packets, Reader, kind};
use rowtide_core::Error;
pub use table_map::{Logged, TableMap};
pub use value::{Codec, Scratch};

pub fn malformed() -> Error {
    Error::failed("an event of the binary log cannot be read").cure("report this, with the server's version")
}
