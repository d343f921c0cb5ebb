//! Reads just enough of a logged statement to know which tables it touches, and how.
//!
//! Types and defaults are never interpreted: the catalog has those. What is not understood is never an error. It gives
//! a result that makes the tables be reconciled.

mod alter;
mod foreign;
mod lexer;
#[cfg(test)]
mod tests;

pub use alter::{Alteration, Placing};
pub use foreign::foreign_keys;
pub use lexer::Dialect;
use lexer::{Lexer, Token, Tokens};
use rowtide_core::TableName;

#[derive(Debug, PartialEq, Eq)]
pub enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    /// Each has the XA id as the server spells it.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    /// The steps in order. Empty if the statement changes no table.
    Ddl(Vec<Ddl>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ddl {
    /// It may have been there already.
    Create(TableName),
    Drop(TableName),
    Truncate(TableName),
    Rename(TableName, TableName),
    Alter(TableName, Vec<Alteration>),
    DropDatabase(String),
    /// Any table may have a new shape.
    Unreadable,
    /// Any table may have other rows, through a view, a trigger or a function.
    Write,
}

/// The session that ran a statement.
#[derive(Clone, Copy, Default)]
pub struct Context<'a> {
    pub database: &'a str,
    pub dialect: Dialect,
    pub folds_case: bool,
    /// Whether names outside ASCII are in UTF-8.
    pub is_utf8: bool,
    /// A temporary table may stand in for the table of its name.
    pub has_temporary_tables: bool,
}

impl Ddl {
    pub fn touches(&self, table: &TableName) -> bool {
        match self {
            Self::Create(name) | Self::Drop(name) | Self::Truncate(name) | Self::Alter(name, _) => name == table,
            Self::Rename(from, to) => from == table || to == table,
            Self::DropDatabase(database) => *database == table.namespace,
            Self::Unreadable => true,
            Self::Write => false,
        }
    }
}

pub fn parse(text: &[u8], context: Context) -> Statement {
    match text {
        b"BEGIN" => return Statement::Begin,
        b"COMMIT" => return Statement::Commit,
        _ => {}
    }
    let xid = |prefix: &[u8]| text.strip_prefix(prefix).map(|id| String::from_utf8_lossy(id).into_owned());
    let xa = [
        (&b"XA END "[..], Statement::XaEnd as fn(_) -> _),
        (b"XA COMMIT ", Statement::XaCommit),
        (b"XA ROLLBACK ", Statement::XaRollback),
    ];
    if let Some(statement) = xa.into_iter().find_map(|(prefix, make)| xid(prefix).map(make)) {
        return statement;
    }
    // A write can be very long, and only its first words matter.
    let mut lexer = Lexer { rest: text, dialect: context.dialect };
    let mut all: Vec<Token> = lexer.by_ref().take(8).collect();
    if !Tokens(&all).eat_any("INSERT REPLACE") {
        all.extend(lexer);
    }
    while all.pop_if(|last| *last == Token::Sign(b';')).is_some() {}
    let mut tokens = Tokens(&all);
    if tokens.eat("SET STATEMENT") {
        tokens = tokens.after("FOR").unwrap_or(Tokens(&[]));
    }
    let savepoint = |mut tokens: Tokens| tokens.name().unwrap_or_default().to_lowercase();
    if tokens.eat("XA START") || tokens.eat("BEGIN") {
        Statement::Begin
    } else if tokens.eat("SAVEPOINT") {
        Statement::Savepoint(savepoint(tokens))
    } else if tokens.eat("ROLLBACK TO") {
        Statement::RollbackTo(savepoint(tokens))
    } else if tokens.eat("ROLLBACK") {
        Statement::Rollback
    } else {
        let is_legible = |token: &Token| !matches!(token, Token::Word(name) | Token::Quoted(name) if !name.is_ascii());
        let steps = context.steps(tokens).filter(|steps| {
            context.is_utf8 || steps.iter().all(|step| *step == Ddl::Write) || all.iter().all(is_legible)
        });
        Statement::Ddl(steps.unwrap_or(vec![Ddl::Unreadable]))
    }
}

