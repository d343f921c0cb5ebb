//! The conformance suite on each sink. Each source runs it too, here or in its own suite.

use rowtide_testkit::conformance;
use rowtide_testkit::conformance::{
    MariaDbDatabase, MySqlDatabase, PostgresDatabase, SqlServerDatabase, SqliteDatabase,
};

conformance!(postgres_to_postgres, PostgresDatabase, PostgresDatabase);
conformance!(sqlite_to_postgres, SqliteDatabase, PostgresDatabase);
conformance!(postgres_to_mysql, PostgresDatabase, MySqlDatabase);
conformance!(sqlite_to_mariadb, SqliteDatabase, MariaDbDatabase);
conformance!(postgres_to_sqlserver, PostgresDatabase, SqlServerDatabase);
conformance!(sqlserver_to_sqlserver, SqlServerDatabase, SqlServerDatabase);
conformance!(sqlserver_to_postgres, SqlServerDatabase, PostgresDatabase);
