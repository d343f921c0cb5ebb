//! A logged-in session, and the running of one statement.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use sqlparser::ast::{
    self, DeclareAssignment, Set, SetSessionParamKind, Statement, TransactionIsolationLevel, TransactionMode,
};

use super::database::Database;
use super::expr::{Rows, Scope};
use super::parse::{Command, Name, parts};
use super::table::{Column, Table};
use super::value::{Type, Value};
use super::{Result, Server, fault, unsupported};

#[derive(Default)]
pub struct Session {
    pub id: u64,
    pub login: String,
    pub database: String,
    pub is_on_replica: bool,
    pub variables: HashMap<String, (Type, Value)>,
    /// `@@TRANCOUNT`.
    pub depth: u32,
    pub settings: Settings,
    /// The table of the `INSERT BULK` whose rows come next.
    pub bulk: Option<Name>,
}

/// A procedure call puts these back when it ends.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    pub is_snapshot: bool,
    pub aborts: bool,
    pub lock_timeout_ms: Option<u64>,
}

pub enum Outcome {
    Done,
    Count(usize),
    Rows(Vec<Column>, Vec<Vec<Value>>),
}

/// What a statement may change.
pub struct Work<'a> {
    pub server: &'a mut Server,
    pub database: &'a mut Database,
    pub session: &'a mut Session,
}

/// What a statement reads.
pub struct Context<'a> {
    pub server: &'a Server,
    pub database: &'a Database,
    pub session: &'a Session,
    has_read: Cell<bool>,
    locked: RefCell<Vec<i32>>,
}

impl Session {
    pub fn is_owner(&self) -> bool {
        self.login == "sa"
    }
}

impl Work<'_> {
    pub fn context(&self) -> Context<'_> {
        Context {
            server: self.server,
            database: self.database,
            session: self.session,
            has_read: false.into(),
            locked: RefCell::default(),
        }
    }

    pub fn run(&mut self, command: &Command, text: &str) -> Result<Outcome> {
        let is_reading = |statement: &Statement| {
            matches!(
                statement,
                Statement::Query(_) | Statement::Set(_) | Statement::StartTransaction { .. } | Statement::Commit { .. }
            )
        };
        if self.session.is_on_replica && !matches!(command, Command::Standard(statement) if is_reading(statement)) {
            return Err(fault(3906, "Failed to update the database because the database is read-only."));
        }
        match command {
            Command::Standard(statement) => return self.statement(statement),
            Command::CreateTable { name, elements, scheme } => self.create_table(name, elements, scheme.as_ref())?,
            Command::AlterTable { name, change } => self.alter_table(name, change, text)?,
            Command::InsertBulk(name) => self.session.bulk = Some(name.clone()),
            Command::Words(words) => self.administer(&words.iter().map(String::as_str).collect::<Vec<_>>())?,
        }
        Ok(Outcome::Done)
    }

    fn statement(&mut self, statement: &Statement) -> Result<Outcome> {
        match statement {
            Statement::Query(query) => return self.query(query),
            Statement::Insert(_) | Statement::Update(_) | Statement::Delete(_) => {
                let write = self.context().plan(statement)?;
                return self.write(write).map(Outcome::Count);
            }
            Statement::StartTransaction { begin: true, transaction: Some(_), .. } => {
                self.database.transaction(self.session.id);
                self.session.depth += 1;
            }
            Statement::Commit { end: false, .. } | Statement::Rollback { savepoint: None, .. }
                if self.session.depth == 0 =>
            {
                return Err(fault(3902, "The request has no corresponding BEGIN TRANSACTION."));
            }
            Statement::Commit { end: false, .. } => self.session.depth -= 1,
            Statement::Rollback { savepoint: None, .. } => self.roll_back(),
            Statement::Set(set) => self.set(set)?,
            Statement::Declare { stmts } => {
                for declared in stmts {
                    let (Some(own), Some(DeclareAssignment::MsSqlAssignment(value))) =
                        (&declared.data_type, &declared.assignment)
                    else {
                        return Err(unsupported(statement));
                    };
                    let own = Type::parse(&own.to_string())?;
                    let value = Scope::new(&self.context()).value(value)?.to(own, true).value()?;
                    self.session.variables.insert(declared.names[0].value.clone(), (own, value));
                }
            }
            Statement::Execute { name: Some(name), parameters, .. } => self.call(&parts(name), parameters)?,
            Statement::CreateIndex(index) => self.create_index(index)?,
            Statement::CreateSchema { schema_name: ast::SchemaName::Simple(name), if_not_exists: false, .. } => {
                match parts(name).pop().filter(|name| !self.database.schemas.contains(name)) {
                    _ if !self.context().may("CREATE SCHEMA") => {
                        return Err(fault(262, "CREATE SCHEMA permission denied."));
                    }
                    Some(name) => self.database.schemas.push(name),
                    None => return Err(fault(2714, "There is already a schema of that name.")),
                }
            }
            Statement::Drop { object_type: ast::ObjectType::Table, names, if_exists, cascade: false, .. } => {
                names.iter().try_for_each(|name| self.drop_table(&parts(name), *if_exists))?;
            }
            Statement::Truncate(own) if own.table && own.table_names.len() == 1 => {
                self.truncate(&parts(&own.table_names[0].name))?
            }
            _ => return Err(unsupported(statement)),
        }
        Ok(Outcome::Done)
    }

    pub fn roll_back(&mut self) {
        self.database.open.remove(&self.session.id);
        self.session.depth = 0;
    }

    fn query(&mut self, query: &ast::Query) -> Result<Outcome> {
        let context = self.context();
        let outcome = {
            let query = Scope::new(&context).query(query)?;
            Outcome::Rows(query.columns, (query.run)(&mut Rows::default(), usize::MAX)?)
        };
        // A snapshot begins with the first read of a table, and not with its transaction.
        let (begins, locked) = (context.has_read.get() && self.session.settings.is_snapshot, context.locked.take());
        if begins && !self.database.allows_snapshots {
            return Err(fault(3952, "Snapshot isolation is not allowed in this database."));
        }
        let snapshot = begins.then(|| self.database.tables.clone());
        if self.session.depth > 0 {
            let transaction = self.database.transaction(self.session.id);
            transaction.locked.extend(locked);
            transaction.snapshot = transaction.snapshot.take().or(snapshot);
        }
        Ok(outcome)
    }

    fn set(&mut self, set: &Set) -> Result<()> {
        let settings = &mut self.session.settings;
        match set {
            Set::SetTransaction { modes, .. } => match modes[..] {
                [TransactionMode::IsolationLevel(TransactionIsolationLevel::Snapshot)] => settings.is_snapshot = true,
                [TransactionMode::IsolationLevel(TransactionIsolationLevel::ReadCommitted)] => {
                    settings.is_snapshot = false
                }
                _ => return Err(unsupported(set)),
            },
            Set::SetSessionParam(SetSessionParamKind::Generic(own)) => {
                match (&*own.names.join(",").to_uppercase(), &*own.value) {
                    ("XACT_ABORT", value) => settings.aborts = value == "ON",
                    ("LOCK_TIMEOUT", value) => settings.lock_timeout_ms = value.parse().ok(),
                    // The simulator always behaves so.
                    ("ANSI_WARNINGS" | "ARITHABORT", "ON") | ("NOCOUNT" | "IMPLICIT_TRANSACTIONS", "OFF") => {}
                    ("DATEFORMAT", "ymd") | ("TEXTSIZE", "2147483647") | ("DEADLOCK_PRIORITY", "LOW") => {}
                    _ => return Err(unsupported(set)),
                }
            }
            _ => return Err(unsupported(set)),
        }
        Ok(())
    }
}

