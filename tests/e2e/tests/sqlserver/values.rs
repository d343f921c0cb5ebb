//! Types, large values and names.

use rowtide_testkit::conformance::Database;

use crate::rig::Rig;

#[test]
fn hazard_15_large_values_are_filled_in_or_marked_absent() {
    let rig = Rig::new();
    // With nine columns the mask has two bytes.
    rig.table("items", "id int PRIMARY KEY, n int, a int, b int, c int, d int, old text, e int, big nvarchar(max)");
    rig.sql("INSERT INTO items (id, n, old, big) VALUES (1, 0, 'old', N'big')");
    rig.catch_up();
    rig.sql(
        "UPDATE items SET n = 1; UPDATE items SET big = NULL; UPDATE items SET big = N'new'; \
         UPDATE items SET old = 'changed'; DELETE FROM items",
    );
    rig.catch_up();
    let rows =
        rig.logged("items", "old, big, __before IS NULL AS unknown, __before.old AS was_old, __before.big AS was_big");
    let expected = ["update|old|big|false|old|big", "update|old|NULL|false|old|big", "update|old|new|false|old|NULL"];
    assert_eq!(rows[..3], expected);
    assert_eq!(rows[3..], ["update|changed|new|true|NULL|NULL", "delete|NULL|new|true|NULL|NULL"]);
}

