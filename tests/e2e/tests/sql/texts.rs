//! Types that are stored as text.

use crate::check;

const TABLE: &str = "
    CREATE EXTENSION citext;
    CREATE TYPE \"Level\" AS ENUM ('low', 'medium', 'high');
    CREATE DOMAIN grade AS \"Level\";
    CREATE TABLE t (id int PRIMARY KEY, p \"Level\", g grade, c char(5), c7 char(7), u uuid, ci citext, s text,
        m money, d interval, ip inet, net cidr, r int4range, a int[], j jsonb);
    ALTER TABLE t REPLICA IDENTITY FULL;
    INSERT INTO t VALUES
        (1, 'low', 'high', 'ab', 'cd', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', 'Bob', 'ab', 9, '9 days', '10.0.0.9',
            '10.0.0.9', '[9,10]', '{9,1}', '{\"a\": 1}'),
        (2, 'high', 'low', 'cd', 'x', '0b000000-0000-0000-0000-000000000000', 'alice', 'B', 1000, '10 days', '::1',
            '10.0.0.0/8', '[10,20)', '{10}', '{\"a\": 1.0}'),
        (3, 'medium', 'low', 'ab', 'ab', NULL, 'BOB', 'a', 9, '216 hours', NULL, NULL, NULL, NULL, NULL);
    INSERT INTO t (id) VALUES (4)";

#[test]
fn enums_chars_uuids_and_citext_compare_as_in_postgres() {
    let same = [
        "SELECT max(p), min(p), max(DISTINCT p), min(p) FILTER (WHERE id > 1) FROM @",
        "SELECT c, max(p) FROM @ GROUP BY c HAVING max(p) > 'low' ORDER BY max(p)",
        "SELECT id FROM @ ORDER BY g DESC, p",
        "SELECT DISTINCT p FROM @ ORDER BY p",
        "SELECT DISTINCT ON (g) g, p FROM @ ORDER BY g, p DESC",
        "SELECT p, count(*), grouping(p) FROM @ GROUP BY ROLLUP (p) ORDER BY 3, 1",
        "SELECT id FROM @ WHERE p >= 'medium' AND p BETWEEN 'low' AND 'high' AND p <> 'low' ORDER BY id",
        "SELECT id, rank() OVER (ORDER BY p), lag(p) OVER (ORDER BY id) AS before FROM @ ORDER BY before, id",
        "SELECT string_agg(id::text, ' ' ORDER BY p) FROM @",
        "SELECT max(x) FROM (SELECT CASE WHEN id > 0 THEN coalesce(p, 'low') END AS x FROM @) q",
        "SELECT p FROM @ UNION SELECT p FROM @ ORDER BY 1",
        "WITH RECURSIVE w AS (SELECT id, p FROM @ UNION ALL SELECT id + 10, p FROM w WHERE id < 10 AND p > 'low')
         SELECT id FROM w ORDER BY p, id",
        "SELECT id FROM @ o WHERE EXISTS (SELECT 1 FROM @ b WHERE b.c = o.c AND b.p > o.p)",
        "SELECT id FROM @ WHERE p = (SELECT max(p) FROM @)",
        "SELECT max(p::text) FROM @",
        "SELECT id FROM @ WHERE c = 'ab' ORDER BY id",
        "SELECT id FROM @ WHERE c IN ('cd ', 'x') OR c <= 'aa'",
        "SELECT CASE c WHEN 'ab' THEN 1 ELSE 0 END, c, length(c), c || '.', upper(c) FROM @ ORDER BY c, id",
        "SELECT a.id, b.id FROM @ a JOIN @ b ON a.c = b.c7 OR a.c = b.s ORDER BY 1, 2",
        "SELECT count(*) FROM (SELECT c FROM @) a JOIN (SELECT c7 AS c FROM @) b USING (c)",
        "SELECT count(*) FROM @ WHERE c LIKE 'ab %' AND c IN (SELECT c FROM @)",
        "SELECT id FROM @ WHERE u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "SELECT id FROM @ WHERE u = 'A0EEBC999C0B4EF8BB6D6BB9BD380A11'::uuid",
        "SELECT id FROM @ WHERE u IN ('{0B000000000000000000000000000000}')",
        "SELECT u FROM @ WHERE u > '0A000000-0000-0000-0000-000000000000' ORDER BY u",
        "SELECT id FROM @ WHERE ci = 'bob' AND ci LIKE 'bo%' AND ci ~ '^b' ORDER BY id",
        "SELECT id FROM @ ORDER BY ci, id",
        "SELECT min(ci) FROM @",
    ];
    let refused: [(_, &[_]); 3] = [
        ("is not among the labels of shop.public.t.p", &["SELECT id FROM @ WHERE p > 'huge'"]),
        (
            "CAST(c AS TEXT)",
            &[
                "SELECT max(p) OVER () FROM @",
                "SELECT greatest(p, g) FROM @",
                "SELECT ci FROM @ GROUP BY ci",
                "SELECT id FROM @ WHERE c IN (SELECT c7 FROM @)",
                "SELECT id FROM @ WHERE (c, id) = ('ab', 1)",
            ],
        ),
        ("mixed with another type", &["SELECT c FROM @ UNION SELECT c7 FROM @"]),
    ];
    check(TABLE, &same, &refused);
}

