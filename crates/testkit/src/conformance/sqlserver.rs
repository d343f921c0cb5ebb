use std::sync::atomic::{AtomicU32, Ordering};

use super::{Database, Source};
use crate::sqlserver::SqlServer;
use crate::wait_for;

const TYPES: &[(&str, &[&str])] = &[
    ("bit", &["0", "1"]),
    ("tinyint", &["0", "255"]),
    ("int", &["-2147483647", "2147483647"]),
    ("bigint", &["-9223372036854775807", "9007199254740993"]),
    ("real", &["3.4e38", "1.2345678"]),
    ("float", &["-1.7976931348623157e308", "0.30000000000000004"]),
    ("decimal(38,10)", &["-9999999999999999999999999999.9999999999", "0.0000000001"]),
    ("money", &["922337203685477.5807", "-0.0001"]),
    ("smallmoney", &["-214748.3648"]),
    ("date", &["'0001-01-01'", "'9999-12-31'"]),
    ("time(3)", &["'00:00:00'", "'23:59:59.999'"]),
    ("time(7)", &["'23:59:59.9999999'", "'10:00:00.5'"]),
    ("smalldatetime", &["'2079-06-06T23:59:00'"]),
    ("datetime", &["'1753-01-01T00:00:00.003'", "'9999-12-31T23:59:59.997'"]),
    ("datetime2(6)", &["'0001-01-01 00:00:00.000001'"]),
    ("datetime2(7)", &["'9999-12-31 23:59:59.9999999'"]),
    ("datetimeoffset(7)", &["'2026-01-01 01:02:03.1234567 +05:30'"]),
    ("char(5)", &["''", "N'é'"]),
    ("varchar(20)", &["N'café € '", "'it''s'"]),
    ("nvarchar(2)", &["N'😀'", "N'a '"]),
    ("nvarchar(4000)", &["N'語'"]),
    ("nvarchar(max)", &["N''", r"N'slash\ ?'"]),
    ("binary(4)", &["0x01"]),
    ("varbinary(max)", &["0x", "0x00FF5C27"]),
    ("uniqueidentifier", &["'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'"]),
    ("xml", &["N'<a>é</a>'"]),
];

pub struct SqlServerDatabase {
    pub server: SqlServer,
    pub name: String,
    instances: AtomicU32,
}

impl Database for SqlServerDatabase {
    fn create(name: &str) -> Self {
        let server = SqlServer::start();
        Self { name: server.create_database(name), server, instances: AtomicU32::default() }
    }

    fn engine(&self) -> &'static str {
        "sqlserver"
    }

    fn url(&self) -> String {
        self.server.url(&self.name)
    }

    fn try_sql(&self, script: &str) -> Result<Vec<String>, String> {
        let rows = self.server.session(&self.name).try_sql(script).map_err(|error| error.to_string())?;
        let line =
            |row: Vec<Option<String>>| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|");
        Ok(rows.into_iter().map(line).collect())
    }

    fn namespace(&self) -> String {
        "dbo".into()
    }
}

impl Source for SqlServerDatabase {
    fn begin(&self) -> &'static str {
        "BEGIN TRANSACTION;"
    }

    fn capture(&self, table: &str) {
        let number = self.instances.fetch_add(1, Ordering::Relaxed);
        if number == 0 {
            self.sql("EXEC sys.sp_cdc_enable_db;");
            self.sql("ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON;");
        }
        self.sql(&format!(
            "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'{table}', @role_name = NULL, \
             @capture_instance = N'{table}_{number}', @supports_net_changes = 0;"
        ));
    }

    /// Cleanup keeps what is at its mark, so a change to another table has to come after those that are to go.
    fn lose_log(&self) {
        let instances = self.sql("SELECT capture_instance FROM cdc.change_tables;");
        self.sql("CREATE TABLE marker (id int NOT NULL PRIMARY KEY);");
        self.capture("marker");
        self.sql("INSERT INTO marker VALUES (1);");
        let newest = format!("SELECT [__$start_lsn] FROM cdc.marker_{}_CT;", instances.len());
        wait_for("the capture job", || !self.sql(&newest).is_empty());
        let mark = self.sql(&newest).remove(0);
        for instance in instances {
            self.sql(&format!(
                "EXEC sys.sp_cdc_cleanup_change_table @capture_instance = N'{instance}', @low_water_mark = 0x{mark};"
            ));
        }
    }

    fn types(&self, _exotic: bool) -> Vec<(&'static str, Vec<&'static str>)> {
        TYPES.iter().map(|(name, literals)| (*name, literals.to_vec())).collect()
    }

    fn printed(&self, column: &str, sql_type: &str) -> String {
        let is_temporal = sql_type.contains("date") || sql_type.contains("time");
        if is_temporal { format!("CONVERT(nvarchar(40), {column}, 121)") } else { column.into() }
    }
}
