//! A transactional target that holds state or history, and keeps each of its commits for the audit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use rowtide_core::{
    Contents, Error, Finding, Key, Operation, Result, Rows, Sink, SinkConnector, StreamId, StreamSchema,
};

use crate::database::{Row, from_rows, index_of, to_arrays};
use crate::world::World;

#[derive(Clone)]
pub struct FakeSink {
    pub world: Arc<World>,
    pub holds_state: bool,
    pub isolates: bool,
    pub target: Arc<Mutex<Target>>,
}

#[derive(Default)]
pub struct Target {
    pub stored: Stored,
    /// What each commit left, since the audit last looked.
    pub commits: Vec<Stored>,
    /// A table that takes no row whose id ends in this digit.
    pub rejects: Option<(usize, char)>,
    /// Whether a rejection waits for the flush or the commit.
    pub buffers: bool,
    epoch: u64,
    /// Only the session opened last may commit.
    turn: u64,
}

#[derive(Clone, Default)]
pub struct Stored {
    pub progress: Option<String>,
    /// By their index in the model. Where history is held, a table is what a consumer makes of it.
    pub tables: BTreeMap<usize, Replica>,
    /// The offsets received of each generation, where history is held.
    pub history: BTreeMap<StreamId, Vec<i64>>,
}

#[derive(Clone)]
pub struct Replica {
    pub schema: Arc<StreamSchema>,
    pub rows: Arc<BTreeMap<Key, Row>>,
    pub is_damaged: bool,
    last_offset: i64,
}

#[async_trait]
impl SinkConnector for FakeSink {
    fn holds_state(&self) -> bool {
        self.holds_state
    }

    async fn check(&self, _streams: &[StreamSchema]) -> Vec<Finding> {
        unreachable!("the runner checks nothing")
    }

    async fn open_sink(&self, epoch: u64) -> Result<(Box<dyn Sink>, Option<String>)> {
        self.world.reach("open_sink")?;
        let mut target = self.target.lock();
        self.world.require(epoch >= target.epoch, || format!("epoch {epoch} came after {}", target.epoch));
        (target.epoch, target.turn) = (epoch, target.turn + 1);
        let session = Session { sink: self.clone(), turn: target.turn, pending: Vec::new(), is_rejected: false };
        Ok((Box::new(session), target.stored.progress.clone()))
    }

    async fn read_back(&self, schema: &StreamSchema) -> Result<Option<Box<dyn Contents>>> {
        let stored = &self.target.lock().stored;
        let replica = stored.tables.get(&index_of(&schema.table)).filter(|it| it.schema.stream == schema.stream);
        Ok(replica.map(|replica| {
            let values = to_arrays(&schema.columns, &replica.rows.values().cloned().collect::<Vec<_>>());
            Box::new(ReadBack { progress: stored.progress.clone(), values: Some(values) }) as _
        }))
    }
}

struct Session {
    sink: FakeSink,
    turn: u64,
    pending: Vec<Call>,
    is_rejected: bool,
}

enum Call {
    Declare(Arc<StreamSchema>, bool),
    Write(Box<Rows>),
}

#[async_trait]
impl Sink for Session {
    async fn declare(&mut self, schema: &StreamSchema, reload: bool) -> Result<()> {
        self.pending.push(Call::Declare(schema.clone().into(), reload));
        Ok(())
    }

    async fn write(&mut self, batches: &[Rows]) -> Result<()> {
        self.sink.world.reach("write")?;
        let Target { rejects, buffers, .. } = *self.sink.target.lock();
        for rows in batches {
            if let Some((_, digit)) = rejects.filter(|(table, _)| *table == index_of(&rows.schema.table)) {
                let is_bad = |(_, row): &(Key, Row)| row.contains_key("amount") && row["id"].ends_with(digit);
                self.is_rejected |= from_rows(rows).iter().any(is_bad);
            }
            self.pending.push(Call::Write(rows.clone().into()));
        }
        if buffers { Ok(()) } else { self.flush().await }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.is_rejected { Err(Error::attention("a row breaks a constraint")) } else { Ok(()) }
    }

    async fn commit(&mut self, progress: &str) -> Result<()> {
        self.flush().await?;
        let target = &mut *self.sink.target.lock();
        if target.turn != self.turn {
            return Err(Error::failed("another writer has opened the sink"));
        }
        self.pending.drain(..).for_each(|call| self.sink.apply(&mut target.stored, call));
        target.stored.progress = Some(progress.into());
        target.commits.push(target.stored.clone());
        self.sink.world.reach("applied")
    }
}

impl FakeSink {
    /// Deletes, changes and adds rows behind the runner's back, and says how many.
    pub fn damage(&self, table: usize, rng: &mut Rng) -> u64 {
        let stored = &mut self.target.lock().stored;
        let replica = stored.tables.get_mut(&table).unwrap();
        let (schema, rows, mut count) = (&replica.schema, Arc::make_mut(&mut replica.rows), 0);
        let last_key = &schema.columns[*schema.key_indexes().last().unwrap()].name;
        for (mut key, mut row) in rows.clone() {
            match rng.u8(..12) {
                0 => drop(rows.remove(&key)),
                1 => drop(Arc::make_mut(rows.get_mut(&key).unwrap()).insert("body".into(), "damaged".into())),
                2 => {
                    *key.last_mut().unwrap() = (1000 + count).to_string();
                    Arc::make_mut(&mut row).insert(last_key.clone(), (1000 + count).to_string());
                    rows.insert(key, row);
                }
                _ => continue,
            }
            count += 1;
        }
        replica.is_damaged = true;
        count
    }

    fn apply(&self, stored: &mut Stored, call: Call) {
        match call {
            Call::Declare(schema, reload) => {
                let empty = Replica { schema: schema.clone(), rows: Arc::default(), is_damaged: false, last_offset: 0 };
                let replica = stored.tables.entry(index_of(&schema.table)).or_insert(empty.clone());
                let is_known = replica.schema.stream == schema.stream && replica.schema.version <= schema.version;
                self.world.require(reload || is_known, || format!("{} changed without a reload", schema.name()));
                *replica = if reload && self.holds_state { empty } else { Replica { schema, ..replica.clone() } };
            }
            Call::Write(rows) => {
                let replica = stored.tables.get_mut(&index_of(&rows.schema.table)).expect("it was declared");
                self.world.require(replica.schema == rows.schema, || "rows came in an undeclared shape".into());
                for (index, (key, row)) in from_rows(&rows).into_iter().enumerate() {
                    match rows.operation(index) {
                        Operation::Delete => Arc::make_mut(&mut replica.rows).remove(&key),
                        _ => Arc::make_mut(&mut replica.rows).insert(key, row),
                    };
                    let offset = rows.offsets.value(index);
                    if !self.holds_state {
                        self.world.require(offset >= replica.last_offset, || format!("offset {offset} came late"));
                        stored.history.entry(rows.schema.stream).or_default().push(offset);
                    }
                    replica.last_offset = offset;
                }
            }
        }
    }
}

struct ReadBack {
    progress: Option<String>,
    values: Option<Vec<ArrayRef>>,
}

#[async_trait]
impl Contents for ReadBack {
    fn progress(&self) -> Option<&str> {
        self.progress.as_deref()
    }

    async fn next(&mut self) -> Result<Option<Vec<ArrayRef>>> {
        Ok(self.values.take())
    }
}
