//! Serves one client.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::convert::{convert, utf16};
use super::database::{BLOCKED, Database};
use super::dml::Write;
use super::login::{self, Role};
use super::parse::parse;
use super::session::{Outcome, Session, Work};
use super::value::{Type, Value};
use super::wire::{self, Wire};
use super::{Mishap, Result, Shared, State, fault, request, tokens, unsupported};

/// There is no search for deadlocks. A wait this long is taken for one.
const DEADLOCK_AFTER: Duration = Duration::from_secs(60);
const SEND_BYTES: usize = 64 << 10;

struct Connection<'a> {
    shared: &'a Shared,
    wire: Wire,
    session: Session,
    /// The descriptor of the open transaction, which each request must carry.
    descriptor: u64,
}

pub fn serve(tcp: TcpStream, shared: &Shared, role: Role) -> io::Result<()> {
    let mut wire = Wire::new(tcp)?;
    let Some(session) = login::accept(&mut wire, shared, role)? else { return Ok(()) };
    let mut connection = Connection { shared, wire, session, descriptor: 0 };
    loop {
        connection.request()?;
    }
}

impl Connection<'_> {
    fn request(&mut self) -> io::Result<()> {
        let (kind, message) = self.wire.receive()?;
        let mut input = &message[..];
        let is_outside = kind != wire::BULK_LOAD && request::headers(&mut input) != self.descriptor;
        let outcome = match kind {
            _ if is_outside => {
                Err(fault(3989, "New request is not allowed to start without a valid transaction descriptor."))
            }
            wire::BATCH => self.batch(&String::from_utf16_lossy(&utf16(input)), tokens::DONE)?,
            wire::RPC => self.call(input)?,
            wire::BULK_LOAD => self.load(input),
            _ => Err(unsupported(format!("a message of type {kind}"))),
        };
        self.session.variables.clear();
        if let Err(fault) = &outcome {
            tokens::error(&mut self.wire.out, fault);
        }
        let token = if kind == wire::RPC { tokens::DONE_PROC } else { tokens::DONE };
        tokens::done(&mut self.wire.out, token, if outcome.is_err() { tokens::FAILED } else { 0 }, None);
        self.wire.answer(true)
    }

    fn call(&mut self, input: &[u8]) -> io::Result<Result<()>> {
        let (settings, depth) = (self.session.settings, self.session.depth);
        let outcome = match self.bind(input) {
            Ok(sql) => self.batch(&sql, tokens::DONE_IN_PROC)?,
            Err(fault) => Err(fault),
        };
        self.session.settings = settings;
        let mismatch = || fault(266, "Transaction count after EXECUTE indicates a mismatch of BEGIN and COMMIT.");
        Ok(outcome.and_then(|()| (depth == self.session.depth).then_some(()).ok_or_else(mismatch)))
    }

    /// Gives each parameter its declared type, and returns the statements.
    fn bind(&mut self, input: &[u8]) -> Result<String> {
        let arguments = request::call(input)?;
        for (declared, (name, own, value)) in arguments[1].2.string().split('@').skip(1).zip(&arguments[2..]) {
            let declared = Type::parse(declared.trim_end_matches(',').split_once(' ').unwrap_or_default().1)?;
            self.session.variables.insert(name.clone(), (declared, convert(value, *own, declared, true)?));
        }
        Ok(arguments[0].2.string())
    }

    fn batch(&mut self, sql: &str, done: u8) -> io::Result<Result<()>> {
        let mishap = self.shared.note(sql);
        if let Some(Mishap::After(other)) = &mishap {
            self.shared.run(&self.session.database, other);
        }
        let commands = match parse(sql) {
            Ok(commands) => commands,
            Err(fault) => return Ok(Err(fault)),
        };
        for (command, text) in &commands {
            let count = match self.work(|work| work.run(command, text)) {
                Err(fault) => return Ok(Err(fault)),
                Ok(Outcome::Done) => None,
                Ok(Outcome::Count(count)) => Some(count),
                Ok(Outcome::Rows(columns, rows)) => {
                    let (count, is_cut) = (rows.len(), matches!(mishap, Some(Mishap::Error(_) | Mishap::Disconnect)));
                    tokens::columns(&mut self.wire.out, &columns);
                    for row in rows.into_iter().take(if is_cut { count / 2 } else { count }) {
                        tokens::row(&mut self.wire.out, &columns, &row);
                        if self.wire.out.len() > SEND_BYTES {
                            self.wire.answer(false)?;
                        }
                    }
                    Some(count)
                }
            };
            match mishap {
                Some(Mishap::Error(number)) => return Ok(Err(fault(number, "The statement was interrupted."))),
                Some(Mishap::Disconnect) => {
                    return self.wire.answer(false).and(Err(io::ErrorKind::ConnectionReset.into()));
                }
                _ => tokens::done(&mut self.wire.out, done, tokens::MORE, count),
            }
        }
        Ok(Ok(()))
    }

    fn load(&mut self, input: &[u8]) -> Result<()> {
        let name = self.session.bulk.take().ok_or_else(|| fault(4022, "Bulk load data was not expected."))?;
        let bulk = request::bulk(input)?;
        let count = self.work(|work| {
            let table = work.database.read(work.session.id, &name)?;
            let positions: Vec<usize> =
                bulk.columns.iter().map(|(name, _)| table.position(name)).collect::<Result<_>>()?;
            let change = |values: &Vec<Value>| {
                let mut row = vec![Value::Null; table.columns.len()];
                for ((value, (_, own)), position) in values.iter().zip(&bulk.columns).zip(&positions) {
                    row[*position] = convert(value, *own, table.columns[*position].own, false)?;
                }
                Ok((None, Some(row)))
            };
            let changes = bulk.rows.iter().map(change).collect::<Result<_>>()?;
            work.write(Write { table, changes, is_deferred: false })
        })?;
        tokens::done(&mut self.wire.out, tokens::DONE, tokens::MORE, Some(count));
        Ok(())
    }

    /// Runs a statement, and tells the client if a transaction began or ended.
    fn work<T>(&mut self, step: impl Fn(&mut Work) -> Result<T>) -> Result<T> {
        let outcome = self.shared.work(&mut self.session, step);
        let id = self.descriptor.to_le_bytes();
        match (self.descriptor, self.session.depth) {
            (0, 1..) => {
                self.descriptor = fastrand::u64(1..);
                tokens::environment(&mut self.wire.out, 8, &[&[8], &self.descriptor.to_le_bytes()[..], &[0]].concat());
            }
            (1.., 0) => {
                self.descriptor = 0;
                tokens::environment(
                    &mut self.wire.out,
                    if outcome.is_ok() { 9 } else { 10 },
                    &[&[0, 8], &id[..]].concat(),
                );
            }
            _ => {}
        }
        outcome
    }
}

