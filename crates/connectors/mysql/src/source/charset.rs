//! Turns text from a column's character set into UTF-8, the same way for the log and for a scan.
//!
//! The server's tables differ from the web's (`latin1`, `sjis`, `big5` and others), so they are read from the server.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rowtide_core::Result;

use crate::connect::{literal, quote};
use crate::wire::Wire;

pub enum Charset {
    Utf8,
    Utf16 { is_little_endian: bool },
    Utf32,
    Table { letters: foldhash::HashMap<u32, char>, extends_ascii: bool, is_gb18030: bool },
}

/// The character sets that have been met.
#[derive(Default)]
pub struct Charsets(Mutex<HashMap<String, Arc<Charset>>>);

impl Charsets {
    /// Only after [`Self::load`].
    pub fn get(&self, name: &str) -> Option<Arc<Charset>> {
        self.0.lock().get(name).cloned()
    }

    pub async fn load(&self, wire: &mut Wire, name: &str) -> Result<()> {
        if self.get(name).is_some() {
            return Ok(());
        }
        let charset = match name {
            // A column with no character set has none of its own, and its text is the server's.
            "" | "utf8" | "utf8mb3" | "utf8mb4" => Charset::Utf8,
            "ucs2" | "utf16" | "utf16le" => Charset::Utf16 { is_little_endian: name == "utf16le" },
            "utf32" => Charset::Utf32,
            _ => read_table(wire, name).await?,
        };
        self.0.lock().insert(name.into(), Arc::new(charset));
        Ok(())
    }
}

impl Charset {
    /// `None` if the bytes are not text in this character set, or Unicode has no letter for them.
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8], scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        match self {
            Self::Utf8 | Self::Table { extends_ascii: true, .. } if bytes.is_ascii() => Some(bytes),
            Self::Utf8 => simdutf8::basic::from_utf8(bytes).is_ok().then_some(bytes),
            _ => {
                scratch.clear();
                self.convert(bytes, |letter| scratch.extend(letter.encode_utf8(&mut [0; 4]).bytes()))?;
                Some(scratch)
            }
        }
    }

    fn convert(&self, mut bytes: &[u8], mut write: impl FnMut(char)) -> Option<()> {
        match self {
            Self::Utf8 => str::from_utf8(bytes).ok()?.chars().for_each(write),
            Self::Utf16 { is_little_endian } => {
                let (units, []) = bytes.as_chunks() else { return None };
                let read = if *is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                char::decode_utf16(units.iter().copied().map(read))
                    .try_for_each(|letter| letter.ok().map(&mut write))?;
            }
            Self::Utf32 => {
                let (units, []) = bytes.as_chunks() else { return None };
                units.iter().try_for_each(|unit| char::from_u32(u32::from_be_bytes(*unit)).map(&mut write))?;
            }
            Self::Table { letters, is_gb18030, .. } => {
                while !bytes.is_empty() {
                    let find = |width| Some((width, *letters.get(&(crate::input::big(bytes.get(..width)?) as u32))?));
                    let (width, letter) =
                        (1..=3).find_map(find).or_else(|| four_bytes(bytes).filter(|_| *is_gb18030))?;
                    write(letter);
                    bytes = &bytes[width..];
                }
            }
        }
        Some(())
    }
}

/// These follow a rule, and are too many to ask for.
fn four_bytes(bytes: &[u8]) -> Option<(usize, char)> {
    let code = bytes.get(..4).filter(|code| code[1].is_ascii_digit())?;
    Some((4, encoding_rs::GB18030.decode_without_bom_handling_and_without_replacement(code)?.chars().next()?))
}

/// Has the server convert every code of one byte, of two, and of the three that EUC-JP starts with 0x8f.
async fn read_table(wire: &mut Wire, name: &str) -> Result<Charset> {
    let sql = format!(
        "WITH RECURSIVE bytes (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM bytes WHERE n < 255), \
         widest AS (SELECT maxlen FROM information_schema.character_sets WHERE character_set_name = {}), \
         codes (n) AS (SELECT n FROM bytes \
            UNION ALL SELECT a.n * 256 + b.n FROM widest, bytes a, bytes b WHERE maxlen > 1 AND a.n > 127 AND b.n > 47 \
            UNION ALL SELECT 9371648 + a.n * 256 + b.n FROM widest, bytes a, bytes b \
                WHERE maxlen = 3 AND a.n > 160 AND b.n > 160) \
         SELECT n, CONVERT(CONVERT(CHAR(n) USING {}) USING utf8mb4) FROM codes",
        literal(name),
        quote(name)
    );
    let letter = |row: &Vec<String>| {
        let (code, letter): (u32, char) = (row[0].parse().ok()?, row[1].parse().ok()?);
        // That is what the server gives for a code that it cannot convert.
        (letter != '?' || code == u32::from('?')).then_some((code, letter))
    };
    let letters: foldhash::HashMap<u32, char> = wire.texts(&sql).await?.iter().filter_map(letter).collect();
    let extends_ascii = (0..128).all(|code| letters.get(&code).copied() == char::from_u32(code));
    Ok(Charset::Table { letters, extends_ascii, is_gb18030: name == "gb18030" })
}
