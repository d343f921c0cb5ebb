//! The events that frame a transaction: its id at the start, and statements.

use super::reader::{RawEvent, inflate, kind};
use crate::input::Input;
use crate::source::gtid::{Gtid, Origin};
use crate::source::sql::{self, Context, Ddl, Dialect, Statement};

/// What the first event of a transaction says.
#[derive(Default)]
pub struct Opening {
    pub gtid: Option<Gtid>,
    /// Microseconds since 1970.
    pub committed_at: i64,
    /// MariaDB logs no BEGIN.
    pub has_begun: bool,
    /// The start or the rollback of an ALTER that MariaDB logs in two phases.
    pub is_void: bool,
}

pub fn opening(event: &RawEvent) -> Option<Opening> {
    match event.kind {
        kind::MARIADB_GTID => mariadb_opening(event),
        kind::TAGGED_GTID => tagged_opening(Input(event.body)),
        _ => {
            let mut input = Input(event.body.get(1..)?);
            let origin = Origin { uuid: input.take(16)?.try_into().ok()?, tag: String::new() };
            let gtid = Some(Gtid::MySql { origin, number: input.little(8)? }).filter(|_| event.kind == kind::GTID);
            // The top bit says that another time follows.
            let micros =
                input.take(17).and(input.little(7)).map(|micros| micros & !(1 << 55)).filter(|micros| *micros > 0);
            Some(Opening { gtid, committed_at: commit_time(micros, event.time), ..Opening::default() })
        }
    }
}

fn mariadb_opening(event: &RawEvent) -> Option<Opening> {
    let (standalone, has_commit_id, has_xid, start_or_rollback_of_alter) = (1, 2, 64 | 128, 2 | 8);
    let mut input = Input(event.body);
    let (number, domain, flags) = (input.little(8)?, input.little(4)? as u32, input.byte()?);
    input.take(if flags & has_commit_id == 0 { 0 } else { 8 })?;
    Some(Opening {
        gtid: Some(Gtid::MariaDb { domain, server: event.server, number }),
        committed_at: commit_time(None, event.time),
        has_begun: flags & standalone == 0,
        is_void: flags & has_xid == 0 && input.byte().unwrap_or(0) & start_or_rollback_of_alter != 0,
    })
}

/// After a version, a size and the last field that matters, each field has its number before it.
fn tagged_opening(mut input: Input) -> Option<Opening> {
    fn integer(input: &mut Input) -> Option<u64> {
        match input.0.first()?.trailing_ones() as usize {
            8 => input.byte().and(input.little(8)),
            ones => Some(input.little(ones + 1)? >> (ones + 1)),
        }
    }
    let (mut origin, mut number) = (Origin { uuid: [0; 16], tag: String::new() }, 0);
    (0..3).try_for_each(|_| integer(&mut input).map(drop))?;
    loop {
        match integer(&mut input)? {
            1 => origin.uuid.iter_mut().try_for_each(|byte| integer(&mut input).map(|value| *byte = value as u8))?,
            2 => number = integer(&mut input)? >> 1,
            3 => {
                let length = integer(&mut input).filter(|length| *length <= 32)?;
                origin.tag = String::from_utf8(input.take(length as usize)?.into()).ok()?;
            }
            6 => {
                let committed_at = commit_time(Some(integer(&mut input)?), 0);
                return Some(Opening {
                    gtid: Some(Gtid::MySql { origin, number }),
                    committed_at,
                    ..Opening::default()
                });
            }
            _ => drop(integer(&mut input)?),
        }
    }
}

/// A time in seconds is the session's own, which it can set to the future. That would raise every later offset.
pub fn commit_time(micros: Option<u64>, seconds: u32) -> i64 {
    let of_session = || (i64::from(seconds) * 1_000_000).min(rowtide_core::now_micros());
    micros.filter(|micros| *micros < 1 << 53).map_or_else(of_session, |micros| micros as i64)
}

