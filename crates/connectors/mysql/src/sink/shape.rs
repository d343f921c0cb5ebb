//! The one statement that gives a table its stream's columns and key. The server makes all of it or none.

use rowtide_relational::{Claim, Held, Plan};

use super::write::push_quoted;
use crate::connect::{quote, quote_table};
use crate::types::{Family, SqlType};

pub fn statement(plan: &Plan, claim: &Claim, wanted: &[Held], comment: &str) -> String {
    let (table, key) = (quote_table(&claim.name), format!("PRIMARY KEY ({})", plan.key_list(quote)));
    let define = |column: &Held| define(column, plan.is_key(column));
    let mut option = b"COMMENT ".to_vec();
    push_quoted(comment.as_bytes(), &mut option);
    let option = String::from_utf8_lossy(&option).into_owned();
    if plan.creates {
        let columns = wanted.iter().map(define).collect::<Vec<_>>().join(", ");
        return format!(
            "CREATE TABLE {table} ({columns}, {key}) ENGINE InnoDB ROW_FORMAT DYNAMIC CHARSET utf8mb4 {option}"
        );
    }
    let mut changes = Vec::from_iter(plan.drops_key.map(|_| "DROP PRIMARY KEY".into()));
    changes.extend(plan.drops.iter().map(|name| format!("DROP COLUMN {}", quote(name))));
    for column in wanted {
        let renamed = plan.renames.iter().find(|(_, new)| *new == column.name).map(|(old, _)| *old);
        let old = renamed.unwrap_or(&column.name);
        let was_key = plan.drops_key.is_some_and(|(_, names)| names.iter().any(|name| name == old));
        let is_retyped = plan.retypes.iter().any(|(_, retyped)| retyped.id == column.id);
        if plan.adds.contains(&column) {
            changes.push(format!("ADD COLUMN {}", define(column)));
        } else if is_retyped || was_key || (plan.adds_key && plan.is_key(column)) {
            changes.push(format!("CHANGE COLUMN {} {}", quote(old), define(column)));
        } else if renamed.is_some() {
            changes.push(format!("RENAME COLUMN {} TO {}", quote(old), quote(&column.name)));
        }
    }
    changes.extend(plan.adds_key.then(|| format!("ADD {key}")));
    changes.push(option);
    format!("ALTER TABLE {table} {}", changes.join(", "))
}

pub fn define(Held { name, sql_type, .. }: &Held, is_key: bool) -> String {
    let rest = match (SqlType::parse(sql_type).family(), is_key) {
        (Some(Family::Char | Family::VarChar | Family::Text), false) if !sql_type.contains(" COLLATE ") => {
            "CHARACTER SET utf8mb4 NULL"
        }
        (_, false) => "NULL",
        // With no default, some servers would set it to the time of each update.
        (Some(Family::Timestamp), true) => "NOT NULL DEFAULT '2000-01-01 00:00:00'",
        (_, true) => "NOT NULL",
    };
    format!("{} {sql_type} {rest}", quote(name))
}
