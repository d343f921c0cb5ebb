//! The catalog and management views, with the types that Microsoft documents.

use super::session::Context;
use super::table::{Column, Table};
use super::value::{DEFAULT_COLLATION, KINDS, Kind, Type, Value};
use super::{Edition, Result, fault};

macro_rules! row {
    ($($value:expr),* $(,)?) => { vec![$(Value::from($value)),*] };
}

impl Context<'_> {
    /// `None` if there is no view of this name.
    pub fn view(&self, name: &str) -> Result<Option<Table>> {
        let (database, server) = (self.database, self.server);
        let tables = || database.tables(self.session.id).filter(|table| table.owner.is_none() && self.sees(table));
        let indexes =
            || tables().flat_map(|table| table.indexes.iter().zip(1..).map(|(index, id)| (table.id, id, index)));
        let time = |ticks: i64| Value::Time(ticks, 0);
        let is_azure = server.options.edition == Edition::AzureDatabase;
        let policies = || database.policies.values().zip(1..).filter(|_| self.may("VIEW DEFINITION"));
        let needs = |right: &str| {
            self.may(right)
                .then_some(())
                .ok_or_else(|| fault(297, "The user does not have permission to perform this action."))
        };
        let (columns, rows): (&str, Vec<Vec<Value>>) = match name {
            "sys.databases" => (
                "name sysname, database_id int, is_cdc_enabled bit, snapshot_isolation_state tinyint, \
                 collation_name sysname, is_read_only bit, service_broker_guid uniqueidentifier",
                vec![row![
                    &database.name,
                    database.id,
                    database.cdc.is_some(),
                    database.allows_snapshots,
                    DEFAULT_COLLATION,
                    false,
                    Value::Bytes(database.broker.into())
                ]],
            ),
            "sys.database_recovery_status" if !is_azure => (
                "database_id int, recovery_fork_guid uniqueidentifier",
                vec![row![database.id, Value::Bytes(database.fork.into())]],
            ),
            "sys.schemas" => (
                "schema_id int, name sysname",
                database.schemas.iter().map(|name| row![self.schema_id(name), name]).collect(),
            ),
            "sys.tables" => (
                "object_id int, schema_id int, name sysname, modify_date datetime, is_ms_shipped bit, is_tracked_by_cdc bit",
                tables()
                    .map(|own| {
                        row![
                            own.id,
                            self.schema_id(&own.schema),
                            &own.name,
                            time(own.modified),
                            own.schema == "cdc",
                            database.is_tracked(own.id)
                        ]
                    })
                    .collect(),
            ),
            "sys.columns" => (
                "object_id int, column_id int, name sysname, system_type_id tinyint, user_type_id int, max_length smallint, \
                 precision tinyint, scale tinyint, collation_name sysname, is_nullable bit, is_identity bit, \
                 is_computed bit, is_masked bit, encryption_type int",
                tables().flat_map(|table| table.columns.iter().map(|column| column_row(table.id, column))).collect(),
            ),
            "sys.indexes" => (
                "object_id int, index_id int, name sysname, is_primary_key bit, is_unique bit, has_filter bit, is_disabled bit",
                indexes()
                    .map(|(table, id, index)| row![table, id, &index.name, index.is_primary, true, false, false])
                    .collect(),
            ),
            "sys.index_columns" => (
                "object_id int, index_id int, key_ordinal tinyint, column_id int, is_descending_key bit",
                indexes()
                    .flat_map(|(table, id, index)| {
                        index.columns.iter().zip(1..).map(move |(own, at)| row![table, id, at, own.0, own.1])
                    })
                    .collect(),
            ),
            "sys.partitions" => (
                "object_id int, index_id int, partition_id bigint, rows bigint",
                tables()
                    .flat_map(|own| {
                        own.partitions
                            .iter()
                            .map(|id| row![own.id, !own.key.is_empty(), *id, own.rows.len() / own.partitions.len()])
                    })
                    .collect(),
            ),
            "sys.security_predicates" => (
                "object_id int, target_object_id int, predicate_type int",
                policies().map(|(policy, id)| row![id, policy.0, i32::from(!policy.1)]).collect(),
            ),
            "sys.security_policies" => {
                ("object_id int, is_enabled bit", policies().map(|(policy, id)| row![id, policy.2]).collect())
            }
            "sys.configurations" => {
                let limit = server.largest_replicated_value.map_or(-1, |limit| limit as i64);
                let limit = Value::Variant((Kind::Int.into(), limit.into()).into());
                ("name nvarchar(35), value_in_use sql_variant", vec![row!["max text repl size (B)", limit]])
            }
            "sys.dm_server_services" if !is_azure => {
                needs("VIEW SERVER STATE")?;
                let agent =
                    row![r#""C:\MSSQL\Binn\SQLAGENT.EXE" -i MSSQLSERVER"#, if server.is_agent_running { 4 } else { 1 }];
                ("filename nvarchar(256), status int", vec![row![r#""C:\MSSQL\Binn\sqlservr.exe""#, 4], agent])
            }
            "sys.dm_tran_database_transactions" => {
                needs(if is_azure { "VIEW DATABASE STATE" } else { "VIEW SERVER STATE" })?;
                let decimal = |lsn: u128| {
                    Value::Exact(
                        ((lsn >> 48) * 10u128.pow(15) + (lsn >> 16 & 0xffff_ffff) * 100_000 + (lsn & 0xffff)) as i128,
                    )
                };
                (
                    "transaction_id bigint, database_id int, database_transaction_most_recent_savepoint_lsn numeric(25)",
                    database
                        .open
                        .values()
                        .map(|open| row![open.id, database.id, open.savepoint.map(decimal)])
                        .collect(),
                )
            }
            "sys.dm_cdc_log_scan_sessions" => {
                needs("VIEW DATABASE STATE")?;
                let scans = database.cdc.iter().flat_map(|cdc| &cdc.scans).filter(|_| !self.session.is_on_replica);
                let blocked = database.cdc.as_ref().and_then(|cdc| {
                    Some(row![cdc.scans.back()?.id + 1, time(cdc.blocked_since?), Value::Null, 0, 0, 0])
                });
                (
                    "session_id int, start_time datetime, end_time datetime, error_count int, tran_count bigint, empty_scan_count int",
                    scans
                        .map(|scan| {
                            row![
                                scan.id,
                                time(scan.began),
                                time(scan.ended),
                                scan.has_failed,
                                scan.transactions,
                                scan.empty
                            ]
                        })
                        .chain(blocked)
                        .collect(),
                )
            }
            _ => return self.cdc_view(name, is_azure),
        };
        Ok(Some(Table::of(Column::list(columns), rows)))
    }

    fn cdc_view(&self, name: &str, is_azure: bool) -> Result<Option<Table>> {
        let Some(cdc) = &self.database.cdc else { return Ok(None) };
        let instances = cdc.instances.iter();
        let (columns, rows): (&str, Vec<Vec<Value>>) = match (name, is_azure) {
            ("cdc.change_tables", _) => (
                "object_id int, source_object_id int, capture_instance sysname, start_lsn binary(10), create_date datetime, \
                 partition_switch bit",
                instances
                    .map(|own| {
                        row![
                            own.id,
                            own.source,
                            &own.name,
                            own.start.map(Value::lsn),
                            Value::Time(own.created, 0),
                            own.allows_switch
                        ]
                    })
                    .collect(),
            ),
            ("cdc.captured_columns", _) => (
                "object_id int, column_name sysname, column_id int, column_ordinal int",
                instances
                    .flat_map(|own| {
                        own.columns.iter().zip(1..).map(|(column, at)| row![own.id, &column.0, column.1, at])
                    })
                    .collect(),
            ),
            ("cdc.ddl_history", _) => (
                "source_object_id int, object_id int, ddl_lsn binary(10), ddl_command nvarchar(max), required_column_update bit",
                instances
                    .flat_map(|own| {
                        own.history.iter().map(|ddl| row![own.source, own.id, Value::lsn(ddl.0), &ddl.1, ddl.2])
                    })
                    .collect(),
            ),
            ("msdb.dbo.cdc_jobs", false) | ("cdc.cdc_jobs", true) => (
                "database_id int, job_type nvarchar(20), retention bigint, pollinginterval bigint",
                vec![
                    row![self.database.id, "capture", 0, cdc.polling_interval.unwrap_or(5)],
                    row![self.database.id, "cleanup", cdc.retention, 0],
                ],
            ),
            _ => return Ok(None),
        };
        let (schema, own) = name.rsplit_once('.').expect("it has a schema");
        let table = Table { schema: schema.into(), name: own.into(), ..Table::of(Column::list(columns), rows) };
        self.require("SELECT", &table).map(|()| Some(table))
    }
}

fn column_row(table: i32, column: &Column) -> Vec<Value> {
    let Type { kind, size, scale, collation, .. } = column.own;
    let (_, _, id, fixed) = KINDS[kind as usize];
    let length = match (fixed, size) {
        (0, None) => -1,
        (0, Some(size)) => i64::from(size) * if matches!(kind, Kind::NChar | Kind::NVarChar) { 2 } else { 1 },
        _ => fixed,
    };
    let precision = i32::from(size.filter(|_| kind.is_exact()).unwrap_or(0));
    let (base, collation) = (if kind >= Kind::Hierarchy { 240 } else { id }, kind.is_text().then_some(collation));
    let mut row = row![table, column.id, &column.name, base, id, length, precision, i32::from(scale), collation];
    row.extend(row![column.is_nullable, column.is_identity, column.computed.is_some(), column.is_masked, Value::Null]);
    row
}
