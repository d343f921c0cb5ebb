//! Exact copies of tables, for comparing two databases.

use crate::Postgres;

/// A table as the server spells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dump {
    /// Each column's name and type, in the table's order.
    pub columns: Vec<(String, String)>,
    /// Each value cast to text. The rows are sorted.
    pub rows: Vec<Vec<Option<String>>>,
}

impl Postgres {
    /// The user's tables as SQL names with their schema, sorted. Partitions and Rowtide's own tables are left out.
    pub fn tables(&self, database: &str) -> Vec<String> {
        let query = "SET search_path = '';
            SELECT oid::regclass::text COLLATE \"C\" FROM pg_class
            WHERE relkind IN ('r', 'p') AND NOT relispartition AND NOT starts_with(relname, '_rowtide')
              AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)' ORDER BY 1";
        self.sql(database, query)
    }

    /// `table` is an SQL name. The rows include those of its partitions, and not those of tables that inherit from it.
    #[track_caller]
    pub fn dump(&self, database: &str, table: &str) -> Dump {
        let script = format!(
            "SELECT jsonb_agg(ARRAY[attname::text, format_type(atttypid, atttypmod)] ORDER BY attnum) AS columns,
                    format('SELECT to_json(ARRAY[%s]) FROM %s %s',
                           string_agg(format('%I::text COLLATE \"C\"', attname), ', ' ORDER BY attnum),
                           CASE relkind WHEN 'r' THEN 'ONLY' END, c.oid::regclass) AS query
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
             WHERE c.oid = '{}'::regclass GROUP BY c.oid, relkind \\gset
             \\echo :columns
             :query",
            table.replace('\'', "''")
        );
        let lines = self.sql(database, &script);
        let mut rows: Vec<_> = lines[1..].iter().map(|line| serde_json::from_str(line).expect("a JSON row")).collect();
        rows.sort_unstable();
        Dump { columns: serde_json::from_str(&lines[0]).expect("JSON columns"), rows }
    }

    /// Panics, naming the first difference, unless the other database has each table of this one exactly.
    #[track_caller]
    pub fn assert_copied(&self, database: &str, other: &Self, other_database: &str) {
        let tables = self.tables(database);
        assert!(!tables.is_empty(), "{database} has no table to compare");
        for table in tables {
            let (wanted, got) = (self.dump(database, &table), other.dump(other_database, &table));
            assert_eq!(got.columns, wanted.columns, "the columns of {table}");
            for row in 0..wanted.rows.len().max(got.rows.len()) {
                assert_eq!(got.rows.get(row), wanted.rows.get(row), "sorted row {row} of {table}");
            }
        }
    }
}
