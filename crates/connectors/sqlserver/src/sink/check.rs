//! Finds all that would stop delivery, and changes nothing.

use std::collections::BTreeSet;

use rowtide_core::{Finding, Result, Severity, StreamSchema};
use rowtide_relational::portable::{self, Connection};

use super::SqlServerSink;
use super::link::Link;
use crate::connect::quote;

pub async fn run(sink: &SqlServerSink, streams: &[StreamSchema]) -> Result<Vec<Finding>> {
    let (mut link, endpoint, mut findings) = (Link::connect(&sink.endpoint).await?, &sink.endpoint, Vec::new());
    let database = link.database().await?;
    if database.is_read_only {
        let finding = Finding::new(Severity::Fault, format!("{endpoint} is read-only"));
        findings.push(finding.cure("point the url at the primary, without application_intent=ReadOnly"));
    }
    if !database.has_snapshots {
        let sql = "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON;";
        let message = format!("{endpoint} allows no snapshots, so delivery to a table waits while `verify` reads it");
        findings.push(Finding::new(Severity::Note, message).cure(sql));
    }

    let names = link.select("SELECT DB_NAME(), USER_NAME()", &[]).await?.concat();
    let (database, user) = (quote(&names[0]), quote(&names[1]));
    let mut fault = |lack: String, sql: String| {
        findings.push(Finding::new(Severity::Fault, format!("the url's user may not {lack}")).cure(&sql).sql(sql));
    };
    if !has_right(&mut link, &database, "DATABASE", "CREATE TABLE").await? {
        fault("create tables".into(), format!("GRANT CREATE TABLE TO {user};"));
    }
    let tables = streams.iter().filter_map(|schema| sink.policy.table(schema).ok());
    for name in tables.map(|table| table.namespace).chain(["dbo".into()]).collect::<BTreeSet<_>>() {
        let schema = quote(&name);
        if !link.has_schema(&name).await? {
            if !has_right(&mut link, &database, "DATABASE", "CREATE SCHEMA").await? {
                fault(format!("create the schema {name}"), format!("GRANT CREATE SCHEMA TO {user};"));
            }
            continue;
        }
        let mut missing = Vec::new();
        for right in ["ALTER", "SELECT", "INSERT", "UPDATE", "DELETE"] {
            missing.extend((!has_right(&mut link, &schema, "SCHEMA", right).await?).then_some(right));
        }
        if !missing.is_empty() {
            let missing = missing.join(", ");
            fault(format!("{missing} in the schema {name}"), format!("GRANT {missing} ON SCHEMA::{schema} TO {user};"));
        }
    }
    let has_ledger = link.has_ledger().await?;
    findings.extend(portable::check(&mut link, &sink.policy, streams, has_ledger).await);
    Ok(findings)
}

async fn has_right(link: &mut Link, object: &str, class: &str, right: &str) -> Result<bool> {
    Ok(link.value("SELECT HAS_PERMS_BY_NAME(?, ?, ?)", &[object, class, right]).await?.is_some_and(|has| has == "1"))
}
