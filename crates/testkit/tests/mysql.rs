use rowtide_testkit::mysql::{Flavor, MySql};

#[test]
fn both_servers_keep_their_rows_through_a_crash_and_leave_nothing_behind() {
    for flavor in Flavor::BOTH {
        let server = MySql::launch(flavor);
        server.create_database("shop");
        server.sql("shop", "CREATE TABLE t (a int, b text); INSERT INTO t VALUES (1, 'é'), (2, NULL)");
        server.crash();
        server.start();
        assert_eq!(server.sql("shop", "SELECT * FROM t"), ["1|é", "2|NULL"]);
        let folder = server.folder().to_owned();
        drop(server);
        assert!(!folder.exists());
    }
}
