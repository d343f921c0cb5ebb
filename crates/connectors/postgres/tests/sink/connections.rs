use rowtide_core::ErrorKind::Failed;
use rowtide_core::{Result, SinkConnector};
use rowtide_testkit::{Options, Postgres};

use crate::fixture::{Fixture, assert_error};

/// Whether the sink's connection is encrypted.
async fn encrypted(fixture: &Fixture, host: &str, parameters: &str) -> Result<bool> {
    let url = format!("{}?{parameters}", fixture.server.url("copy").replace("127.0.0.1", host));
    let _open = fixture.sink_at(&url).open_sink(1).await?;
    Ok(fixture.sql("SELECT ssl FROM pg_stat_ssl JOIN pg_locks USING (pid) WHERE locktype = 'advisory'") == ["t"])
}

#[tokio::test(flavor = "multi_thread")]
async fn each_sslmode_means_what_it_does_in_libpq() {
    let fixture = Fixture::with(Options { tls: true, ..Options::default() });
    let socket = format!("host={}&sslmode=require", fixture.server.folder().display());
    let accepted = [
        ("127.0.0.1", "", true),
        ("127.0.0.1", "sslmode=disable", false),
        ("127.0.0.1", "sslmode=require&channel_binding=require", true),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.crt", true),
        ("localhost", "sslmode=verify-full&sslrootcert=ca.crt", true),
        ("", &socket, false),
    ];
    for (host, parameters, expected) in accepted {
        assert_eq!(encrypted(&fixture, host, parameters).await, Ok(expected), "{parameters}");
    }
    let refused = [
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.crt", "subjectAltName"),
        ("localhost", "sslmode=verify-full", "sslrootcert"),
        ("localhost", "sslmode=verify-ca&sslrootcert=other-ca.crt", "sslrootcert"),
        ("localhost", "sslmode=require&sslrootcert=other-ca.crt", "sslrootcert"),
        ("localhost", "sslrootcert=missing.crt", "missing.crt"),
    ];
    for (host, parameters, word) in refused {
        assert_error(encrypted(&fixture, host, parameters).await, Failed, &[word]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_signed_server_is_trusted_by_its_own_certificate_and_can_ask_for_ours() {
    let settings = vec!["ssl_cert_file = '../ca.crt'".into(), "ssl_key_file = '../ca.key'".into()];
    let hba = ["hostssl copy all all cert", "hostssl source all all reject"].map(String::from).into();
    let fixture = Fixture::with(Options { tls: true, settings, hba, ..Options::default() });
    let ours = "sslcert=client.crt&sslkey=client.key";
    assert_eq!(encrypted(&fixture, "localhost", &format!("sslrootcert=ca.crt&{ours}")).await, Ok(true));
    assert_error(encrypted(&fixture, "localhost", &format!("sslrootcert=other-ca.crt&{ours}")).await, Failed, &["TLS"]);
    assert_error(encrypted(&fixture, "localhost", "sslrootcert=ca.crt").await, Failed, &["sslcert"]);
    let untrusted = "sslrootcert=ca.crt&sslcert=other-ca.crt&sslkey=other-ca.key";
    assert_error(encrypted(&fixture, "localhost", untrusted).await, Failed, &["sslcert"]);
    assert_eq!(encrypted(&fixture, "localhost", "dbname=source&sslmode=prefer").await, Ok(false));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_login_names_its_cure() {
    let fixture = Fixture::with(Options { hba: vec!["host source all all reject".into()], ..Options::default() });
    let server = &fixture.server;
    fixture.sql("CREATE ROLE plain LOGIN PASSWORD 'secret'");
    let cases = [
        (server.url_as(Postgres::USER, "secret", "copy"), "correct the user and password"),
        (server.url_as(Postgres::USER, "", "copy"), "wants a password"),
        (server.url("missing"), "correct the database"),
        (server.url("source"), "pg_hba.conf"),
        (server.url("copy?sslmode=require"), "does not offer TLS"),
        (server.url_as("plain", "secret", "copy"), "permission denied"),
    ];
    for (url, words) in cases {
        assert_error(fixture.sink_at(&url).open_sink(1).await, Failed, &[words]);
    }
}
