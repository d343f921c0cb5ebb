//! System procedures, users and rights.

use std::collections::HashMap;

use sqlparser::ast::{BinaryOperator, Expr};

use super::cdc::{Instance, no_instance};
use super::database::Database;
use super::expr::Scope;
use super::parse::{Name, name_in, parse};
use super::session::Work;
use super::value::Value;
use super::{Edition, Login, Result, fault, unsupported};

/// Each procedure's parameters, in order. Those after the bar may be left out.
const PROCEDURES: [(&str, &str); 11] = [
    ("sp_cdc_enable_db", "|"),
    (
        "sp_cdc_enable_table",
        "source_schema source_name role_name | capture_instance supports_net_changes captured_column_list allow_partition_switch",
    ),
    ("sp_cdc_disable_table", "source_schema source_name capture_instance |"),
    ("sp_cdc_cleanup_change_table", "capture_instance low_water_mark | threshold"),
    ("sp_cdc_start_job", "|"),
    ("sp_cdc_stop_job", "|"),
    ("sp_cdc_change_job", "job_type | retention pollinginterval"),
    ("sp_cdc_scan", "|"),
    ("sp_rename", "objname newname | objtype"),
    ("sp_configure", "configname configvalue |"),
    ("sp_executesql", "stmt |"),
];

