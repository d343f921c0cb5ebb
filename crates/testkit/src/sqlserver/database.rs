//! A database of its own for one test, as a source or a sink of the conformance suite.

use super::SqlServer;
use crate::conformance::{Database, Source};
use crate::wait_for;

/// Each type, with the literals that every engine holds and then those that only SQL Server does.
const TYPES: &[(&str, &[&str], &[&str])] = &[
    ("bit", &["1", "0"], &[]),
    ("tinyint", &["0", "255"], &[]),
    ("smallint", &["-32768", "32767"], &[]),
    ("bigint", &["-9223372036854775808", "9007199254740993"], &[]),
    ("real", &["3.4028234e38", "1.2345678"], &[]),
    ("float", &["-1.7976931348623157e308", "0.30000000000000004e0"], &[]),
    ("decimal(38,10)", &["-9999999999999999999999999999.9999999999", "0.0000000001"], &[]),
    ("money", &["922337203685477.5807", "-922337203685477.5808"], &[]),
    ("smallmoney", &["214748.3647", "-0.0001"], &[]),
    ("char(5)", &["'a'", "''"], &[]),
    ("varchar(9)", &["N'é€'", "'a  '"], &[]),
    ("nvarchar(6)", &["N'😀😀😀'", "N'it''s'"], &["NCHAR(0)"]),
    ("nvarchar(max)", &["N''", "REPLICATE(CAST(N'語' AS nvarchar(max)), 30000)"], &[]),
    ("text", &["'old'"], &[]),
    ("binary(3)", &["0x01"], &[]),
    ("varbinary(max)", &["0x", "0x00ff5c2700"], &[]),
    ("image", &["0x0102"], &[]),
    ("uniqueidentifier", &["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"], &[]),
    ("xml", &["N'<a b=\"1\">é</a>'"], &[]),
    ("hierarchyid", &["'/1/2/'"], &[]),
    ("geometry", &["0x00000000010C000000000000F03F0000000000000040"], &[]),
    ("date", &["'0001-01-01'", "'9999-12-31'"], &[]),
    ("time(3)", &["'00:00:00'", "'23:59:59.999'"], &[]),
    ("time(7)", &["'23:59:59.9999999'"], &[]),
    ("smalldatetime", &["'2079-06-06T23:59:00'"], &[]),
    ("datetime", &["'1753-01-01T00:00:00.003'", "'9999-12-31T23:59:59.997'"], &[]),
    ("datetime2(6)", &["'0001-01-01 00:00:00'", "'9999-12-31 23:59:59.999999'"], &[]),
    ("datetime2(7)", &["'1969-12-31 23:59:59.0000001'"], &[]),
    ("datetimeoffset(7)", &["'2026-01-01 00:10:00.1234567 +05:30'", "'2026-12-31 23:00:00 -00:30'"], &[]),
];

pub struct SqlServerDatabase {
    pub server: SqlServer,
    pub name: String,
}

impl SqlServerDatabase {
    pub fn on(server: SqlServer, name: &str) -> Self {
        Self { name: server.create_database(name), server }
    }

    /// Returns once the capture job has copied every commit so far.
    pub fn wait_for_capture(&self) {
        let scans = || {
            let last =
                "SELECT TOP 1 session_id, empty_scan_count FROM sys.dm_cdc_log_scan_sessions ORDER BY session_id DESC;";
            self.sql(last).concat()
        };
        // The first scan to end may have been under way already.
        for _ in 0..2 {
            let before = scans();
            wait_for("an empty scan", || Some(scans()).is_some_and(|now| now != before && !now.ends_with("|0")));
        }
    }

    /// The statements that clean up all of an instance's changes but the last commit's.
    pub fn cleanup(instance: &str) -> String {
        format!(
            "DECLARE @mark binary(10) = sys.fn_cdc_get_max_lsn(); EXEC sys.sp_cdc_cleanup_change_table \
             @capture_instance = N'{instance}', @low_water_mark = @mark, @threshold = 5000;"
        )
    }
}

impl Database for SqlServerDatabase {
    fn create(name: &str) -> Self {
        Self::on(SqlServer::start(), name)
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

    /// The first instance is `dbo_TABLE`, and the second `dbo_TABLE_v2`.
    fn capture(&self, table: &str) {
        let is_tracked =
            self.sql(&format!("SELECT is_tracked_by_cdc FROM sys.tables WHERE name = N'{table}';")) == ["1"];
        if self.sql("SELECT is_cdc_enabled FROM sys.databases WHERE name = DB_NAME();") == ["0"] {
            self.sql("EXEC sys.sp_cdc_enable_db;");
        }
        let instance = format!("dbo_{table}{}", if is_tracked { "_v2" } else { "" });
        self.sql(&format!(
            "EXEC sys.sp_cdc_enable_table N'dbo', N'{table}', @role_name = NULL, @capture_instance = N'{instance}', \
             @supports_net_changes = 0;"
        ));
    }

    fn lose_log(&self) {
        self.wait_for_capture();
        self.sql("SELECT capture_instance FROM cdc.change_tables;")
            .iter()
            .for_each(|name| drop(self.sql(&Self::cleanup(name))));
    }

    fn types(&self, exotic: bool) -> Vec<(&'static str, Vec<&'static str>)> {
        TYPES.iter().map(|(name, common, own)| (*name, [*common, if exotic { own } else { &[] }].concat())).collect()
    }
}
