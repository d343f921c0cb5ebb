//! Sorts the parts of an `ALTER TABLE` by what they do to the columns, the keys and the rows.

use super::lexer::{Token, Tokens};
use super::{Context, Ddl};
use crate::source::shape::is_same_name;

/// A part that changes none of these has no entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Alteration {
    /// `fills` says that existing rows may get something other than null.
    Add {
        name: String,
        placing: Placing,
        fills: bool,
    },
    Drop(String),
    /// `redefines` is false for a bare rename.
    Change {
        from: String,
        to: String,
        placing: Placing,
        redefines: bool,
    },
    /// An index came or went, which matters if the table has no primary key.
    Index,
    /// The primary key or a foreign key may be another.
    Keys,
    /// Rows may have come, gone or changed.
    Rows,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placing {
    /// Last for a new column, and where it was for any other.
    Default,
    First,
    After(String),
}

const HARMLESS: &str = "ALGORITHM LOCK FORCE COMMENT AUTO_INCREMENT ROW_FORMAT KEY_BLOCK_SIZE STATS_PERSISTENT \
    STATS_AUTO_RECALC STATS_SAMPLE_PAGES DEFAULT CHARACTER CHARSET COLLATE ENABLE DISABLE ALTER ORDER TABLESPACE \
    COMPRESSION ENCRYPTION ENCRYPTED PAGE_COMPRESSED MAX_ROWS MIN_ROWS AVG_ROW_LENGTH PACK_KEYS CHECKSUM WITH WITHOUT";

/// Takes what follows `ALTER TABLE`.
pub fn steps(context: &Context, mut tokens: Tokens, ignores_errors: bool) -> Option<Vec<Ddl>> {
    tokens.eat("IF EXISTS");
    let name = context.table(&mut tokens)?;
    if !tokens.eat("NOWAIT") && tokens.eat("WAIT") {
        tokens.name();
    }
    let (mut alterations, mut others) = (Vec::from_iter(ignores_errors.then_some(Alteration::Rows)), Vec::new());
    for mut part in tokens.parts() {
        if let [verb, noun, ..] = part.0
            && (noun.is("PARTITION")
                || noun.is("PARTITIONING")
                || verb.is("PARTITION")
                || (verb.is("CONVERT") && noun.is("TABLE")))
        {
            if !Tokens(part.0).eat_any("ADD COALESCE REBUILD ANALYZE OPTIMIZE CHECK REMOVE PARTITION") {
                alterations.push(Alteration::Rows);
            }
            if let Some(mut other) = part.after("TABLE") {
                let other = context.table(&mut other)?;
                others.push(match verb.is("CONVERT") {
                    true if noun.is("TABLE") => Ddl::Drop(other),
                    true => Ddl::Create(other),
                    false => Ddl::Alter(other, vec![Alteration::Rows]),
                });
            }
            // Only names of partitions can follow.
            break;
        } else if part.eat("RENAME COLUMN") {
            part.eat("IF EXISTS");
            let (from, to) = (part.name()?, part.after("TO")?.name()?);
            alterations.push(Alteration::Change { from, to, placing: Placing::Default, redefines: false });
        } else if part.eat("RENAME") {
            if !part.eat_any("INDEX KEY") {
                _ = part.eat_any("TO AS") || part.eat_sign(b'=');
                others.push(Ddl::Rename(name.clone(), context.table(&mut part)?));
            }
        } else {
            alterations.extend(of_part(part).unwrap_or(vec![Alteration::Unknown]));
        }
    }
    for alteration in &mut alterations {
        if let Alteration::Add { name, fills, .. } = alteration {
            *fills |= tokens.parts().into_iter().any(|part| redefines(part, name));
        }
    }
    Some([Ddl::Alter(name, alterations)].into_iter().chain(others).collect())
}

/// Whether a part may give a default or `NOT NULL` to a column that another part adds.
fn redefines(mut part: Tokens, column: &str) -> bool {
    let names_it =
        |token: &Token| matches!(token, Token::Word(name) | Token::Quoted(name) if is_same_name(name, column));
    (part.eat_any("ALTER MODIFY CHANGE") || part.has_any("PRIMARY")) && part.0.iter().any(names_it)
}

