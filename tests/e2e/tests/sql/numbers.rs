//! Casts and arithmetic.

use crate::check;

const TABLE: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n numeric, p numeric(12, 2), w numeric(38, 2), f float8, s smallint, b bigint);
    INSERT INTO t VALUES (1, 9.5, 0.01, 1e35, 2.5, 30000, 9223372036854775807),
        (2, -10.5, 0, 7, 3.5, -32768, -9223372036854775808), (3, 0.499, 0, 0.01, -0.7, 1, 3)";

#[test]
fn casts_round_and_quotients_keep_their_digits() {
    let same = [
        "SELECT n::int, CAST(n AS bigint) AS big, f::int, 2.5::smallint FROM @ ORDER BY id",
        "SELECT id FROM @ WHERE n::int = 10 OR n::bigint = 0 ORDER BY id",
        "SELECT 1 / 3.0, 2.0 / 3, 7 / 2, 0.000001 / 7000000, 1 / 30000000000.0",
        "SELECT n / 7, p / 3, id / n, w / 3 FROM @ ORDER BY id",
        "SELECT avg(n), avg(p), avg(w), avg(DISTINCT p), sum(n) / count(*), avg(p) * 1000000000000000000 FROM @",
        "SELECT avg(n) OVER (ORDER BY id ROWS 1 PRECEDING) FROM @ ORDER BY id",
        "SELECT (n / 7) * (id / 3.0), n / 7 / 3 * 100 + p, round(n / 7, 2), abs(n / 7), floor(n / 7), ceil(n / 7),
            trunc(n / 7, 1), (n / 7)::int, coalesce(n / 7, 0), n / 7 * f, sqrt(id / 7.0), power(id / 7.0, 2)
         FROM @ ORDER BY id",
        "SELECT sum(n / 7), avg(n / 7), max(n / 7) FROM @",
        "SELECT id FROM @ WHERE id / 3.0 > 0.33333333 AND id / 3.0 < w ORDER BY id / 3.0",
        "SELECT CASE WHEN id = 1 THEN 1 ELSE n END / 3 FROM @ ORDER BY id",
        "SELECT x / 3 + 1 FROM (SELECT 1 AS x UNION ALL SELECT 2.5) q ORDER BY x",
        "SELECT x FROM (VALUES (1 / 3.0), (2 + 2)) q (x) ORDER BY x",
        "SELECT count(*) FROM (SELECT avg(n) AS a, 3 AS k FROM @) q WHERE EXISTS (SELECT 1 FROM @ WHERE id = k AND n > a)",
    ];
    check(TABLE, &same, &[]);
}

#[test]
fn integers_never_wrap_around() {
    let same = [
        "SELECT b - 1, s + 1, -id, id * id FROM @ WHERE id <> 2 ORDER BY id LIMIT 1 + 1",
        "SELECT row_number() OVER (ORDER BY id) - row_number() OVER (ORDER BY id DESC), rank() OVER (ORDER BY id) / 2
         FROM @ ORDER BY id",
        "SELECT id + 1, grouping(id + 1), sum(id * 2) FROM @ GROUP BY GROUPING SETS ((id + 1), (id + 1, s), ()) ORDER BY 1",
        "SELECT sum(id + s), sum(id - s), (max(id) + 1) * 2 - 3, max(id) + 1 * (2 - 3) AS m FROM @",
        "SELECT a.id FROM @ a JOIN @ b ON a.id + 1 = b.id ORDER BY 1",
        "SELECT (SELECT count(*) + 1 FROM @ b WHERE b.id = a.id + 1) FROM @ a ORDER BY id",
        &format!("SELECT id{} FROM @ ORDER BY 1", " + 1".repeat(500)),
    ];
    let overflows = [
        "SELECT b + 1 FROM @",
        "SELECT b - 1 FROM @",
        "SELECT -b FROM @",
        "SELECT s * s FROM @",
        "SELECT sum(b * 2) FROM @",
        "SELECT id FROM @ WHERE b + id > 0",
        "SELECT 9223372036854775807 + 1",
    ];
    check(TABLE, &same, &[("out of range", &overflows)]);
}