#[test]
fn hazard_19_values_are_exact_and_the_same_from_scan_and_log() {
    let cases = [
        ("money", "922337203685477.5807", "922337203685477.5807"),
        ("money NOT NULL", "-922337203685477.5808", "-922337203685477.5808"),
        ("smallmoney", "-214748.3648", "-214748.3648"),
        ("decimal(38,0)", "99999999999999999999999999999999999999", "99999999999999999999999999999999999999"),
        ("decimal(38,38)", "-0.00000000000000000000000000000000000001", "-0.00000000000000000000000000000000000001"),
        ("tinyint NOT NULL", "255", "255"),
        ("bit NOT NULL", "1", "true"),
        ("real NOT NULL", "0.1", "0.1"),
        ("datetimeoffset(7)", "'2026-01-01 00:10:00.0000001 +05:30'", "2026-01-01 00:10:00.0000001 +05:30"),
        ("datetimeoffset(0)", "'9999-12-30 23:59:59 -00:30'", "9999-12-30 23:59:59 -00:30"),
        ("datetime2(7)", "'0001-01-01 00:00:00.0000001'", "0001-01-01 00:00:00.0000001"),
        ("datetime2(3)", "'9999-12-31 23:59:59.999'", "9999-12-31T23:59:59.999"),
        ("time(7)", "'23:59:59.9999990'", "23:59:59.9999990"),
        ("time(0)", "'23:59:59'", "23:59:59"),
        ("datetime NOT NULL", "'1753-01-01T00:00:00.007'", "1753-01-01T00:00:00.007"),
        ("smalldatetime", "'2079-06-06T23:59:00'", "2079-06-06T23:59:00"),
        ("date", "'0001-01-01'", "0001-01-01"),
        ("char(4)", "N'é'", "é   "),
        ("varchar(9) COLLATE Latin1_General_100_CI_AS_SC_UTF8", "N'é😀'", "é😀"),
        ("ntext", "N'語'", "語"),
        ("xml", "N'<a>é</a>'", "<a>é</a>"),
        ("uniqueidentifier", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
        ("hierarchyid", "'/1/2/'", "/1/2/"),
        ("sql_variant", "CAST(922337203685477.5807 AS money)", "922337203685477.5807"),
        ("sql_variant", "CAST('2026-01-02' AS date)", "2026-01-02"),
        ("sql_variant", "CAST('text' AS varchar(9))", "text"),
    ];
    let rig = Rig::new();
    let list = |item: &dyn Fn(usize) -> String| (0..cases.len()).map(item).collect::<Vec<_>>().join(", ");
    rig.table(
        "items",
        &format!("id int PRIMARY KEY, version rowversion, {}", list(&|n| format!("c{n} {}", cases[n].0))),
    );
    for id in [1, 2] {
        let (names, values) = (list(&|n| format!("c{n}")), list(&|n| cases[n].1.into()));
        rig.sql(&format!("INSERT INTO items (id, {names}) VALUES ({id}, {values})"));
        rig.catch_up();
    }
    // A cast in a query would drop the padding.
    let text = |n: usize| if cases[n].0 == "char(4)" { format!("c{n}") } else { format!("CAST(c{n} AS text) AS c{n}") };
    let rows = rig.view(&format!("SELECT {} FROM db.dbo.items", list(&text)));
    assert_eq!(rows, vec![cases.map(|case| case.2).join("|"); 2]);
    let versions = rig.view("SELECT encode(version, 'hex') FROM db.dbo.items ORDER BY id");
    assert_eq!(versions, rig.sql("SELECT version FROM items ORDER BY id"));
}

#[test]
fn hazard_19_half_a_surrogate_pair_stops_only_its_stream() {
    let rig = Rig::new().with_items();
    rig.table("other", "id int PRIMARY KEY");
    rig.catch_up();
    rig.sql("INSERT INTO items VALUES (3, N'secret' + NCHAR(55357)); INSERT INTO other VALUES (1)");
    let outcome = rig.product.call(&["run", "--until-caught-up"], 3);
    outcome.says(&["not valid Unicode", "replace_invalid_text"]).never_says("secret");
    rig.assert_equal("other", "id");
    rig.configure(&rig.url(), "replace_invalid_text = true");
    rig.catch_up();
    assert_eq!(rig.view("SELECT name FROM db.dbo.items WHERE id = 3"), ["secret\u{fffd}"]);
}

#[test]
fn hazard_21_names_stay_names() {
    let rig = Rig::new();
    rig.sql("CREATE SCHEMA [my ]]schema]");
    let table = "[my ]]schema].[İt's a.]]table]";
    rig.sql(&format!("CREATE TABLE {table} ([ı]] {{}}] nvarchar(9) PRIMARY KEY, [select] nvarchar(max))"));
    rig.fill(table, "value, N'scanned'", 300);
    rig.run_setup();
    rig.catch_up();
    rig.sql(&format!("UPDATE {table} SET [select] = N'logged' WHERE [ı]] {{}}] = N'7'"));
    rig.catch_up();
    let counts = r#"SELECT "select", count("ı] {}") FROM db."my ]schema"."İt's a.]table" GROUP BY 1 ORDER BY 1"#;
    assert_eq!(rig.view(counts), ["logged|1", "scanned|299"]);
}

#[test]
fn a_key_that_only_changes_case_leaves_one_row() {
    let rig = Rig::new();
    rig.table("items", "name nvarchar(9) PRIMARY KEY");
    rig.sql("INSERT INTO items VALUES (N'a')");
    rig.catch_up();
    rig.sql("UPDATE items SET name = N'A'");
    rig.catch_up();
    rig.assert_equal("items", "name");
}

#[test]
fn the_sink_rejects_a_variant_that_it_would_cut_short() {
    let rig = Rig::new();
    rig.table("items", "id int PRIMARY KEY, v sql_variant");
    let [plain, wide] = ["plain", "wide"].map(|name| rig.server.create_database(name));
    rig.server.sql(&wide, "CREATE TABLE items (id int PRIMARY KEY, v nvarchar(max))");
    let deliver = |name: &str| {
        rig.configure(&rig.url(), &format!("[sinks.{name}]\ntype = \"sqlserver\"\nurl = '{}'", rig.server.url(name)));
        rig.wait_for_capture();
        rig.product.try_call(&["run", "--until-caught-up"])
    };
    let stored = |name: &str| rig.server.sql(name, "SELECT CAST(v AS nvarchar(max)) FROM items ORDER BY id").concat();
    let insert = |length: usize| {
        rig.sql(&format!("INSERT INTO items VALUES ({length}, CAST('{}' AS varchar(8000)))", "x".repeat(length)));
        Some("x".repeat(length))
    };
    let fits = insert(4000);
    assert_eq!(deliver(&plain).code, Some(0));
    let overlong = insert(4001);
    deliver(&plain).says(&["does not fit the column v", "4000 characters"]);
    assert_eq!(stored(&plain), std::slice::from_ref(&fits));
    assert_eq!(deliver(&wide).code, Some(0));
    assert_eq!(stored(&wide), [fits, overlong]);
}
