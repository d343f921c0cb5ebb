//! Pins one source's streams as they stood together at a time.

use rowtide_core::{Error, Offset, Result};
use rowtide_store::{Head, Stream};

use crate::pin::Pins;
use crate::{Found, spell_time};

pub fn pin(streams: &[&Found], time: i64, allow_incomplete: bool, pins: &mut Pins) -> Result<()> {
    let (head, spelled) = (&streams[0].head, spell_time(time));
    let Some(offset) = head.offset_at(time)? else { return Err(too_early(head, &streams[0].key().0, &spelled)?) };
    if time > head.captured_at {
        let (source, known) = (streams[0].key().0, spell_time(head.captured_at));
        pins.notes.push(format!("source {source} is read as of {known}, its last capture"));
    }
    for found in streams {
        let mut generations = head.catalog.streams.values().filter(|it| it.table.name == found.stream.table.name);
        let Some(stream) = generations.find(|stream| stream.is_current_at(offset)) else {
            return Err(Error::failed(format!("{} was not captured yet at {spelled}", found.stream.name()))
                .cure("ask for a later time"));
        };
        // Nothing is known of the time since a source stopped.
        let is_unknown = time > head.moment.time && found.trouble().is_some();
        let absence = stream.absences.iter().rfind(|it| it.after < time && it.until.is_none_or(|until| time < until));
        if let Some(absence) = absence {
            let (name, known) = (stream.name(), spell_time(absence.after));
            if time >= absence.noticed && !allow_incomplete {
                return Err(Error::failed(format!("{name} was not being captured at {spelled}"))
                    .cure(format!("ask for '{known}', or pass --allow-incomplete to read its last rows before then")));
            }
            pins.notes.push(format!("{name} ceased to be captured after {known}, so later changes may be missing"));
        }
        if is_unknown || !stream.is_complete_at(offset) {
            let error = Error::failed(format!("{} was incomplete at {spelled}", stream.name()));
            if !allow_incomplete {
                return Err(error
                    .cure(nearest_complete(head, stream, offset) + "pass --allow-incomplete to read what was there"));
            }
            pins.notes.push(error.message);
        }
        if let Some(gap) = stream.gaps.iter().find(|gap| gap.after.offset == offset && gap.after.time < time) {
            let (name, known) = (stream.name(), spell_time(gap.after.time));
            pins.notes
                .push(format!("{name} is read as of {known}. It was reconciled next, so later changes have no time"));
        }
        let hidden =
            stream.hidden_names().map(|column| format!("{}.{column} is null, as a rule now hides it", stream.name()));
        pins.notes.extend(hidden);
        pins.offsets.insert(found.key(), offset);
        pins.earlier.insert(found.key(), Found { head: head.clone(), stream: stream.clone() });
    }
    Ok(())
}

fn too_early(head: &Head, source: &str, time: &str) -> Result<Error> {
    let cause = match head.horizon().time {
        0 => format!("source {source} was not captured yet at {time}"),
        _ => format!("{time} is outside the archive's retention for source {source}"),
    };
    let start = head.first_commit()?.unwrap_or(head.moment);
    Ok(Error::failed(cause).cure(format!("ask for '{}' or later", spell_time(start.time))))
}

/// The start of a cure that names the complete moments on either side.
fn nearest_complete(head: &Head, stream: &Stream, offset: Offset) -> String {
    let gap = stream
        .gaps
        .iter()
        .rfind(|gap| gap.after.offset <= offset)
        .filter(|gap| gap.until.is_none_or(|until| offset < until.offset));
    let edges = gap.map_or([Some(head.moment), None], |gap| [Some(gap.after), gap.until]).into_iter().flatten();
    let complete = edges.filter(|at| stream.is_complete_at(at.offset) && at.offset >= head.horizon().offset);
    complete.map(|at| format!("ask for '{}', or ", spell_time(at.time))).collect()
}
