//! The archive on an S3-compatible store.

use rowtide_testkit::s3::S3;

use super::purge::{PEOPLE, PURGE_KEY, assert_erased, spread};
use super::*;

fn section(endpoint: &str, secret: &str) -> String {
    let (bucket, id) = (S3::BUCKET, S3::KEY_ID);
    format!(
        "[archive]\nurl = \"s3://{bucket}/cdc/eu\"\nendpoint = \"{endpoint}\"\nregion = \"eu-west-1\"\n\
         access_key_id = \"{id}\"\nsecret_access_key = \"{secret}\"\n"
    )
}

#[test]
fn a_bucket_holds_the_archive_through_outages_purges_and_the_loss_of_the_log() {
    let (store, shop) = (S3::launch(), Shop::new(&format!("{ITEMS} {PEOPLE}")));
    let working = section(&store.endpoint(), S3::SECRET);
    let pipeline = shop.pipeline(&working);
    pipeline.catch_up();
    let early = now();
    for step in 1..=4 {
        archive_after(&shop, &pipeline, &format!("DELETE FROM items WHERE id = {step}"));
    }
    assert!(!pipeline.path("data/archive").exists());
    assert_eq!(as_of(&pipeline, &early, ALL_ITEMS).len(), 5);

    let refusing = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let down = section(&format!("http://{}", refusing.local_addr().unwrap()), S3::SECRET);
    std::thread::spawn(move || refusing.incoming().for_each(drop));
    pipeline.reconfigure(&shop.url(), &down);
    shop.sql("INSERT INTO items VALUES (9, 'during the outage')");
    pipeline.catch_up();
    pipeline.call(&["archive"], 1).says(&["s3://lake/cdc/eu/shop", "hot log keeps every change"]);
    pipeline.reconfigure(&shop.url(), &section(&store.endpoint(), "wrong-Secret"));
    pipeline.call(&["check"], 1).says(&["archive", "may list, read, write and delete"]).never_says("wrong-Secret");

    pipeline.reconfigure(&shop.url(), &working);
    spread(&shop, &pipeline);
    pipeline.call(&PURGE_KEY, 0);
    fs::remove_dir_all(pipeline.path("data/sources")).unwrap();
    pipeline.assert_converges();
    store.download("cdc/eu", &pipeline.path("copy"));
    assert_items_archived(&shop, &pipeline, "copy");
    assert_erased(&pipeline, "copy");
}

#[test]
fn a_large_file_is_sent_with_credentials_from_the_standard_variables() {
    // The noise makes one file large enough to be sent in pieces.
    let noise = "CREATE TABLE noise (id int PRIMARY KEY, v bytea); INSERT INTO noise SELECT n,
        (SELECT string_agg(sha512(int8send(n * 10000 + i)), '') FROM generate_series(1, 1500) i) FROM generate_series(1, 100) n";
    let (store, shop) = (S3::launch(), Shop::new(noise));
    let mut product = Product::new(&format!("{}[archive]\nurl = \"s3://{}\"", Shop::section(&shop.url()), S3::BUCKET));
    let mut set = |id: &str, secret: &str| {
        let variables = [
            ("ACCESS_KEY_ID", id),
            ("SECRET_ACCESS_KEY", secret),
            ("SESSION_TOKEN", ""),
            ("ENDPOINT_URL_S3", &store.endpoint()),
        ];
        product.env = variables.map(|(name, value)| (format!("AWS_{name}"), value.into())).into();
        product.try_call(&["run", "--until-caught-up"])
    };
    set("", "").says(&["no credentials", "AWS_ACCESS_KEY_ID"]);
    assert_eq!(set(S3::KEY_ID, S3::SECRET).code, Some(0));
    product.call(&["archive"], 0).says(&["s3://lake/shop/tables/public/noise.parquet"]);
    let digest = product.query("SELECT max(md5(v)) AS digest FROM shop.public.noise");
    assert_eq!(digest[0]["digest"], shop.sql("SELECT max(md5(v) COLLATE \"C\") FROM noise")[0]);
    assert_eq!(files_with(&product, "data", S3::SECRET), [""; 0]);
}
