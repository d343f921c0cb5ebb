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

// Between the other pairs of engines, only the types are new.
conformance!(postgres_to_mariadb, PostgresDatabase, MariaDbDatabase: types);
conformance!(sqlite_to_sqlserver, SqliteDatabase, SqlServerDatabase: types);
conformance!(mysql_to_sqlserver, MySqlDatabase, SqlServerDatabase: types);
conformance!(sqlserver_to_mysql, SqlServerDatabase, MySqlDatabase: types);
conformance!(sqlserver_to_sqlserver, SqlServerDatabase, SqlServerDatabase: types schema_change);
