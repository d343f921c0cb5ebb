//! Reads foreign keys from `SHOW CREATE TABLE`. MariaDB's `information_schema` hides their actions from a user who may
//! only read.

use rowtide_core::Action;

use super::Context;
use super::lexer::{Lexer, Token, Tokens};
use crate::source::shape::Link;

/// Those that have an action. `None` if the text cannot be read.
pub fn foreign_keys(definition: &str, context: Context) -> Option<Vec<Link>> {
    let all: Vec<Token> = Lexer { rest: definition.as_bytes(), dialect: context.dialect }.collect();
    let mut tokens = Tokens(&all).after("TABLE")?;
    context.table(&mut tokens)?;
    let keys = tokens.group()?.parts().into_iter().filter_map(|part| part.after("FOREIGN KEY"));
    let links = keys.map(|mut key| {
        let columns = names(key.group()?)?;
        let mut key = key.after("REFERENCES")?;
        let (parent, parent_columns) = (context.table(&mut key)?, names(key.group()?)?);
        Some(Link {
            columns,
            parent,
            parent_columns,
            on_delete: action(key, "ON DELETE"),
            on_update: action(key, "ON UPDATE"),
        })
    });
    let links: Vec<Link> = links.collect::<Option<_>>()?;
    Some(links.into_iter().filter(|link| link.on_delete.or(link.on_update).is_some()).collect())
}

fn names(list: Tokens) -> Option<Vec<String>> {
    list.parts().into_iter().map(|mut part| part.name()).collect()
}

fn action(key: Tokens, clause: &str) -> Option<Action> {
    let mut action = key.after(clause)?;
    if action.eat("CASCADE") { Some(Action::Cascade) } else { action.eat("SET NULL").then_some(Action::SetNull) }
}
