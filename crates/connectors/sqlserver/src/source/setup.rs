//! The statements that a DBA runs. Rowtide only prints them.

use super::catalog::{Catalog, Entry};
use super::session::Facts;
use crate::connect::{literal, quote, quote_table};

/// The server allows 100 characters, and the rest is for a number.
const LONGEST_NAME: usize = 85;

pub fn enable_database(facts: &Facts) -> String {
    let name = literal(&facts.database).replace(['\r', '\n'], " ");
    format!(
        "-- On Amazon RDS, in its place: EXEC msdb.dbo.rds_cdc_enable_db {name};\n\
         -- On Google Cloud SQL, in its place: EXEC msdb.dbo.gcloudsql_cdc_enable_db {name};\n\
         EXEC sys.sp_cdc_enable_db;"
    )
}

pub const ALLOW_LARGE_VALUES: &str = "EXEC sys.sp_configure 'max text repl size', -1; RECONFIGURE;";

pub fn allow_large_values() -> String {
    format!(
        "-- On Amazon RDS, in its place: set `max text repl size (b)` to 2147483647 in the instance's parameter group.\n\
         -- On Google Cloud SQL, in its place: set the database flag `max text repl size (b)` to 2147483647.\n\
         {ALLOW_LARGE_VALUES}"
    )
}

/// Makes a table's first capture instance, or its second.
pub fn enable_table(catalog: &Catalog, entry: &Entry) -> String {
    let (schema, table) = (&entry.source.name.namespace, &entry.source.name.name);
    let plain = |entry: &Entry| format!("{}_{}", entry.source.name.namespace, entry.source.name.name).to_lowercase();
    let own = plain(entry);
    let is_taken = |name: &str| {
        let mut names = catalog.tables.iter().flat_map(|entry| &entry.instances).map(|instance| &instance.name);
        names.any(|taken| taken.to_lowercase() == name.to_lowercase())
    };
    let is_shared = catalog.tables.iter().any(|other| other.source.id != entry.source.id && plain(other) == own);
    let mut name: String = format!("{schema}_{table}").chars().take(LONGEST_NAME).collect();
    if is_shared || own.chars().count() > LONGEST_NAME {
        name = format!("{name}_{}", entry.source.id);
    }
    let mut names = (1..).map(|number| if number == 1 { name.clone() } else { format!("{name}_v{number}") });
    format!(
        "EXEC sys.sp_cdc_enable_table @source_schema = {}, @source_name = {}, @capture_instance = {}, \
         @role_name = NULL, @supports_net_changes = 0;",
        literal(schema),
        literal(table),
        literal(&names.find(|name| !is_taken(name)).expect("the numbers do not end"))
    )
}

pub fn disable_instance(entry: &Entry, instance: &str) -> String {
    format!(
        "EXEC sys.sp_cdc_disable_table @source_schema = {}, @source_name = {}, @capture_instance = {};",
        literal(&entry.source.name.namespace),
        literal(&entry.source.name.name),
        literal(instance)
    )
}

pub fn grant(facts: &Facts, right: &str) -> String {
    format!("GRANT {right} TO {};", quote(&facts.user))
}

pub fn grant_cdc(facts: &Facts) -> String {
    grant(facts, "SELECT ON SCHEMA::cdc")
}

pub fn grant_table(facts: &Facts, entry: &Entry) -> String {
    grant(facts, &format!("SELECT ON {}", quote_table(&entry.source.name)))
}

pub fn allow_exact_snapshots(facts: &Facts) -> String {
    let right = if facts.is_azure_database() {
        grant(facts, "VIEW DATABASE STATE")
    } else {
        let grant = format!("GRANT VIEW SERVER STATE TO {}", quote(&facts.login));
        format!("EXEC master.sys.sp_executesql {};", literal(&grant))
    };
    let allow = if facts.allows_snapshots { "" } else { "ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON; " };
    format!("{allow}{right}")
}
