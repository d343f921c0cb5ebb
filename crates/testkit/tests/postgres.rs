use std::net::TcpStream;

use rowtide_testkit::Postgres;

#[test]
fn the_server_keeps_its_data_across_restarts_and_is_gone_after_drop() {
    let server = Postgres::launch();
    server.create_database("shop");
    server.sql(
        "shop",
        r#"CREATE TABLE "it's" (id int, "a b" varchar(9)); INSERT INTO "it's" VALUES (2, NULL), (1, E'x\ny')"#,
    );
    server.restart();
    server.crash();
    assert!(server.try_sql("shop", "SELECT 1").is_err());
    server.start();

    let dump = server.dump("shop", &server.tables("shop")[0]);
    assert_eq!(dump.columns, [("id".into(), "integer".into()), ("a b".into(), "character varying(9)".into())]);
    assert_eq!(dump.rows, [[Some("1".into()), Some("x\ny".into())], [Some("2".into()), None]]);

    let (port, folder) = (server.port(), server.folder().to_owned());
    drop(server);
    assert!(!folder.exists() && TcpStream::connect(("127.0.0.1", port)).is_err());
}