#[test]
fn other_types_are_compared_only_where_their_text_gives_the_same_answer() {
    let same = [
        "SELECT * FROM @ ORDER BY id",
        "SELECT count(d), count(j), count(DISTINCT m), count(DISTINCT a) FROM @ WHERE d IS NOT NULL",
        "SELECT count(*) FROM @ GROUP BY m, r::text IS NULL ORDER BY 1",
        "SELECT count(*) FROM @ a JOIN @ b USING (m, ip, r, a)",
        "SELECT id FROM @ WHERE m = '$1,000.00' AND r = '[10,20)' AND a = '{10}'",
        "SELECT id FROM @ WHERE ip IN ('10.0.0.9/32', '0:0::1') AND net <> '10.0.0.9'",
        "SELECT CAST(d AS TEXT), count(*) FROM @ GROUP BY 1 ORDER BY 1",
        "SELECT d FROM @ ORDER BY CAST(d AS TEXT)",
        "SELECT max(d::text), min(CAST(m AS TEXT)) FROM @ WHERE j::text LIKE '%a%'",
        "SELECT id FROM @ ORDER BY CAST(replace(replace(m::text, '$', ''), ',', '') AS DECIMAL(19, 2)), id",
        "SELECT coalesce(d, '1 day'), lead(m) OVER (ORDER BY id) FROM @ ORDER BY id",
    ];
    let refused: [(_, &[_]); 4] = [
        (
            "shop.public.t.m (money) is stored as text, which does not sort",
            &[
                "SELECT max(m) FROM @",
                "SELECT id FROM @ WHERE m > '$100.00'",
                "SELECT x FROM (SELECT coalesce(m, '$0.00') AS x FROM @) q ORDER BY x",
                "SELECT rank() OVER (ORDER BY m) FROM @",
                "SELECT id FROM @ WHERE '$5.00' < ALL (SELECT m FROM @)",
                "SELECT id FROM @ o WHERE EXISTS (SELECT 1 FROM @ b WHERE b.s < o.m)",
                "SELECT min(__before.m) FROM changes('@')",
            ],
        ),
        (
            "does not sort",
            &[
                "SELECT max(d) FROM @",
                "SELECT id FROM @ WHERE d > interval '9 days 1 hour'",
                "SELECT id FROM @ ORDER BY ip",
                "SELECT min(r) FROM @",
                "SELECT least(a, a) FROM @",
            ],
        ),
        (
            "that the source takes as equal",
            &[
                "SELECT id FROM @ WHERE d = '9 days'",
                "SELECT count(DISTINCT j) FROM @",
                "SELECT DISTINCT d FROM @",
                "SELECT count(*) OVER (PARTITION BY d) FROM @",
                "SELECT 1 FROM @ a JOIN @ b USING (d)",
                "SELECT d FROM @ INTERSECT SELECT d FROM @",
            ],
        ),
        (
            "may not be spelled as this literal is",
            &[
                "SELECT id FROM @ WHERE m = '9'",
                "SELECT id FROM @ WHERE r = '[9,10]'",
                "SELECT id FROM @ WHERE a = '{9, 1}'",
            ],
        ),
    ];
    check(TABLE, &same, &refused);
}
