//! Transactions from MySQL's and MariaDB's binary logs.

use rowtide_testkit::mysql::{Flavor, MySql};

use crate::{Decode, Input};

const WORKLOAD: &str = r#"
    SET sql_mode = 'ALLOW_INVALID_DATES';
    CREATE TABLE numbers (c0 int PRIMARY KEY, c1 tinyint, c2 mediumint, c3 bigint unsigned, a float, b double, c decimal(12,2), d decimal(65,30), e bit(9), f year);
    CREATE TABLE times (c0 int PRIMARY KEY, a date, b time(1), c time(6), d datetime, e datetime(4), f timestamp(2) NULL);
    CREATE TABLE texts (c0 char(3) PRIMARY KEY, a binary(4), b varchar(300), c text, d blob, e enum('a', 'b'), f set('a', 'b'), g binary(16), h binary(16), i point /*M! , j text COMPRESSED */);
    CREATE TABLE docs (c0 int PRIMARY KEY, j json, n int);
    CREATE TABLE twins (a int, b varchar(9));
    CREATE TABLE notes (n int) ENGINE = MyISAM;
    INSERT INTO numbers VALUES (1, -1, -1, 18446744073709551615, 1.5, -2.5, -12.34, 0.000001, 257, 2020), (2, 0, 0, 0, 0, 0, 0, -1e30, 0, 0);
    INSERT INTO times VALUES (1, '2020-02-29', '-1:02:03.4', '838:59:58.5', '2020-00-01', NOW(4), NOW(2)), (2, 0, 0, 0, 0, 0, 0);
    INSERT INTO texts VALUES ('é', 1, 'two', 'three', 4, 'b', 'a,b', UNHEX(REPEAT('f0', 16)), 0x01, POINT(1, 2) /*M! , REPEAT('z', 200) */);
    INSERT INTO docs VALUES (1, JSON_OBJECT('a b', 'a long value', 'list', JSON_ARRAY(1, -70000, 1e20, NULL, JSON_OBJECT('k', 1.50)),
        'day', DATE '2020-01-01', 'at', TIME '-1:00:00.5', 'when', NOW(6) /*!80000 , 'blob', 0x00ff */), 1);
    INSERT INTO twins VALUES (1, 'x'), (1, 'x');
    UPDATE numbers SET c0 = c0 + 10; UPDATE times SET a = NULL; UPDATE texts SET c = NULL; UPDATE twins SET a = 2; DELETE FROM twins;
    /*!80000 SET binlog_row_value_options = PARTIAL_JSON */;
    UPDATE docs SET j = JSON_REMOVE(JSON_SET(j, '$."a b"', 'short', '$.list[4].k', 2), '$.list[0]', '$.day');
    SET GLOBAL binlog_row_metadata = FULL, SESSION binlog_row_image = MINIMAL;
    UPDATE texts SET c0 = 'x'; INSERT INTO numbers (c0) VALUES (3); DELETE FROM times;
    /*!80300 SET gtid_next = 'AUTOMATIC:blue' */;
    XA START 'x'; INSERT INTO twins VALUES (3, 'xa'); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
    BEGIN; INSERT INTO twins VALUES (4, 'a'); SAVEPOINT s; /*M! INSERT INTO notes VALUES (1) */; DELETE FROM twins; ROLLBACK TO s; COMMIT;
    ALTER TABLE numbers CHANGE c1 `one` int FIRST, DROP c2, ADD (x int DEFAULT 1, KEY (x)) /*!50100 , ADD y text COMMENT 'a\'b' AFTER c0 */;
    RENAME TABLE twins TO pairs, notes TO twins; TRUNCATE pairs; CREATE INDEX i ON docs (n); DROP TABLE twins;
    FLUSH BINARY LOGS;
    /*!80020 SET binlog_transaction_compression = ON */; /*M! SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10 */;
    INSERT INTO docs VALUES (2, JSON_ARRAY(REPEAT('again', 14000), 70000), 2); ALTER TABLE docs DROP n; DELETE FROM docs WHERE c0 = 1;
    FLUSH BINARY LOGS"#;
const OPENINGS: [u8; 4] = [33, 35, 42, 162];
const FORMAT: u8 = 15;

pub fn target() -> (Vec<Input>, Decode) {
    let mut seeds: Vec<Input> = Vec::new();
    for server in Flavor::BOTH.map(MySql::launch) {
        server.create_database("shop");
        server.sql("shop", WORKLOAD);
        for line in server.sql("shop", "SHOW BINARY LOGS") {
            let file = server.folder().join("data").join(line.split('|').next().expect("a name"));
            let bytes = std::fs::read(file).expect("the log can be read");
            let mut rest = &bytes[4..];
            while let Some(size) = rest.get(9..13).and_then(<[u8]>::first_chunk).map(|size| u32::from_le_bytes(*size)) {
                let event = rest.split_off(..size as usize).expect("a whole event");
                if event[4] == FORMAT || OPENINGS.contains(&event[4]) {
                    seeds.push(Vec::new());
                }
                seeds.last_mut().expect("a file starts with its format").push(event[..event.len() - 4].into());
            }
        }
    }
    (seeds, Box::new(|input| rowtide_mysql::fuzz::decode(&Vec::from_iter(input.iter().map(|event| sealed(event))))))
}

/// With a true length and checksum, or the damage would go no further than the check of those.
fn sealed(event: &[u8]) -> Vec<u8> {
    let (mut event, size) = (event.to_vec(), event.len() as u32 + 4);
    event.get_mut(9..13).into_iter().for_each(|field| field.copy_from_slice(&size.to_le_bytes()));
    event.extend(crc32fast::hash(&event).to_le_bytes());
    event
}
