//! Groups small records by key hash in bounded memory, so that each group can be worked on alone.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rowtide_core::{At, Result};

const PARTITIONS: usize = 512;
/// 32 MB of records.
const RECORDS_IN_MEMORY: usize = if cfg!(test) { 100 } else { 1 << 20 };

/// A key hash and two numbers that mean something to the caller.
pub type Record = (u128, u64, u64);
type Packed = [u8; 32];

pub struct Partitions {
    dir: PathBuf,
    buffers: Vec<Vec<Packed>>,
    buffered: usize,
    /// Has no name, so a crash leaves nothing behind.
    spill: Option<File>,
    spilled_bytes: u64,
    /// For each partition, where its pieces start in the spill file and how many records they hold.
    pieces: Vec<Vec<(u64, usize)>>,
}

impl Partitions {
    pub fn new(dir: &Path) -> Self {
        let (buffers, pieces) = (vec![Vec::new(); PARTITIONS], vec![Vec::new(); PARTITIONS]);
        Self { dir: dir.into(), buffers, buffered: 0, spill: None, spilled_bytes: 0, pieces }
    }

    #[inline]
    pub fn push(&mut self, (hash, first, second): Record) -> Result<()> {
        let mut packed = [0; 32];
        packed[..16].copy_from_slice(&hash.to_le_bytes());
        packed[16..24].copy_from_slice(&first.to_le_bytes());
        packed[24..].copy_from_slice(&second.to_le_bytes());
        self.buffers[hash as usize % PARTITIONS].push(packed);
        self.buffered += 1;
        if self.buffered < RECORDS_IN_MEMORY { Ok(()) } else { self.spill() }
    }

    /// Folds each key's records, in the order they were pushed, into one state, and hands every state to `finish`.
    pub fn fold<State: Default>(
        self,
        mut step: impl FnMut(&mut State, u64, u64),
        mut finish: impl FnMut(State),
    ) -> Result<()> {
        let mut states = foldhash::HashMap::<u128, State>::default();
        for (pieces, rest) in self.pieces.iter().zip(self.buffers) {
            let mut apply = |records: &[Packed]| {
                for packed in records {
                    let ([hash, numbers], _) = packed.as_chunks::<16>() else { unreachable!() };
                    let numbers = u128::from_le_bytes(*numbers);
                    step(states.entry(u128::from_le_bytes(*hash)).or_default(), numbers as u64, (numbers >> 64) as u64);
                }
            };
            for (start, count) in pieces {
                let (file, mut records) = (self.spill.as_ref().expect("it holds pieces"), vec![[0; 32]; *count]);
                file.read_exact_at(records.as_flattened_mut(), *start).at(&self.dir)?;
                apply(&records);
            }
            apply(&rest);
            states.drain().for_each(|(_, state)| finish(state));
        }
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.dir).at(&self.dir)?),
        };
        for (buffer, pieces) in self.buffers.iter_mut().zip(&mut self.pieces).filter(|(buffer, _)| !buffer.is_empty()) {
            file.write_all(buffer.as_flattened()).at(&self.dir)?;
            pieces.push((self.spilled_bytes, buffer.len()));
            self.spilled_bytes += size_of_val(buffer.as_slice()) as u64;
            buffer.clear();
        }
        self.buffered = 0;
        Ok(())
    }
}
