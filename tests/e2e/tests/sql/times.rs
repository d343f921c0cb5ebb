//! Dates and times past the year 2262, where nanoseconds end.

use crate::check;

#[test]
fn far_and_infinite_times_compare_with_any_other() {
    let table = "
        CREATE TABLE t (id int PRIMARY KEY, z timestamptz, n timestamp, d date);
        INSERT INTO t SELECT id, at::timestamp AT TIME ZONE 'UTC', at::timestamp, at::date
        FROM unnest('{9999-12-31, 2020-01-01 12:00, infinity, -infinity, 1000-01-01}'::text[]) WITH ORDINALITY q (at, id)";
    let conditions = [
        "# > now()",
        "current_date < #",
        "# = '9999-12-31'",
        "# IN ('9999-12-31', '1000-01-01', 'infinity')",
        "# > '-infinity' AND # < 'infinity'::date",
        "# >= timestamp '9999-01-01 00:00:00'",
        "# BETWEEN now() - interval '100 years' AND timestamptz '9999-12-31 00:00:00+00'",
        "coalesce(#, now()) > now() AND greatest(#, now()) > now()",
        "CASE WHEN id > 1 THEN # ELSE now() END > current_date + 2",
        "#::date > current_date OR #::date IN ('1000-01-01', '-infinity')",
        "# = z AND # = n AND # = d",
        "#::timestamp > (SELECT now())",
    ];
    let mut same: Vec<_> = conditions
        .iter()
        .flat_map(|it| {
            ["z", "n", "d"].map(|column| format!("SELECT id FROM @ WHERE {} ORDER BY id", it.replace('#', column)))
        })
        .collect();
    let finite = "WITH f AS (SELECT * FROM @ WHERE id IN (1, 2, 5))";
    same.extend([
        format!("{finite} SELECT id FROM f WHERE now() - z > interval '1 day' ORDER BY id"),
        format!("{finite} SELECT extract(year FROM z), z::date, date_trunc('day', n)::date FROM f ORDER BY id"),
        "SELECT count(at) FROM (SELECT z AS at FROM @ UNION SELECT now()) q".into(),
        "SELECT 1 WHERE interval '25 hours' > interval '1 day'".into(),
        "WITH RECURSIVE w (at) AS (SELECT timestamp '2020-01-01' UNION ALL SELECT at + interval '1 day' FROM w
            WHERE at < '2020-01-03') SELECT count(*) FROM w"
            .into(),
    ]);
    let refused = [
        "SELECT date_bin(interval '1 day', z) FROM @",
        "SELECT z + interval '1 day' FROM @",
        "SELECT extract(year FROM d) FROM @",
        "SELECT d - current_date FROM @",
    ];
    check(table, &same.iter().map(String::as_str).collect::<Vec<_>>(), &[("leave such rows out", &refused)]);
}
