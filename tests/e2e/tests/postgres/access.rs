//! Logins, TLS and rights.

use rowtide_e2e::Shop;
use rowtide_testkit::{Options, Postgres};

use crate::ITEMS;

const ADOPTED: &str = "publication = \"theirs\"\nslot = \"theirs\"";
const THEIRS: &str = "CREATE PUBLICATION theirs FOR TABLE items;
    SELECT pg_create_logical_replication_slot('theirs', 'pgoutput');";

#[test]
fn tls_is_verified_and_scram_is_bound_to_it() {
    let hba = ["hostnossl shop all all reject", "hostssl shop app all cert"].map(String::from).into();
    let shop = Shop::on(Postgres::launch_with(Options { tls: true, hba, ..Options::default() }), ITEMS);
    let (reader, folder) = (shop.add_reader("SUPERUSER"), shop.server.folder().display());
    let (named, pipeline) = (reader.replace("127.0.0.1", "localhost"), shop.pipeline(""));
    for (url, cause) in [
        (format!("{named}?sslmode=disable"), "pg_hba.conf"),
        (format!("{named}?sslrootcert={folder}/other-ca.crt"), "certificate"),
        (format!("{reader}?sslrootcert={folder}/ca.crt"), "certificate"),
    ] {
        pipeline.reconfigure(&url, "");
        pipeline.call(&["run", "--until-caught-up"], 1).says(&[cause, "cure:"]).never_says(Shop::READER_PASSWORD);
    }
    let certified = format!("postgres://app@localhost:{}/shop", shop.server.port());
    for url in [
        format!("{named}?sslrootcert={folder}/ca.crt&channel_binding=require"),
        format!("{certified}?sslrootcert={folder}/ca.crt&sslcert={folder}/client.crt&sslkey={folder}/client.key"),
    ] {
        pipeline.reconfigure(&url, "");
        shop.sql("UPDATE items SET name = name || '!'");
        pipeline.assert_converges();
    }
}

#[test]
fn a_user_who_owns_no_table_adopts_a_publication_and_a_slot_and_leaves_them() {
    let shop = Shop::new(&format!("{ITEMS} {THEIRS}"));
    let pipeline = shop.pipeline("");
    pipeline.reconfigure(&shop.add_reader("REPLICATION"), ADOPTED);
    shop.sql("GRANT SELECT ON items TO reader; UPDATE items SET name = 'before the first run' WHERE id = 1");
    pipeline.call(&["check"], 0);
    pipeline.assert_converges();
    shop.sql(
        "DELETE FROM items WHERE id = 2; CREATE TABLE more (id int PRIMARY KEY); INSERT INTO more VALUES (1);
         GRANT SELECT ON more TO reader; ALTER PUBLICATION theirs ADD TABLE more",
    );
    pipeline.assert_converges();
    pipeline.call(&["remove", "shop", "--yes"], 0).says(&["nothing that Rowtide created"]);
    let objects = "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication";
    assert_eq!(shop.sql(objects), ["theirs", "theirs"]);
}

#[test]
fn row_level_security_never_hides_rows_silently() {
    let shop = Shop::new(&format!("{ITEMS} {THEIRS} ALTER TABLE items ENABLE ROW LEVEL SECURITY"));
    let pipeline = shop.pipeline("");
    pipeline.reconfigure(&shop.add_reader("REPLICATION"), ADOPTED);
    shop.sql("GRANT SELECT ON items TO reader; CREATE POLICY few ON items USING (id = 1)");
    pipeline.call(&["run", "--until-caught-up"], 3).says(&["ALTER ROLE \"reader\" BYPASSRLS"]);
    pipeline.call(&["query", "SELECT * FROM shop.public.items"], 1).says(&["row-level security"]);
    shop.sql("ALTER ROLE reader BYPASSRLS");
    pipeline.assert_converges();
}
