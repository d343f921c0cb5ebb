//! Everything that would stop capture or endanger the server, found without changing anything.

use std::sync::Arc;

use rowtide_core::{ByteSize, Error, Finding, Result, Severity, TableName};

use super::catalog::{Catalog, Session};
use super::config::Settings;
use super::{publish, slot};
use crate::wire::Wire;

/// The cap that `check --sql` proposes when `max_retained_wal` gives none.
const PROPOSED_WAL_CAP: u64 = 20 << 30;

pub async fn check(settings: &Arc<Settings>) -> Result<Vec<Finding>> {
    let session = Session::connect(settings).await?;
    if session.row("SELECT pg_is_in_recovery()", &[]).await?.get(0) {
        return Err(slot::standby());
    }
    let mut findings = replication_faults(&session).await?;
    if findings.is_empty() {
        findings.extend(Wire::connect(&settings.endpoint, true).await.err().map(Into::into));
    }
    let catalog = session.read().await?;
    findings.extend(check_tables(&session, &catalog).await?);
    findings.extend(check_publication(&session, &catalog).await?);
    findings.extend(check_slot(&session).await?);
    findings.extend(slot::strays(&session).await?);
    Ok(findings)
}

/// The server's own words for these faults give no cure.
pub async fn require_replication(session: &Session) -> Result<()> {
    match replication_faults(session).await?.into_iter().next() {
        Some(Finding { message, cure, .. }) => Err(Error { cure, ..Error::failed(message) }),
        None => Ok(()),
    }
}

async fn replication_faults(session: &Session) -> Result<Vec<Finding>> {
    // Managed services give the right to replicate through a role of their own.
    let sql = "SELECT current_setting('wal_level'), \
        EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolreplication OR rolsuper) \
            OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')), \
        has_function_privilege(oid, 'EXECUTE'), oid::regprocedure::text \
        FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype";
    let (row, user) = (session.row(sql, &[]).await?, TableName::quote(session.settings.endpoint.user()));
    let mut faults = Vec::new();
    if row.get::<_, &str>(0) != "logical" {
        let message = format!("wal_level is {}, and must be logical", row.get::<_, &str>(0));
        faults.push(fault(message, "ALTER SYSTEM SET wal_level = logical; -- then restart the server"));
    }
    if !row.get::<_, bool>(1) {
        faults.push(fault(format!("the user {user} may not replicate"), format!("ALTER ROLE {user} REPLICATION;")));
    }
    if !row.get::<_, bool>(2) {
        let sql = format!("GRANT EXECUTE ON FUNCTION {} TO {user};", row.get::<_, &str>(3));
        faults.push(fault(format!("the user {user} may not call pg_logical_emit_message"), sql));
    }
    Ok(faults)
}

async fn check_tables(session: &Session, catalog: &Catalog) -> Result<Vec<Finding>> {
    let names: Vec<String> = session.list().await?.iter().map(|(_, name)| name.to_string()).collect();
    let unmatched = session.settings.tables.iter().flat_map(|globs| globs.unmatched(&names));
    let mut findings: Vec<Finding> = unmatched
        .map(|pattern| {
            Finding::new(Severity::Warning, format!("no table matches {pattern:?}"))
                .cure("write it as schema.table, in the table's own letter case. A partitioned table goes by its root")
        })
        .collect();
    for described in &catalog.tables {
        let name = &described.table.name;
        // One finding about the missing publication stands for all its tables.
        if let Some(refusal) =
            described.refusal.as_ref().filter(|refusal| catalog.publication.is_some() || !refusal.is_unpublished)
        {
            findings.push(Finding { sql: refusal.sql.clone(), ..refusal.error.clone().within(name).into() });
        }
        if !described.left_out.is_empty() {
            let columns = described.left_out.join(", ");
            let message =
                format!("{name}: the server does not send the generated columns {columns}, so they are left out");
            findings.push(Finding::new(Severity::Note, message));
        }
        if described.table.key.is_empty() && described.refusal.is_none() {
            let message =
                format!("{name}: it has no key, so it is scanned in one transaction, and afresh after a restart");
            findings.push(Finding::new(Severity::Note, message));
        }
    }
    Ok(findings)
}

