//! The conformance suite on each sink. The MySQL and SQL Server sources run it from their own suites.

use rowtide_testkit::conformance;
use rowtide_testkit::conformance::{MariaDbDatabase, MySqlDatabase, PostgresDatabase, SqliteDatabase};

conformance!(postgres_to_postgres, PostgresDatabase, PostgresDatabase);
conformance!(sqlite_to_postgres, SqliteDatabase, PostgresDatabase);
conformance!(postgres_to_mysql, PostgresDatabase, MySqlDatabase);
conformance!(sqlite_to_mariadb, SqliteDatabase, MariaDbDatabase);
