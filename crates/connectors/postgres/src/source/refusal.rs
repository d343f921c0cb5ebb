//! Why a table cannot be captured. All its faults are given at once, so that one script cures it.

use rowtide_core::{Error, TableName};

use super::catalog::{RawIndex, RawPart, RawTable};
use super::config::Settings;
use super::describe::{entries, identity_index, leaves};

#[derive(Clone, PartialEq)]
pub struct Refusal {
    pub error: Error,
    /// It cures every fault, and then the table is safe to publish.
    pub sql: Option<String>,
    /// Nothing is wrong with the table but its place in the publication.
    pub is_unpublished: bool,
}

impl Refusal {
    /// `is_published` is `None` if there is no publication yet.
    pub fn of(settings: &Settings, raw: &RawTable, mut faults: Vec<Self>, is_published: Option<bool>) -> Option<Self> {
        let is_curable = faults.iter().all(|fault| fault.sql.is_some());
        faults.extend(unreadable(settings, raw));
        if faults.is_empty() || (is_curable && is_published.is_some() && !settings.publication.is_own) {
            let fault = unpublished(settings, raw, is_published == Some(true));
            faults.extend(fault.map(|fault| Self { is_unpublished: true, ..fault }));
        }
        faults.into_iter().reduce(Self::and)
    }

    fn new(message: impl Into<String>, cure: &str, sql: Option<String>) -> Self {
        let cure = sql.as_ref().map_or(cure.into(), |sql| format!("{cure}: {sql}"));
        Self { error: Error::attention(message).cure(cure), sql, is_unpublished: false }
    }

    fn and(self, other: Self) -> Self {
        let cures: Vec<_> = [self.error.cure, other.error.cure].into_iter().flatten().collect();
        let message = format!("{}; and {}", self.error.message, other.error.message);
        let sql = self.sql.zip(other.sql).map(|(first, second)| format!("{first}\n{second}"));
        Self { error: Error::attention(message).cure(cures.join(" Then ")), sql, is_unpublished: false }
    }
}

/// The log would not describe the table's changes, or the server would reject them once it is published.
pub fn unsafe_to_publish(
    raw: &RawTable,
    key: Option<&RawIndex>,
    left_out: &[String],
    version: i32,
    via_root: bool,
) -> Vec<Refusal> {
    let incurable = |message: &str, cure| vec![Refusal::new(message, cure, None)];
    if let Some(foreign) = leaves(raw).find(|leaf| leaf.kind == 'f') {
        let message = format!("its partition {} is a foreign table, whose changes are not logged here", foreign.sql);
        return incurable(&message, "detach that partition, or take the table out of `tables`");
    }
    let key_names = key.map_or(&[][..], |index| &index.columns);
    if let Some(name) = key_names.iter().find(|name| left_out.contains(name)) {
        let message = format!("its key holds the generated column {name:?}, which the server does not send");
        return incurable(&message, "use Postgres 18 and publish_generated_columns, or REPLICA IDENTITY USING INDEX");
    }
    let is_key = |index: &RawIndex| {
        index.columns.len() == key_names.len() && index.columns.iter().all(|name| key_names.contains(name))
    };
    let is_full = |part: &RawPart| part.identity == 'f';
    let lacks_identity =
        |part: &RawPart| part.kind != 'p' && !is_full(part) && !identity_index(part).is_some_and(is_key);
    let ends_up_full = |part: &RawPart| is_full(part) || lacks_identity(part);
    if version >= 180_000 && !left_out.is_empty() && leaves(raw).any(ends_up_full) {
        let message =
            "it has an unpublished generated column and is not identified by a key, so its updates would fail";
        return incurable(message, "give it a primary key and REPLICA IDENTITY DEFAULT");
    }

    let mut faults = Vec::new();
    let mut alter = |is_due: &dyn Fn(&RawPart) -> bool, change: &str, message: &str, cure| {
        let parts = raw.parts.iter().filter(|part| is_due(part));
        let sql: Vec<_> = parts.map(|part| format!("ALTER TABLE {} {change};", part.sql)).collect();
        faults.extend((!sql.is_empty()).then(|| Refusal::new(message, cure, Some(sql.join(" ")))));
    };
    let message = "it is unlogged, so its changes are not in the WAL";
    alter(&|part| part.kind != 'p' && !part.logged, "SET LOGGED", message, "take it out of `tables`, or run");
    let (cause, cure) = match key {
        None => ("it has no primary key or replica identity", "add a primary key, or run"),
        Some(index) if !index.immediate => ("its primary key is deferrable", "run"),
        Some(_) => ("its replica identity is not its key", "run"),
    };
    let message = format!("{cause}, so once published its updates and deletes would fail or be unreadable");
    alter(&lacks_identity, "REPLICA IDENTITY FULL", &message, cure);
    if via_root && leaves(raw).any(|leaf| ends_up_full(leaf) != is_full(&raw.parts[0])) {
        let message = "it is published through its root, and only some of its parts have REPLICA IDENTITY FULL";
        alter(&|part| !ends_up_full(part), "REPLICA IDENTITY FULL", message, "run");
    }
    faults
}

fn unreadable(settings: &Settings, raw: &RawTable) -> impl Iterator<Item = Refusal> {
    let (user, schema) = (TableName::quote(settings.endpoint.user()), TableName::quote(&raw.namespace));
    let ungranted = (!raw.readable).then(|| {
        let sql = format!("GRANT USAGE ON SCHEMA {schema} TO {user}; GRANT SELECT ON {} TO {user};", raw.parts[0].sql);
        Refusal::new(format!("the user {user} may not read it"), "run", Some(sql))
    });
    let filtered = raw.row_security.then(|| {
        let message = format!("row-level security would hide rows from the user {user}");
        Refusal::new(message, "run", Some(format!("ALTER ROLE {user} BYPASSRLS;")))
    });
    let unproven = raw.may_be_copy.then(|| {
        let message = format!("it may be a sink's own copy, and the user {user} may not read the sinks' records");
        let sql =
            format!("GRANT USAGE ON SCHEMA _rowtide TO {user}; GRANT SELECT ON _rowtide._rowtide_tables TO {user};");
        Refusal::new(message, "run", Some(sql))
    });
    ungranted.into_iter().chain(filtered).chain(unproven)
}

fn unpublished(settings: &Settings, raw: &RawTable, is_published: bool) -> Option<Refusal> {
    let publication = TableName::quote(&settings.publication.name);
    let add = |part: &RawPart| format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {};", part.sql);
    if raw.parts.iter().any(|part| part.listing.as_ref().is_some_and(|listing| listing.partial)) {
        let message = format!("the publication {publication} has a row filter or a column list for it");
        return Some(Refusal::new(
            message,
            "publish the whole table, and leave columns out with exclude_columns",
            None,
        ));
    }
    match (is_published, settings.publication.is_own) {
        (false, false) => Some(Refusal::new(
            format!("it is not in the publication {publication}"),
            "take it out of `tables`, or run",
            Some(entries(raw).filter(|part| part.listing.is_none()).map(add).collect::<Vec<_>>().join(" ")),
        )),
        (false, true) if !raw.owned => Some(Refusal::new(
            format!("only its owner can publish it, and that is not {:?}", settings.endpoint.user()),
            "have the owner create a publication (`rowtide check --sql` prints it), and set `publication` to its name",
            None,
        )),
        _ => None,
    }
}