/// `server` has what all of one server's sessions share.
pub fn statement(event: &RawEvent, server: Context) -> Option<Statement> {
    let (ansi_quotes, no_backslash_escapes, thread_specific) = (1 << 2, 1 << 20, 4);
    let mut input = Input(event.body.get(8..)?);
    let (database_length, error, mut variables) = (input.byte()?, input.little(2)?, Input(input.prefixed(2)?));
    let database = &input.take(usize::from(database_length) + 1)?[..database_length.into()];
    let mut inflated = Vec::new();
    let text = if event.kind == kind::QUERY { input.0 } else { inflate(input.0, &mut inflated).map(|()| &inflated)? };
    if text == b"BEGIN" {
        return Some(Statement::Begin);
    }

    // The variables have no lengths, but the two that matter are among the first.
    let (mut mode, mut collation) = (0, 0);
    loop {
        match variables.byte() {
            Some(0 | 3) => drop(variables.take(4)?),
            Some(1) => mode = variables.little(8)?,
            Some(4) => collation = variables.take(6).map(|ids| crate::input::little(&ids[..2]))?,
            Some(6) => drop(variables.prefixed(1)?),
            _ => break,
        }
    }
    let (has_ansi_quotes, has_plain_backslash) = (mode & ansi_quotes != 0, mode & no_backslash_escapes != 0);
    let context = Context {
        database: str::from_utf8(database).ok()?,
        dialect: Dialect { has_ansi_quotes, has_plain_backslash, ..server.dialect },
        is_utf8: is_utf8(collation),
        has_temporary_tables: event.flags & thread_specific != 0,
        ..server
    };
    // In these the second byte of a letter can look like a quote or a backslash.
    let is_ambiguous =
        || matches!(base(collation), 1 | 13 | 28 | 84 | 87 | 88 | 95 | 96 | 248..=250) && !text.is_ascii();
    let mut steps = match sql::parse(text, context) {
        Statement::Ddl(steps) => steps,
        statement => return Some(statement),
    };
    if (error != 0 || is_ambiguous()) && steps.iter().any(|step| *step != Ddl::Write) {
        steps = vec![Ddl::Unreadable];
    }
    // Renames must be followed for the rules' sake. The tables are still reconciled, since the server's character
    // sets differ from these in a few letters, and it writes some statements in UTF-8 whatever the session's.
    if error == 0
        && steps == [Ddl::Unreadable]
        && let Some(encoding) = encoding(collation)
    {
        let text = encoding.decode_without_bom_handling(text).0;
        if let Statement::Ddl(decoded) = sql::parse(text.as_bytes(), Context { is_utf8: true, ..context }) {
            steps.extend(decoded);
        }
    }
    Some(Statement::Ddl(steps))
}

/// MariaDB numbers each `nopad` collation 1024 above the one that pads.
fn base(collation: u64) -> u64 {
    if (1024..2048).contains(&collation) { collation - 1024 } else { collation }
}

fn encoding(collation: u64) -> Option<&'static encoding_rs::Encoding> {
    Some(match base(collation) {
        1 | 84 => encoding_rs::BIG5,
        2 | 9 | 21 | 27 | 77 => encoding_rs::ISO_8859_2,
        5 | 8 | 15 | 31 | 47..=49 | 94 => encoding_rs::WINDOWS_1252,
        7 | 74 => encoding_rs::KOI8_R,
        12 | 91 | 97 | 98 => encoding_rs::EUC_JP,
        13 | 88 | 95 | 96 => encoding_rs::SHIFT_JIS,
        14 | 23 | 50..=52 => encoding_rs::WINDOWS_1251,
        16 | 71 => encoding_rs::ISO_8859_8,
        18 | 89 => encoding_rs::WINDOWS_874,
        19 | 85 => encoding_rs::EUC_KR,
        20 | 41 | 42 | 79 => encoding_rs::ISO_8859_13,
        22 | 75 => encoding_rs::KOI8_U,
        24 | 28 | 86 | 87 | 248..=250 => encoding_rs::GB18030,
        25 | 70 => encoding_rs::ISO_8859_7,
        26 | 34 | 44 | 66 | 99 => encoding_rs::WINDOWS_1250,
        29 | 58 | 59 => encoding_rs::WINDOWS_1257,
        30 | 78 => encoding_rs::WINDOWS_1254,
        36 | 68 => encoding_rs::IBM866,
        39 | 53 => encoding_rs::MACINTOSH,
        57 | 67 => encoding_rs::WINDOWS_1256,
        63 => encoding_rs::UTF_8,
        _ => return None,
    })
}

fn is_utf8(collation: u64) -> bool {
    matches!(collation, 33 | 45 | 46 | 76 | 83 | 192..=247 | 255..=323 | 576..=610 | 2048..=2559)
        || matches!(collation, 1057 | 1069 | 1070 | 1107 | 1216 | 1238 | 1248 | 1270)
}
