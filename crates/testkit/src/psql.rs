//! A Postgres session that stays open, for tests that interleave transactions.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::Postgres;

const END_OF_ANSWER: &str = "-- end of answer";

/// Dropping it closes the connection, which rolls back any open transaction.
pub struct Session {
    psql: Child,
    answers: BufReader<ChildStdout>,
}

impl Postgres {
    pub fn session(&self, database: &str) -> Session {
        let mut psql = self.psql(database).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("psql starts");
        Session { answers: BufReader::new(psql.stdout.take().expect("it is piped")), psql }
    }
}

impl Session {
    #[track_caller]
    pub fn sql(&mut self, script: &str) -> Vec<String> {
        self.send(script);
        self.answer()
    }

    /// Starts a script that may block.
    pub fn send(&mut self, script: &str) {
        let input = self.psql.stdin.as_mut().expect("it is piped");
        input.write_all(format!("{script};\n\\echo '{END_OF_ANSWER}'\n").as_bytes()).expect("psql is running");
    }

    /// Waits for the script that was sent.
    #[track_caller]
    pub fn answer(&mut self) -> Vec<String> {
        let mut answer = Vec::new();
        for line in (&mut self.answers).lines().map_while(Result::ok) {
            if line == END_OF_ANSWER {
                return answer;
            }
            answer.push(line);
        }
        panic!("the script failed; psql has printed why");
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.psql.kill();
        let _ = self.psql.wait();
    }
}