async fn check_publication(session: &Session, catalog: &Catalog) -> Result<Option<Finding>> {
    let (publication, user) = (&session.settings.publication, TableName::quote(session.settings.endpoint.user()));
    let name = TableName::quote(&publication.name);
    if let Some(found) = &catalog.publication {
        return Ok(
            (!found.all_changes).then(|| Finding::from(publish::partial(&name)).sql(publish::all_changes_sql(&name)))
        );
    }
    // A table that only lacks a grant is safe to publish; the script's earlier lines cure the others.
    let tables: Vec<_> = catalog
        .tables
        .iter()
        .filter(|described| {
            described.refusal.as_ref().is_none_or(|refusal| refusal.is_unpublished || refusal.sql.is_some())
        })
        .collect();
    if !publication.is_own {
        return Ok(Some(Finding::from(publish::missing(&name)).sql(publish::create_sql(session, &name, &tables))));
    }
    if tables.iter().any(|described| !described.is_owned) {
        let finding = Finding::new(
            Severity::Fault,
            format!("the user {user} does not own the tables, so it cannot publish them"),
        )
        .cure("have their owner create a publication, and add publication = \"rowtide\" to this source");
        return Ok(Some(finding.sql(publish::create_sql(session, "rowtide", &tables))));
    }
    let may_create: bool =
        session.row("SELECT has_database_privilege(current_database(), 'CREATE')", &[]).await?.get(0);
    let sql = format!("GRANT CREATE ON DATABASE {} TO {user};", TableName::quote(session.settings.endpoint.database()));
    Ok((!may_create).then(|| fault(format!("the user {user} may not create a publication"), sql)))
}

async fn check_slot(session: &Session) -> Result<Vec<Finding>> {
    let (settings, mut findings) = (&session.settings, Vec::new());
    let sql = "SELECT current_setting('max_replication_slots')::int, (SELECT count(*) FROM pg_replication_slots)::int, \
        current_setting('max_slot_wal_keep_size') = '-1'";
    let (row, name) = (session.row(sql, &[]).await?, &settings.slot.name);
    let (most, used): (i32, i32) = (row.get(0), row.get(1));
    match slot::look_up(session).await? {
        Some(slot) if !slot.is_suitable => findings.push(slot::unsuitable(name).into()),
        Some(slot) if !slot.is_valid => {
            let message = format!("the server has invalidated the slot {name}; the next run reconciles every table");
            findings.push(Finding::new(Severity::Warning, message));
        }
        Some(slot) => {
            findings.push(Finding::new(
                Severity::Note,
                format!("the slot {name} holds {} of WAL", ByteSize(slot.retained_bytes)),
            ));
        }
        None if !settings.slot.is_own => findings.push(Finding::from(slot::missing(name)).sql(slot::create_sql(name))),
        None if used >= most => findings.push(fault(
            format!("all {most} replication slots are in use"),
            format!("ALTER SYSTEM SET max_replication_slots = {}; -- then restart the server", most + 5),
        )),
        None => {}
    }
    if row.get(2) {
        let cap = settings.max_retained_wal.unwrap_or(PROPOSED_WAL_CAP).div_ceil(1 << 20);
        let sql = format!("ALTER SYSTEM SET max_slot_wal_keep_size = '{cap}MB'; SELECT pg_reload_conf();");
        let message = "while Rowtide is not running, its slot keeps all new WAL, and may fill the server's disk";
        let cure = format!("set a cap that the disk can hold. Past it, Rowtide reconciles and loses no row: {sql}");
        findings.push(Finding::new(Severity::Warning, message).cure(cure).sql(sql));
    }
    Ok(findings)
}

fn fault(message: String, sql: impl Into<String>) -> Finding {
    let sql = sql.into();
    Finding::new(Severity::Fault, message).cure(&sql).sql(sql)
}
