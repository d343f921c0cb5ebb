//! Applies the steps that `binlog_row_value_options = PARTIAL_JSON` logs in place of a document.

use super::json::{DEEPEST, Json, write_lead};
use crate::input::Input;

const REPLACE: u8 = 0;
const REMOVE: u8 = 2;

/// A document that is taken apart only along the paths that change.
enum Node<'a> {
    Whole(Json<'a>),
    /// The members of an array have no keys.
    Open {
        is_object: bool,
        members: Vec<(Vec<u8>, Node<'a>)>,
    },
}

enum Leg {
    Key(Vec<u8>),
    Index(usize),
    /// `[last-2]`.
    FromEnd(usize),
}

pub fn write_changed(document: &[u8], steps: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let (mut root, limit) = (Node::Whole(Json::of(document)), out.len() + 12 * (document.len() + steps.len()) + 64);
    let (mut steps, mut room) = (Input(steps), limit);
    while let Some(action) = steps.byte() {
        let path = parse_path(steps.counted()?)?;
        let value = if action == REMOVE { None } else { Some(Node::Whole(Json::of(steps.counted()?))) };
        let Some((last, way)) = path.split_last() else {
            root = value?;
            continue;
        };
        let mut parent = &mut root;
        for leg in way {
            let members = parent.open(leg, &mut room)?;
            let place = leg.find(members).ok()?;
            parent = &mut members[place].1;
        }
        let members = parent.open(last, &mut room)?;
        match (last.find(members), value, last) {
            (Ok(place), None, _) => drop(members.remove(place)),
            (Ok(place), Some(value), _) if action == REPLACE => members[place].1 = value,
            (Err(place), Some(value), Leg::Key(key)) => members.insert(place, (key.clone(), value)),
            (Ok(place) | Err(place), Some(value), Leg::Index(_) | Leg::FromEnd(_)) => {
                members.insert(place, (Vec::new(), value))
            }
            _ => return None,
        }
    }
    root.write(limit, out)
}

impl<'a> Node<'a> {
    /// `None` unless it is the kind of container that the leg goes into. `room` bounds the work on a document whose parts overlap.
    fn open(&mut self, leg: &Leg, room: &mut usize) -> Option<&mut Vec<(Vec<u8>, Node<'a>)>> {
        if let Self::Whole(json) = self {
            let container = json.container()?;
            let member = |place| {
                let key = if container.is_object { container.key(place)? } else { &[] };
                *room = room.checked_sub(key.len() + 1)?;
                Some((key.into(), Self::Whole(container.value(place)?)))
            };
            *self = Self::Open {
                is_object: container.is_object,
                members: (0..container.count).map(member).collect::<Option<_>>()?,
            };
        }
        let Self::Open { is_object, members } = self else { return None };
        (*is_object == matches!(leg, Leg::Key(_))).then_some(members)
    }

    fn write(&self, limit: usize, out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Whole(json) => json.write(out)?,
            Self::Open { is_object, members } => {
                let [start, end] = if *is_object { *b"{}" } else { *b"[]" };
                out.push(start);
                for (place, (key, node)) in members.iter().enumerate() {
                    write_lead(place, is_object.then_some(key), out);
                    node.write(limit, out)?;
                }
                out.push(end);
            }
        }
        (out.len() <= limit).then_some(())
    }
}

impl Leg {
    /// Where the member is, or would go. Keys are in order of length, and then of bytes.
    fn find(&self, members: &[(Vec<u8>, Node)]) -> Result<usize, usize> {
        match self {
            Self::Key(key) => members.binary_search_by(|(own, _)| (own.len(), own).cmp(&(key.len(), key))),
            Self::Index(place) if *place < members.len() => Ok(*place),
            Self::Index(_) => Err(members.len()),
            Self::FromEnd(back) => members.len().checked_sub(back.saturating_add(1)).ok_or(0),
        }
    }
}

/// Reads `$.a."b c"[2]`.
fn parse_path(path: &[u8]) -> Option<Vec<Leg>> {
    let (mut rest, mut legs) = (str::from_utf8(path).ok()?.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() && legs.len() < DEEPEST {
        if let Some(inside) = rest.strip_prefix('[') {
            let index;
            (index, rest) = inside.split_once(']')?;
            legs.push(match index.strip_prefix("last") {
                None => Leg::Index(index.parse().ok()?),
                Some("") => Leg::FromEnd(0),
                Some(back) => Leg::FromEnd(back.strip_prefix('-')?.parse().ok()?),
            });
        } else if rest.starts_with(".\"") {
            let mut strings = serde_json::Deserializer::from_str(&rest[1..]).into_iter::<String>();
            legs.push(Leg::Key(strings.next()?.ok()?.into()));
            rest = &rest[1 + strings.byte_offset()..];
        } else {
            let after_dot = rest.strip_prefix('.')?;
            let key;
            (key, rest) = after_dot.split_at(after_dot.find(['.', '[']).unwrap_or(after_dot.len()));
            legs.push(Leg::Key(key.as_bytes().into()));
        }
    }
    rest.is_empty().then_some(legs)
}
