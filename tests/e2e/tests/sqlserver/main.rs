//! The SQL Server source through the binary. `ROWTIDE_TEST_SQLSERVER_URL` puts a real server in the simulator's place,
//! except in the tests that need a race, a broken connection or another clock.

mod capture;
mod connections;
mod history;
mod rig;
mod schema;
mod setup;
mod values;

use rowtide_testkit::conformance;
use rowtide_testkit::conformance::PostgresDatabase;
use rowtide_testkit::sqlserver::SqlServerDatabase;

conformance!(sqlserver_to_postgres, SqlServerDatabase, PostgresDatabase);
