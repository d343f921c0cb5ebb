//! What the simulator claims about SQL Server. With `ROWTIDE_TEST_SQLSERVER_URL`, a real server judges the claims.

use rowtide_testkit::sqlserver::{Session, SqlServer};
use rowtide_testkit::wait_for;

fn lines(session: &mut Session, sql: &str) -> Vec<String> {
    let line = |row: Vec<Option<String>>| row.into_iter().map(|value| value.unwrap_or("-".into())).collect::<Vec<_>>();
    session.sql(sql).into_iter().map(|row| line(row).join(" ")).collect()
}

#[test]
fn change_rows_are_as_documented() {
    let server = SqlServer::start();
    let mut session = server.session(&server.create_database("claims"));
    session.sql("CREATE TABLE t (id int PRIMARY KEY, n int, big nvarchar(max), old ntext, twice AS n * 2)");
    session.sql("EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table N'dbo', N't', @role_name = NULL");
    session.sql(
        "INSERT INTO t (id, n, big, old) VALUES (1, 1, N'b', N'o'); UPDATE t SET n = n; UPDATE t SET n = 2; \
         UPDATE t SET id = id + 1",
    );
    let changes = "SELECT [__$operation], id, n, big, old, twice FROM cdc.dbo_t_CT \
        ORDER BY [__$start_lsn], [__$command_id], [__$seqval], [__$operation]";
    wait_for("the capture job", || session.sql(changes).len() == 5);
    assert_eq!(
        lines(&mut session, changes),
        ["2 1 1 b o -", "3 1 1 - - -", "4 1 2 b o -", "1 1 2 b - -", "2 2 2 b o -"]
    );
    assert_eq!(session.try_sql("TRUNCATE TABLE t").unwrap_err().code(), Some(4711));
}

#[test]
fn transactions_and_joins_work() {
    let server = SqlServer::start();
    let database = server.create_database("claims");
    let (mut one, mut other) = (server.session(&database), server.session(&database));
    one.sql("CREATE TABLE t (k nvarchar(9) PRIMARY KEY, v int); INSERT INTO t VALUES (N'a', 1), (N'B', 2)");
    one.sql("CREATE TABLE #s (k nvarchar(9) NULL, v int NULL); INSERT INTO #s VALUES (N'A ', 7), (N'c', 8)");
    one.sql(
        "BEGIN TRANSACTION; UPDATE t SET v = s.v FROM t AS t JOIN #s AS s ON t.k = s.k; \
         INSERT INTO t (k, v) SELECT s.k, s.v FROM #s AS s WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.k = s.k); \
         DELETE t FROM t AS t WHERE t.k = N'b'",
    );
    assert_eq!(lines(&mut one, "SELECT k, v FROM t ORDER BY k"), ["a 7", "c 8"]);
    assert_eq!(other.try_sql("SET LOCK_TIMEOUT 20; UPDATE t SET v = 0").unwrap_err().code(), Some(1222));
    one.sql("ROLLBACK TRANSACTION");
    assert_eq!(lines(&mut other, "SELECT k, v FROM t ORDER BY k DESC"), ["B 2", "a 1"]);
}

#[test]
fn bad_statements_are_refused() {
    let server = SqlServer::start();
    let mut session = server.session(&server.create_database("claims"));
    session.sql("CREATE TABLE t (id int PRIMARY KEY, b bit, s varchar(2))");
    let cases = [
        ("SELECT id FROM t LIMIT 1", 102),
        ("SELECT nothing FROM t", 207),
        ("SELECT id FROM nothing", 208),
        ("SELECT id FROM t WHERE b", 4145),
        ("SELECT nothing(1)", 195),
        ("SELECT id, MAX(id) FROM t", 8120),
        ("INSERT INTO t (id) VALUES (1), (1)", 2627),
        ("INSERT INTO t (id) VALUES (NULL)", 515),
        ("INSERT INTO t (id) VALUES (3000000000)", 8115),
    ];
    for (statement, number) in cases {
        assert_eq!(session.try_sql(statement).unwrap_err().code(), Some(number), "{statement}");
    }
}
