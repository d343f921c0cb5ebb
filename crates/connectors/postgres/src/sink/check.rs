//! Finds all that would stop delivery, and changes nothing.

use std::collections::BTreeSet;

use rowtide_core::{Finding, Result, Severity, StreamSchema, TableName, TypeDefinition};
use rowtide_relational::{Engine, Plan};
use tokio_postgres::Client;

use super::{PostgresSink, ledger, relation, types};
use crate::connect::classify;

const SERVER: &str = "SELECT current_setting('transaction_read_only')::bool, current_setting('server_encoding')";

/// Null if there is no such schema.
const SCHEMA: &str = "SELECT has_database_privilege(current_database(), 'CREATE'),
    (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE') FROM pg_namespace WHERE nspname = $1)";

const MISSING_TYPE: &str = "SELECT WHERE NOT EXISTS
    (SELECT FROM pg_type JOIN pg_namespace n ON n.oid = typnamespace WHERE nspname = $1 AND typname = $2)";

pub async fn run(sink: &PostgresSink, streams: &[StreamSchema]) -> Result<Vec<Finding>> {
    let client = sink.connect().await?;
    let has_ledger = ledger::exists(&client).await.map_err(classify)?;
    let mut check = Check { sink, client, has_ledger, findings: Vec::new(), creates_in: BTreeSet::new() };
    check.server().await?;

    for (schema, name) in streams.iter().zip(sink.policy.tables(streams)) {
        let outcome = async {
            name.map(drop)?;
            check.table(schema).await
        }
        .await;
        check.findings.extend(outcome.err().map(Finding::from));
        check.types(schema).await?;
    }
    check.creates_in.extend((!has_ledger).then(|| ledger::SCHEMA.into()));
    check.schemas().await?;

    let mut findings = Vec::new();
    for finding in check.findings {
        if !findings.contains(&finding) {
            findings.push(finding);
        }
    }
    Ok(findings)
}

struct Check<'a> {
    sink: &'a PostgresSink,
    client: Client,
    has_ledger: bool,
    findings: Vec<Finding>,
    /// The schemas in which something has to be created.
    creates_in: BTreeSet<String>,
}

impl Check<'_> {
    async fn server(&mut self) -> Result<()> {
        let (row, endpoint) = (self.client.query_one(SERVER, &[]).await.map_err(classify)?, &self.sink.endpoint);
        if row.get(0) {
            let finding = Finding::new(Severity::Fault, format!("{endpoint} is read-only"));
            self.findings.push(finding.cure("point the url at the primary, as a user that may write"));
        }
        let encoding: &str = row.get(1);
        if !["UTF8", "SQL_ASCII"].contains(&encoding) {
            let message = format!("{endpoint} has the encoding {encoding}, so it will reject some text");
            self.findings.push(Finding::new(Severity::Warning, message).cure("use a database whose encoding is UTF8"));
        }
        Ok(())
    }

    async fn table(&mut self, schema: &StreamSchema) -> Result<()> {
        let (claim, relation) =
            relation::claim(&self.client, &self.sink.policy, schema, false, self.has_ledger).await?;
        let (name, Some(relation)) = (&claim.name, relation) else {
            self.creates_in.insert(claim.name.namespace);
            return Ok(());
        };
        self.findings.extend(claim.warning(&self.sink.policy));
        if !relation.owned {
            let sql =
                format!("ALTER TABLE {} OWNER TO {};", name.quoted(), TableName::quote(self.sink.endpoint.user()));
            let message = format!("table {name} has another owner, so Rowtide cannot follow changes to its columns");
            self.findings.push(Finding::new(Severity::Warning, message).cure(&sql).sql(sql));
        }
        Plan::new(&claim, schema, &Engine::Postgres.columns(schema)).map(drop)
    }

    async fn types(&mut self, schema: &StreamSchema) -> Result<()> {
        for definition in &schema.types {
            let TableName { namespace, name } = types::name_of(definition);
            if let TypeDefinition::Extension { .. } = definition {
                self.extension(namespace, name).await?;
            } else if self.client.execute(MISSING_TYPE, &[namespace, name]).await.map_err(classify)? > 0 {
                self.creates_in.insert(namespace.clone());
            }
        }
        Ok(())
    }

    async fn extension(&mut self, namespace: &str, name: &str) -> Result<()> {
        let query = "SELECT nspname::text, current_setting('is_superuser')::bool
                OR (has_database_privilege(current_database(), 'CREATE') AND (trusted OR NOT superuser))
            FROM pg_available_extension_versions v LEFT JOIN pg_extension ON extname = v.name
            LEFT JOIN pg_namespace n ON n.oid = extnamespace WHERE v.name = $1 LIMIT 1";
        let found = self.client.query_opt(query, &[&name]).await.map_err(classify)?;
        let [extension, schema] = [name, namespace].map(TableName::quote);
        match found.map(|row| (row.get::<_, Option<String>>(0), row.get(1))) {
            None => {
                let finding = Finding::new(Severity::Fault, format!("the sink's server lacks the extension {name}"));
                self.findings.push(finding.cure("install its package there, or leave out the columns that use it"));
            }
            Some((Some(found), _)) if found != namespace => self.fault(
                format!("the extension {name} is in the schema {found}, and the source has it in {namespace}"),
                format!("ALTER EXTENSION {extension} SET SCHEMA {schema};"),
            ),
            Some((None, false)) => self.fault(
                format!("the url's user may not create the extension {name}"),
                format!("CREATE EXTENSION {extension} SCHEMA {schema} CASCADE;"),
            ),
            Some(_) => {}
        }
        Ok(())
    }

    async fn schemas(&mut self) -> Result<()> {
        let user = TableName::quote(self.sink.endpoint.user());
        for name in std::mem::take(&mut self.creates_in) {
            let row = self.client.query_one(SCHEMA, &[&name]).await.map_err(classify)?;
            let schema = TableName::quote(&name);
            match (row.get(0), row.get(1)) {
                (false, None) => self.fault(
                    format!("the url's user may not create the schema {name}"),
                    format!("CREATE SCHEMA {schema} AUTHORIZATION {user};"),
                ),
                (_, Some(false)) => self.fault(
                    format!("the url's user may not create tables in the schema {name}"),
                    format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {user};"),
                ),
                _ => {}
            }
        }
        Ok(())
    }

    fn fault(&mut self, message: String, sql: String) {
        self.findings.push(Finding::new(Severity::Fault, message).cure(&sql).sql(sql));
    }
}