impl Work<'_> {
    pub fn call(&mut self, name: &Name, parameters: &[Expr]) -> Result<()> {
        let procedure = name.last().map_or("", String::as_str);
        let arguments = self.bind(procedure, parameters)?;
        let given = |name: &str| arguments.get(name).filter(|value| **value != Value::Null);
        let text = |name: &str| given(name).map(Value::string).unwrap_or_default();
        let number = |name: &str| given(name).and_then(Value::number);
        if procedure != "sp_rename" {
            self.require_owner()?;
        }
        let (now, source) = (self.server.local(), vec![text("source_schema"), text("source_name")]);
        match procedure {
            "sp_cdc_enable_db" if self.server.options.edition == Edition::Express => {
                return Err(fault(22988, "Change data capture is not available in this edition."));
            }
            "sp_cdc_enable_db" => self.database.enable_cdc(now)?,
            "sp_cdc_enable_table" => {
                let (table, list) = (self.take(&source)?, text("captured_column_list"));
                let listed =
                    list.split(',').filter(|name| !name.is_empty()).map(name_in).collect::<Result<Vec<_>>>()?.concat();
                let columns = table.columns.iter().filter(|column| listed.is_empty() || listed.contains(&column.name));
                let earlier = self.database.cdc()?.instances.last().map_or(0, |last| last.created + 100_000);
                let instance = Instance {
                    id: 0,
                    source: table.id,
                    name: given("capture_instance").map_or_else(|| source.join("_"), Value::string),
                    created: now.max(earlier),
                    start: None,
                    allows_switch: number("allow_partition_switch") != Some(0),
                    columns: columns.map(|column| (column.name.clone(), column.id)).collect(),
                    history: Vec::new(),
                };
                self.database.enable_instance(self.session.id, &table, instance)?;
            }
            "sp_cdc_disable_table" => {
                let (table, wanted) = (self.take(&source)?.id, text("capture_instance"));
                let is_it =
                    |instance: &mut Instance| instance.source == table && (wanted == "all" || wanted == instance.name);
                let dropped: Vec<Instance> = self.database.cdc()?.instances.extract_if(.., is_it).collect();
                dropped.first().ok_or_else(no_instance)?;
                dropped.iter().for_each(|instance| drop(self.database.tables.remove(&instance.id)));
            }
            "sp_cdc_cleanup_change_table" => {
                self.database.clean_up(&text("capture_instance"), &arguments["low_water_mark"])?
            }
            "sp_cdc_start_job" | "sp_cdc_stop_job" => self.database.cdc()?.is_stopped = procedure == "sp_cdc_stop_job",
            "sp_cdc_change_job" if text("job_type") == "capture" => {
                self.database.cdc()?.polling_interval = number("pollinginterval").map(|seconds| seconds as i64)
            }
            "sp_cdc_change_job" => self.database.cdc()?.retention = number("retention").unwrap_or(0) as i64,
            "sp_cdc_scan" => self.database.capture(now),
            "sp_rename" => self.rename(name_in(&text("objname"))?, text("newname"), text("objtype") == "COLUMN")?,
            "sp_configure" if text("configname") == "max text repl size" => {
                self.server.largest_replicated_value = number("configvalue").and_then(|limit| limit.try_into().ok());
            }
            "sp_executesql" if name[0] == "master" => {
                let mut master = Database::new(1, "master");
                let mut work = Work { server: self.server, database: &mut master, session: self.session };
                parse(&text("stmt"))?.iter().try_for_each(|(command, text)| work.run(command, text).map(drop))?;
            }
            _ => return Err(unsupported(procedure)),
        }
        Ok(())
    }

    pub fn administer(&mut self, words: &[&str]) -> Result<()> {
        if let ["SAVE TRANSACTION", _] = words {
            let lsn = (self.session.depth > 0).then(|| self.database.next_lsn());
            let lsn =
                lsn.ok_or_else(|| fault(628, "Cannot issue SAVE TRANSACTION when there is no active transaction."))?;
            self.database.transaction(self.session.id).savepoint = Some(lsn);
            return Ok(());
        }
        self.require_owner()?;
        let unknown = |name: &str| fault(15151, format!("Cannot find the user or login '{name}'."));
        match *words {
            ["CREATE DATABASE", name] => self.server.requested_databases.push(name.into()),
            ["ALTER DATABASE", "CURRENT", "SET", "ALLOW_SNAPSHOT_ISOLATION", value @ ("ON" | "OFF")] => {
                self.database.allows_snapshots = value == "ON";
            }
            ["ALTER DATABASE", "CURRENT", "SET", "READ_COMMITTED_SNAPSHOT", "ON"] | ["RECONFIGURE"] => {}
            [
                "CREATE SECURITY POLICY",
                name,
                "ADD",
                kind @ ("FILTER" | "BLOCK"),
                "PREDICATE",
                ..,
                "ON",
                schema,
                ".",
                table,
            ] => {
                let table = self.take(&vec![schema.into(), table.into()])?.id;
                self.database.policies.insert(name.into(), (table, kind == "FILTER", true));
            }
            ["ALTER SECURITY POLICY", name, "WITH", "(", "STATE", "=", state @ ("ON" | "OFF"), ")"] => {
                let policy = self.database.policies.get_mut(name);
                policy.ok_or_else(|| fault(33268, "Cannot find the security policy."))?.2 = state == "ON";
            }
            ["CREATE LOGIN", name, "WITH", "PASSWORD", "=", password] => {
                self.server.logins.insert(name.into(), Login { password: password.into(), sees_state: false });
            }
            ["CREATE USER", name, "FOR", "LOGIN", login] if name == login => {
                _ = self.database.users.entry(name.into()).or_default()
            }
            [
                "CREATE PARTITION",
                "FUNCTION",
                name,
                "(",
                _,
                ")",
                "AS",
                "RANGE",
                _,
                "FOR",
                "VALUES",
                "(",
                ref bounds @ ..,
                ")",
            ] => {
                self.database.partitionings.insert(name.into(), bounds.len() / 2 + 2);
            }
            ["CREATE PARTITION", "SCHEME", name, "AS", "PARTITION", function, "ALL", "TO", "(", "PRIMARY", ")"] => {
                let count = *self
                    .database
                    .partitionings
                    .get(function)
                    .ok_or_else(|| fault(208, "Invalid partition function."))?;
                self.database.partitionings.insert(name.into(), count);
            }
            ["GRANT", "VIEW", "SERVER", "STATE", "TO", _] if self.database.name != "master" => {
                return Err(fault(4621, "Permissions at the server scope can only be granted in master."));
            }
            ["GRANT", "VIEW", "SERVER", "STATE", "TO", login] => {
                self.server.logins.get_mut(login).ok_or_else(|| unknown(login))?.sees_state = true
            }
            ["GRANT", ref rights @ .., "TO", user] => {
                let (rights, object) = match *rights {
                    [ref rights @ .., "ON", "SCHEMA", "::", schema] if self.context().schema_id(schema).is_some() => {
                        (rights, format!(" ON SCHEMA::{schema}"))
                    }
                    [ref rights @ .., "ON", schema, ".", table] => {
                        (rights, format!(" ON {}", self.take(&vec![schema.into(), table.into()])?.id))
                    }
                    _ if rights.contains(&"ON") => return Err(fault(15151, "Cannot find the object of the GRANT.")),
                    _ => (rights, String::new()),
                };
                let granted = self.database.users.get_mut(user).ok_or_else(|| unknown(user))?;
                granted.extend(rights.split(|word| *word == ",").map(|right| right.join(" ") + &object));
            }
            _ => return Err(unsupported(words.join(" "))),
        }
        Ok(())
    }

    fn bind(&self, procedure: &str, parameters: &[Expr]) -> Result<HashMap<&'static str, Value>> {
        let known = PROCEDURES.iter().find(|known| known.0 == procedure);
        let known = known.ok_or_else(|| fault(2812, format!("Could not find stored procedure '{procedure}'.")))?.1;
        let names: Vec<&str> = known.split(' ').filter(|name| *name != "|").collect();
        let (context, mut arguments) = (self.context(), HashMap::new());
        for (position, parameter) in parameters.iter().enumerate() {
            let (name, value) = match parameter {
                Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
                    (names.iter().find(|name| left.to_string() == format!("@{name}")), &**right)
                }
                value => (names.get(position), value),
            };
            if !matches!(value, Expr::Value(_) | Expr::Identifier(_) | Expr::UnaryOp { .. }) {
                return Err(fault(102, format!("An argument must be a constant or a variable: {value}")));
            }
            let name =
                name.ok_or_else(|| fault(8145, format!("{parameter} is not a parameter for procedure {procedure}.")))?;
            arguments.insert(*name, Scope::new(&context).value(value)?.value()?);
        }
        match known.split(' ').take_while(|name| *name != "|").find(|name| !arguments.contains_key(name)) {
            Some(name) => Err(fault(201, format!("Procedure {procedure} expects parameter '@{name}'."))),
            None => Ok(arguments),
        }
    }

    fn require_owner(&self) -> Result<()> {
        self.session
            .is_owner()
            .then_some(())
            .ok_or_else(|| fault(15247, "User does not have permission to perform this action."))
    }
}
