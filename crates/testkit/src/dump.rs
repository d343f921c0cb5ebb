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
    /// The hidden key that a replica gives a table with no key is left out.
    #[track_caller]
    pub fn dump(&self, database: &str, table: &str) -> Dump {
        let script = format!(
            "SELECT jsonb_agg(ARRAY[attname::text, format_type(atttypid, atttypmod)] ORDER BY attnum) AS columns,
                    format('SELECT to_json(ARRAY[%s]) FROM %s %s',
                           string_agg(format('%I::text COLLATE \"C\"', attname), ', ' ORDER BY attnum),
                           CASE relkind WHEN 'r' THEN 'ONLY' END, c.oid::regclass) AS query
             FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
               AND attname NOT IN ('__row_hash', '__copy')
             WHERE c.oid = '{}'::regclass GROUP BY c.oid, relkind \\gset
             \\echo :columns
             :query",
            table.replace('\'', "''")
        );
        let lines = self.sql(database, &script);
        Dump { columns: serde_json::from_str(&lines[0]).expect("JSON columns"), rows: sorted_rows(&lines[1..]) }
    }

    /// Panics unless JSON rows, as `query --format jsonl` prints them, are exactly the table's. The server reads each
    /// value as its column's type, so the two spellings need not agree.
    #[track_caller]
    pub fn assert_rows(&self, database: &str, table: &str, json_lines: &str) {
        let mut wanted = self.dump(database, table);
        if let Some(first) = json_lines.lines().next() {
            let mut names = self.sql(database, &format!("SELECT json_object_keys($row${first}$row$)"));
            let mut columns: Vec<_> = wanted.columns.iter().map(|(name, _)| name.clone()).collect();
            [&mut names, &mut columns].into_iter().for_each(|list| list.sort());
            assert_eq!(names, columns, "the columns of the view of {table}");
        }
        let cast = |(name, sql_type): &(String, String)| format!("(j ->> $name${name}$name$)::{sql_type}::text");
        let script = format!(
            "SELECT to_json(ARRAY[{}]) FROM json_array_elements($rows$[{}]$rows$) j",
            wanted.columns.iter().map(cast).collect::<Vec<_>>().join(", "),
            json_lines.lines().collect::<Vec<_>>().join(",")
        );
        let mut got = Dump { columns: wanted.columns.clone(), rows: sorted_rows(&self.sql(database, &script)) };
        [&mut got, &mut wanted].into_iter().for_each(Dump::trim_scales);
        got.assert_same(&wanted, &format!("the view of {table}"));
    }

    /// Panics, naming the first difference, unless the other database has each table of this one exactly.
    /// Only the order of columns may differ, since Postgres cannot move one.
    #[track_caller]
    pub fn assert_copied(&self, database: &str, other: &Self, other_database: &str) {
        let tables = self.tables(database);
        assert!(!tables.is_empty(), "{database} has no table to compare");
        for table in tables {
            let (wanted, got) = (self.dump(database, &table), other.dump(other_database, &table));
            got.by_name().assert_same(&wanted.by_name(), &table);
        }
    }
}

impl Dump {
    #[track_caller]
    fn assert_same(&self, wanted: &Self, what: &str) {
        assert_eq!(self.columns, wanted.columns, "the columns of {what}");
        for row in 0..wanted.rows.len().max(self.rows.len()) {
            let (got, wanted) = (self.rows.get(row), wanted.rows.get(row));
            assert!(
                got == wanted,
                "sorted row {row} of {what}\n   got: {:.600}\nwanted: {:.600}",
                format!("{got:?}"),
                format!("{wanted:?}")
            );
        }
    }

    fn by_name(&self) -> Self {
        let mut order: Vec<_> = (0..self.columns.len()).collect();
        order.sort_by_key(|place| &self.columns[*place]);
        let reorder = |row: &Vec<Option<String>>| order.iter().map(|place| row[*place].clone()).collect();
        let mut rows: Vec<Vec<_>> = self.rows.iter().map(reorder).collect();
        rows.sort_unstable();
        Self { columns: order.iter().map(|place| self.columns[*place].clone()).collect(), rows }
    }

    /// A query gives all the values of an unconstrained `numeric` one scale.
    fn trim_scales(&mut self) {
        for row in &mut self.rows {
            let numerics = row.iter_mut().zip(&self.columns).filter(|(_, column)| column.1 == "numeric");
            for text in numerics.filter_map(|(value, _)| value.as_mut()).filter(|text| text.contains('.')) {
                text.truncate(text.trim_end_matches('0').trim_end_matches('.').len());
            }
        }
        self.rows.sort_unstable();
    }
}

fn sorted_rows(lines: &[String]) -> Vec<Vec<Option<String>>> {
    let mut rows: Vec<_> = lines.iter().map(|line| serde_json::from_str(line).expect("a JSON row")).collect();
    rows.sort_unstable();
    rows
}
