//! Turns a column into its values' text. No server spells every type as a stream does, so the values pass through
//! Rowtide, into a spare column that then takes the old one's place.

use std::io::Seek;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use rowtide_core::{At, Column, ColumnId, Error, Operation, Result, Rows, StreamSchema, text};
use tokio::sync::mpsc;

use super::{Chunks, Connection, Layout};
use crate::{Claim, Collector, Held, Policy, Start};

/// Fills a spare column for each that `wanted` makes text, and changes the claim so that its plan swaps them in.
/// Doing it again after a crash is harmless.
pub async fn prepare_widening(
    connection: &mut impl Connection,
    policy: &Policy,
    claim: &mut Claim,
    schema: &StreamSchema,
    wanted: &[Held],
) -> Result<()> {
    let (Start::Resume, Some(found), Some(record)) = (claim.start, &claim.found, &mut claim.current) else {
        return Ok(());
    };
    // The spare columns are written under ids that no stream has.
    let spare_id = |id: ColumnId| ColumnId(id.0 | 1 << 31);
    let is_widened = |held: &Held| !held.as_text && wanted.iter().any(|new| new.id == held.id && new.as_text);
    let widened: Vec<Held> = record.columns.iter().filter(|held| is_widened(held)).cloned().collect();
    if widened.is_empty() {
        return Ok(());
    }
    let (mut reading, mut writing, mut held) = (schema.clone(), schema.clone(), record.columns.clone());
    reading.columns.retain(|column| schema.key.contains(&column.id) || widened.iter().any(|old| old.id == column.id));
    for column in &mut reading.columns {
        column.widened &= !widened.iter().any(|old| old.id == column.id);
    }
    writing.columns = reading.project(&reading.key_indexes()).columns;
    let mut spares = Vec::new();
    for (old, index) in widened.iter().filter_map(|old| Some((old, schema.index_of(old.id)?))) {
        let spare = Held { name: format!("_rowtide_text_{}", old.id.0), ..wanted[index].clone() };
        if !found.columns.iter().any(|(name, _)| *name == spare.name) {
            connection.add_column(&claim.name, &spare, &old.name).await?;
        }
        writing.columns.push(Column { id: spare_id(old.id), ..schema.columns[index].clone() });
        held.push(Held { id: spare_id(old.id), ..spare.clone() });
        spares.push(spare);
    }

    // A connection cannot write while it reads, so the values wait in a nameless file.
    let (layout, folder) = (Layout::new(claim.name.clone(), &writing, &held), std::env::temp_dir());
    let (sender, mut receiver) = mpsc::channel(1);
    let (chunks, mut file) =
        (Chunks { collector: Collector::new(&reading, record), sender }, tempfile::tempfile().at(&folder)?);
    let spool = async {
        let shape = Arc::new(arrow::datatypes::Schema::new(layout.schema.fields()));
        let mut writer = StreamWriter::try_new_buffered(&mut file, &shape)?;
        while let Some(values) = receiver.recv().await {
            let key = reading.key_indexes().into_iter().map(|index| values[index].clone());
            let texts = widened.iter().filter_map(|old| Some(text::widen(&values[reading.index_of(old.id)?])));
            writer.write(&RecordBatch::try_new(shape.clone(), key.chain(texts).collect())?)?;
        }
        Ok::<_, Error>(writer.finish()?)
    };
    futures::try_join!(chunks.fill(connection, &claim.name), spool)?;
    file.rewind().at(&folder)?;
    for batch in StreamReader::try_new_buffered(file, None)? {
        let rows = Rows::scanned(&layout.schema, batch?.columns().to_vec(), Operation::Update, 0);
        layout.write(connection, policy, &rows).await?;
    }

    record.columns.iter_mut().filter(|held| is_widened(held)).for_each(|held| held.id = spare_id(held.id));
    record.columns.extend(spares);
    Ok(())
}
