//! Addresses, TLS and logins.

use std::net::Ipv6Addr;

use rowtide_testkit::conformance::Database;
use rowtide_testkit::product::Outcome;
use rowtide_testkit::sqlserver::{Options, Simulator};
use serde_json::json;

use crate::rig::{ITEMS, Rig};

fn rig(options: Options) -> Rig {
    let rig = Rig::with(options);
    rig.table("items", ITEMS);
    rig
}

#[track_caller]
fn check(rig: &Rig, address: &str, parameters: &str, code: i32) -> Outcome {
    rig.configure(&format!("sqlserver://sa:{}@{address}/shop?{parameters}", Simulator::PASSWORD), "");
    let outcome = rig.product.call(&["check"], code);
    outcome.never_says(Simulator::PASSWORD);
    outcome
}

#[test]
fn a_server_is_found_by_name_address_instance_and_redirect() {
    let rig = rig(Options::default());
    let simulator = rig.simulator();
    check(&rig, &format!("localhost:{}", simulator.port()), "", 0);
    check(&rig, &format!("127.0.0.1:{}", simulator.add_gateway()), "", 0);
    let browser = format!("browser_port={}", simulator.add_browser("SALES"));
    check(&rig, "127.0.0.1\\SALES", &browser, 0);
    check(&rig, "127.0.0.1\\OTHER", &browser, 1).says(&["SQL Server Browser"]);
    check(&rig, &format!("127.0.0.1:{}", simulator.add_replica()), "", 1).says(&["application_intent=ReadOnly"]);

    let rig = self::rig(Options { address: Ipv6Addr::LOCALHOST.into(), ..Options::default() });
    check(&rig, &format!("[::1]:{}", rig.simulator().port()), "", 0);
}

#[test]
fn the_certificate_is_checked_as_the_url_says() {
    let rig = rig(Options::default());
    let (authority, stranger) = rig.simulator().authorities();
    rig.product.write("ca.pem", authority);
    rig.product.write("other.pem", stranger);
    let [name, address] = ["localhost", "127.0.0.1"].map(|host| format!("{host}:{}", rig.simulator().port()));
    for (address, parameters) in [
        (&name, "ca_file=ca.pem"),
        (&name, "ca_file=ca.pem&encrypt=strict"),
        (&address, "ca_file=ca.pem&host_name_in_certificate=localhost"),
        (&address, "trust_server_certificate=true"),
        (&address, "encrypt=false"),
    ] {
        check(&rig, address, parameters, 0);
    }
    for (address, parameters) in [
        (&name, "ca_file=other.pem"),
        (&address, "ca_file=ca.pem"),
        (&name, "trust_server_certificate=false"),
        (&name, "encrypt=strict"),
    ] {
        check(&rig, address, parameters, 1).says(&["certificate was not accepted", "ca_file"]);
    }
    check(&rig, &name, "ca_file=missing.pem", 1).says(&["missing.pem"]);

    let rig = self::rig(Options { offers_tls: false, ..Options::default() });
    check(&rig, &format!("127.0.0.1:{}", rig.simulator().port()), "", 1).says(&["does not offer TLS", "encrypt=false"]);
}

#[test]
fn a_refused_login_names_its_cure() {
    let rig = Rig::new();
    rig.configure(&rig.url().replacen('@', "wrong@", 1), "");
    rig.product.call(&["check"], 1).says(&["error 18456", "correct the login"]).never_says("wrong");
    rig.configure(&rig.server.url("nowhere"), "");
    rig.product.call(&["check"], 1).says(&["correct the database"]);
}

#[test]
fn a_domain_user_logs_in_by_ntlm() {
    let rig = rig(Options::default());
    let server = format!("localhost:{}/shop", rig.simulator().port());
    rig.server.sql("master", "CREATE LOGIN [CORP\\ann] WITH PASSWORD = 'Domain-pw-1'");
    rig.sql("CREATE USER [CORP\\ann] FOR LOGIN [CORP\\ann]");
    rig.configure(&format!("sqlserver://CORP\\ann:Wrong-pw@{server}"), "");
    rig.product.call(&["check"], 1).says(&["error 18456"]).never_says("Wrong-pw");
    // The login works, and `check` goes on to the rights that it lacks.
    rig.configure(&format!("sqlserver://CORP\\ann:Domain-pw-1@{server}"), "");
    rig.product.try_call(&["check", "--sql"]).says(&["TO [CORP\\ann]"]).never_says("18456").never_says("Domain-pw-1");
}

#[test]
fn kerberos_without_a_ticket_names_the_cure() {
    let mut rig = rig(Options::default());
    rig.product.env.push(("KRB5CCNAME".into(), format!("FILE:{}", rig.product.path("no-ticket").display())));
    rig.configure(&format!("sqlserver://localhost:{}/shop?authentication=kerberos", rig.simulator().port()), "");
    assert_ne!(rig.product.try_call(&["check"]).says(&["kinit"]).code, Some(0));
}

#[test]
fn an_entra_token_is_read_again_for_each_connection() {
    let rig = rig(Options::default());
    let (simulator, server) = (rig.simulator(), format!("127.0.0.1:{}/shop", rig.simulator().port()));
    simulator.accept_token("first");
    rig.configure(&format!("sqlserver://:first@{server}?authentication=entra"), "");
    rig.product.call(&["check"], 0);
    rig.product.write("token", "first\n");
    rig.configure(&format!("sqlserver://{server}?token_file=token"), "");
    rig.catch_up();

    let running = rig.product.start();
    rig.product.write("token", "renewed\n");
    simulator.accept_token("renewed");
    simulator.disconnect_all();
    rig.sql("INSERT INTO items VALUES (1, N'one')");
    rig.product.wait_for_rows("SELECT name FROM db.dbo.items", &[json!({"name": "one"})]);
    running.stop().never_says("renewed");
}