impl Context<'_> {
    /// `None` if the statement is about tables, and cannot be read.
    fn steps(&self, mut tokens: Tokens) -> Option<Vec<Ddl>> {
        if tokens.eat("CREATE") {
            self.create(tokens)
        } else if tokens.eat("ALTER") {
            let ignores = [(); 2].map(|()| !tokens.eat("ONLINE") && tokens.eat("IGNORE")).contains(&true);
            if tokens.eat("TABLE") { alter::steps(self, tokens, ignores) } else { Some(Vec::new()) }
        } else if tokens.eat("DROP") {
            self.drop(tokens)
        } else if tokens.eat("TRUNCATE") {
            tokens.eat("TABLE");
            let name = self.table(&mut tokens)?;
            Some(vec![if self.has_temporary_tables {
                Ddl::Alter(name, vec![Alteration::Rows])
            } else {
                Ddl::Truncate(name)
            }])
        } else if tokens.eat("RENAME TABLE") || tokens.eat("RENAME TABLES") {
            tokens.eat("IF EXISTS");
            let pair =
                |mut part: Tokens| Some(Ddl::Rename(self.table(&mut part)?, self.table(&mut part.after("TO")?)?));
            tokens.parts().into_iter().map(pair).collect()
        } else if tokens.eat("REPAIR") {
            let tables = tokens.after("TABLE").or(tokens.after("TABLES")).map(Tokens::parts).unwrap_or_default();
            tables
                .into_iter()
                .map(|mut part| Some(Ddl::Alter(self.table(&mut part)?, vec![Alteration::Rows])))
                .collect()
        } else if tokens.eat("ANALYZE") {
            // MariaDB also analyzes a write, by running it.
            tokens.eat_any("LOCAL NO_WRITE_TO_BINLOG");
            Some(if tokens.eat_any("TABLE TABLES") { Vec::new() } else { vec![Ddl::Write] })
        } else if tokens.eat_any("GRANT REVOKE RENAME SET FLUSH OPTIMIZE INSTALL UNINSTALL RELEASE")
            || tokens.0.is_empty()
            || self.writes_only_system_table(tokens)
        {
            Some(Vec::new())
        } else {
            Some(vec![Ddl::Write])
        }
    }

    fn create(&self, mut tokens: Tokens) -> Option<Vec<Ddl>> {
        let replaces = tokens.eat("OR REPLACE");
        if tokens.eat("TABLE") {
            tokens.eat("IF NOT EXISTS");
            let name = self.table(&mut tokens)?;
            let write = tokens.0.iter().any(|token| token.is("SELECT")).then_some(Ddl::Write);
            Some(
                replaces.then(|| Ddl::Drop(name.clone())).into_iter().chain([Ddl::Create(name)]).chain(write).collect(),
            )
        } else if tokens.eat_any("DATABASE SCHEMA") && replaces {
            Some(vec![Ddl::DropDatabase(self.fold(tokens.name()?))])
        } else {
            tokens.eat_any("UNIQUE FULLTEXT SPATIAL VECTOR");
            self.index(tokens)
        }
    }

    fn drop(&self, mut tokens: Tokens) -> Option<Vec<Ddl>> {
        if tokens.eat_any("TABLE TABLES") {
            tokens.eat("IF EXISTS");
            tokens.parts().into_iter().map(|mut part| self.table(&mut part).map(Ddl::Drop)).collect()
        } else if tokens.eat_any("DATABASE SCHEMA") {
            tokens.eat("IF EXISTS");
            Some(vec![Ddl::DropDatabase(self.fold(tokens.name()?))])
        } else {
            self.index(tokens)
        }
    }

    fn index(&self, mut tokens: Tokens) -> Option<Vec<Ddl>> {
        if !tokens.eat("INDEX") {
            return Some(Vec::new());
        }
        Some(vec![Ddl::Alter(self.table(&mut tokens.after("ON")?)?, vec![alter::of_index(tokens)])])
    }

    /// Managed services keep a heartbeat in `mysql`, in statement format. Its tables can have no triggers.
    fn writes_only_system_table(&self, mut tokens: Tokens) -> bool {
        let is_insert = tokens.eat("INSERT INTO") || tokens.eat("REPLACE INTO");
        (is_insert || tokens.eat("DELETE FROM") || tokens.eat("UPDATE"))
            && self.table(&mut tokens).is_some_and(|table| table.namespace == "mysql")
            && (is_insert || tokens.0.is_empty() || tokens.eat_any("SET WHERE"))
    }

    fn table(&self, tokens: &mut Tokens) -> Option<TableName> {
        let first = tokens.name()?;
        let (database, name) =
            if tokens.eat_sign(b'.') { (first, tokens.name()?) } else { (self.database.into(), first) };
        Some(TableName::new(self.fold(database), self.fold(name)))
    }

    pub fn fold(&self, name: String) -> String {
        if self.folds_case { name.to_lowercase() } else { name }
    }
}
