//! Every fault that would stop capture, and every risk.

use std::collections::HashSet;

use rowtide_core::{Finding, Severity};

use crate::catalog::Catalog;
use crate::database::{Database, Outcome};
use crate::discover;

pub fn findings(database: &Database) -> Outcome<Vec<Finding>> {
    let path = database.settings.path.display();
    let mut findings = Vec::new();
    if database.connection.is_readonly(rusqlite::MAIN_DB)? {
        let finding = Finding::new(Severity::Fault, format!("{path} is read-only, and Rowtide keeps its log in it"));
        findings.push(finding.cure("let this user write the database file and its folder"));
    }

    let (tables, others): (Vec<_>, Vec<_>) = discover::list(database)?.into_iter().partition(|it| it.kind == "table");
    if database.value::<String>("PRAGMA journal_mode")? != "wal" {
        let message = format!("{path} is not in WAL mode, so each of Rowtide's reads briefly keeps writers out");
        let finding = Finding::new(Severity::Warning, message).cure("run PRAGMA journal_mode = WAL on it once");
        findings.push(finding.sql("PRAGMA journal_mode = WAL;"));
    }
    let names: Vec<_> = tables.iter().map(|table| table.name.to_string()).collect();
    for pattern in database.settings.tables.unmatched(&names) {
        let finding = Finding::new(Severity::Warning, format!("the pattern {pattern} matches no table in {path}"));
        findings.push(finding.cure("name tables as main.<table>, in the case that they were created with"));
    }
    for other in others.iter().filter(|other| other.kind != "shadow") {
        let kind = if other.kind == "view" { "view" } else { "virtual table" };
        findings.push(Finding::new(Severity::Note, format!("{} is a {kind}, and is not captured", other.name)));
    }

    let Catalog { captured, refused } = Catalog::read(database, &HashSet::new())?;
    findings.extend(refused.into_iter().map(|(_, error)| error.into()));
    for shape in captured.iter().filter(|shape| shape.is_keyless()) {
        let message = format!(
            "{} has no primary key, so its key is the rowid, which VACUUM may change. It is compared with its stream \
             after every VACUUM or schema change",
            shape.table.name
        );
        findings.push(Finding::new(Severity::Warning, message).cure("give the table a primary key"));
    }
    findings.extend([
        Finding::new(Severity::Note, "Rowtide takes the write lock for a moment now and then, to prune its log")
            .cure("have the application set PRAGMA busy_timeout, and start writing transactions with BEGIN IMMEDIATE"),
        Finding::new(
            Severity::Note,
            "the triggers make DROP COLUMN fail for a column that was in a unique index, or had another name, when \
             Rowtide last saw the schema",
        )
        .cure("commit the DROP INDEX or the rename first, and let Rowtide run before the column is dropped"),
        Finding::new(
            Severity::Note,
            "a table renamed under PRAGMA legacy_alter_table = ON takes no writes until Rowtide has made its \
             triggers again",
        )
        .cure("rename tables with that setting off, which is the default"),
    ]);
    Ok(findings)
}