impl Context<'_> {
    /// A table or view of a `FROM` clause.
    pub fn read(&self, name: &Name, hints: &[String]) -> Result<Table> {
        if let Some(view) = self.view(&name.join("."))? {
            return Ok(view);
        }
        let table = self.database.read(self.session.id, name)?;
        self.require("SELECT", &table)?;
        self.has_read.set(true);
        match hints.join(", ").as_str() {
            "" => {}
            "TABLOCK, HOLDLOCK" => {
                self.database.wait_for(self.session.id, |other| other.writes.contains_key(&table.id))?;
                self.locked.borrow_mut().push(table.id);
            }
            other => return Err(unsupported(other)),
        }
        Ok(table)
    }

    pub fn may(&self, right: &str) -> bool {
        let login = &self.session.login;
        let is_granted = self.database.users.get(login).is_some_and(|rights| rights.contains(right));
        let sees_server = self.server.logins.get(login).is_some_and(|login| login.sees_state);
        self.session.is_owner() || is_granted || (sees_server && right.ends_with(" STATE"))
    }

    pub fn may_in(&self, right: &str, schema: &str, table: Option<i32>) -> bool {
        self.may(right)
            || self.may(&format!("{right} ON SCHEMA::{schema}"))
            || table.is_some_and(|id| self.may(&format!("{right} ON {id}")))
    }

    /// The catalog shows only what a user has some right on.
    pub fn sees(&self, table: &Table) -> bool {
        self.may("VIEW DEFINITION") || self.may_in("SELECT", &table.schema, Some(table.id))
    }

    pub fn require(&self, right: &str, table: &Table) -> Result<()> {
        let denied = || fault(229, format!("The {right} permission was denied on the object '{}'.", table.name));
        (table.owner.is_some() || self.may_in(right, &table.schema, Some(table.id))).then_some(()).ok_or_else(denied)
    }

    pub fn schema_id(&self, name: &str) -> Option<usize> {
        self.database.schemas.iter().position(|schema| schema == name).map(|index| index + 1)
    }
}