impl Drop for Connection<'_> {
    fn drop(&mut self) {
        _ = self.shared.work(&mut self.session, |work| {
            work.roll_back();
            work.database.tables.retain(|_, table| table.owner != Some(work.session.id));
            Ok(())
        });
    }
}

impl Shared {
    /// Runs a statement once no lock is in its way, and commits it unless a transaction is open.
    pub fn work<T>(&self, session: &mut Session, step: impl Fn(&mut Work) -> Result<T>) -> Result<T> {
        let timeout = session.settings.lock_timeout_ms.map(Duration::from_millis);
        let (mut state, deadline) = (self.state.lock(), Instant::now() + timeout.unwrap_or(DEADLOCK_AFTER));
        loop {
            let State { server, databases, lagging } = &mut *state;
            let databases = lagging.as_mut().filter(|_| session.is_on_replica).unwrap_or(databases);
            let database = databases.get_mut(&session.database).expect("it was there at the login");
            let mut work = Work { server, database, session };
            let outcome = match step(&mut work) {
                Err(blocked) if blocked.number == BLOCKED && Instant::now() < deadline => {
                    self.released.wait_until(&mut state, deadline);
                    continue;
                }
                Err(blocked) if blocked.number == BLOCKED && timeout.is_some() => {
                    Err(fault(1222, "Lock request time out period exceeded."))
                }
                Err(blocked) if blocked.number == BLOCKED => {
                    Err(fault(1205, "The transaction was chosen as a deadlock victim."))
                }
                outcome => outcome,
            };
            // An error in compiling leaves a transaction open.
            let aborts = |number| number == 1205 || (work.session.settings.aborts && ![102, 207].contains(&number));
            if outcome.as_ref().is_err_and(|fault| work.session.depth == 0 || aborts(fault.number)) {
                work.roll_back();
            } else if work.session.depth == 0 {
                work.database.commit(work.session.id, work.server.local());
            }
            for name in server.requested_databases.drain(..) {
                databases.insert(name.clone(), Database::new(databases.len() as i32 + 4, &name));
            }
            self.released.notify_all();
            return outcome;
        }
    }

    /// Runs statements as `sa`, with no client.
    pub fn run(&self, database: &str, sql: &str) {
        let mut session = Session { id: u64::MAX, login: "sa".into(), database: database.into(), ..Session::default() };
        for (command, text) in parse(sql).expect("it parses") {
            self.work(&mut session, |work| work.run(&command, &text)).expect("it runs");
        }
    }

    /// Records a request, and gives the mishap that was waiting for it.
    fn note(&self, sql: &str) -> Option<Mishap> {
        let server = &mut self.state.lock().server;
        server.requests.iter_mut().for_each(|requests| requests.push(sql.into()));
        let found = server.mishaps.iter().position(|(phrases, _)| phrases.iter().all(|phrase| sql.contains(phrase)));
        found.map(|index| server.mishaps.remove(index).1)
    }
}