/// Takes what follows `INDEX`. The primary key is an index by the name of `PRIMARY`.
pub fn of_index(mut tokens: Tokens) -> Alteration {
    tokens.eat("IF EXISTS");
    if tokens.name().is_some_and(|name| name.eq_ignore_ascii_case("PRIMARY")) {
        Alteration::Keys
    } else {
        Alteration::Index
    }
}

fn of_part(mut part: Tokens) -> Option<Vec<Alteration>> {
    let is_add = part.eat("ADD");
    if is_add || part.eat("DROP") {
        if part.eat_any("PRIMARY FOREIGN") || (!is_add && part.eat("CONSTRAINT")) {
            return Some(vec![Alteration::Keys]);
        } else if part.eat("CONSTRAINT") {
            return Some(vec![if part.has_any("PRIMARY FOREIGN") { Alteration::Keys } else { Alteration::Index }]);
        } else if part.eat_any("INDEX KEY UNIQUE FULLTEXT SPATIAL CHECK") || part.eat("VECTOR INDEX") {
            return Some(vec![of_index(part)]);
        } else if part.eat("SYSTEM VERSIONING") || part.eat("PERIOD FOR") || part.eat("PERIOD IF") {
            return None;
        }
        part.eat("COLUMN");
        if !is_add {
            part.eat("IF EXISTS");
            return Some(vec![Alteration::Drop(part.name()?)]);
        }
        part.eat("IF NOT EXISTS");
        match part.group() {
            Some(list) => {
                list.parts().into_iter().map(added_in_list).collect::<Option<Vec<_>>>().map(|lists| lists.concat())
            }
            None => added(part),
        }
    } else if let Some(renames) =
        [("CHANGE", true), ("MODIFY", false)].iter().find_map(|(verb, renames)| part.eat(verb).then_some(*renames))
    {
        part.eat("COLUMN");
        part.eat("IF EXISTS");
        let from = part.name()?;
        let to = if renames { part.name()? } else { from.clone() };
        let numbers = part.has_any("AUTO_INCREMENT SERIAL").then_some(Alteration::Rows);
        let change = Alteration::Change { from, to, placing: placing(part), redefines: true };
        Some([change].into_iter().chain(inline_keys(part)).chain(numbers).collect())
    } else if let Some(mut engine) = Some(part).filter(|part| part.0.first().is_some_and(|first| first.is("ENGINE"))) {
        engine.eat("ENGINE");
        engine.eat_sign(b'=');
        engine.eat("InnoDB").then(Vec::new)
    } else {
        (part.0.is_empty() || (part.eat_any(HARMLESS) && !part.has_any("ENGINE VERSIONING"))).then(Vec::new)
    }
}

fn added_in_list(mut part: Tokens) -> Option<Vec<Alteration>> {
    match part.eat_any("CONSTRAINT PRIMARY FOREIGN INDEX KEY UNIQUE FULLTEXT SPATIAL CHECK") {
        true => Some(vec![Alteration::Keys]),
        false => added(part),
    }
}

fn added(mut part: Tokens) -> Option<Vec<Alteration>> {
    let name = part.name()?;
    let has_default = part.after("DEFAULT").is_some_and(|mut value| !value.eat("NULL"));
    // Under old settings a bare `timestamp` is not null.
    let is_timestamp = part.has_any("TIMESTAMP") && !part.has_any("NULL");
    let fills = has_default || is_timestamp || part.has_any("NOT AS AUTO_INCREMENT SERIAL KEY");
    Some([Alteration::Add { name, placing: placing(part), fills }].into_iter().chain(inline_keys(part)).collect())
}

fn inline_keys(definition: Tokens) -> Option<Alteration> {
    let index = definition.has_any("UNIQUE SERIAL").then_some(Alteration::Index);
    definition.has_any("KEY REFERENCES").then_some(Alteration::Keys).or(index)
}

fn placing(definition: Tokens) -> Placing {
    match definition.0 {
        [.., after, Token::Word(name) | Token::Quoted(name)] if after.is("AFTER") => Placing::After(name.clone()),
        [.., first] if first.is("FIRST") => Placing::First,
        _ => Placing::Default,
    }
}
