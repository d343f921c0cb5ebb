//! From catalog rows to a table that can be captured, or the reason why it cannot.

use rowtide_core::{ColumnId, Error, Table, TableId, TableName};

use super::catalog::{Publication, RawColumn, RawIndex, RawPart, RawTable};
use super::config::Settings;
use super::drift::{ColumnDetail, Detail, PartDetail};
use super::types::{self, Types};

#[derive(Clone, PartialEq)]
pub struct Described {
    pub table: Table,
    /// The same as `table.detail`.
    pub detail: Detail,
    pub is_published: bool,
    pub is_owned: bool,
    pub refusal: Option<Refusal>,
    /// Generated columns that the log does not carry, and that are therefore left out of scans too.
    pub left_out: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub struct Refusal {
    pub error: Error,
    pub sql: Option<String>,
    /// Nothing is wrong with the table but its place in the publication.
    pub is_unpublished: bool,
}

pub fn describe(
    settings: &Settings,
    version: i32,
    publication: Option<&Publication>,
    types: &Types,
    raw: &RawTable,
) -> Described {
    let root = &raw.parts[0];
    let sends_generated = publication.map_or(version >= 180_000, |publication| publication.generated);
    let is_sent = |column: &RawColumn| column.generated.is_empty() || (column.generated == "s" && sends_generated);
    let (sent, left_out): (Vec<_>, Vec<_>) =
        raw.columns.iter().filter(|column| !column.dropped).partition(|column| is_sent(column));
    let key_index = identity_index(root).or_else(|| root.indexes.iter().find(|index| index.primary));
    let key_names = key_index.map_or(&[][..], |index| &index.columns);
    let key: Vec<_> = key_names.iter().filter_map(|name| sent.iter().find(|column| column.name == *name)).collect();
    let mut used = Vec::new();
    sent.iter().for_each(|column| types::collect(types, column.type_id, &mut used));
    let mut definitions = Vec::new();
    for definition in used.iter().filter_map(|raw| types::definition(raw)) {
        if !definitions.contains(&definition) {
            definitions.push(definition);
        }
    }

    let membership = publication.and_then(|publication| membership(publication, raw));
    let column = |column: &RawColumn| ColumnDetail {
        number: column.number,
        name: (!column.dropped).then(|| column.name.clone()),
        is_sent: !column.dropped && is_sent(column),
        type_id: column.type_id,
        modifier: column.modifier,
        version: column.version.clone(),
        is_defaulted: raw.parts.iter().any(|part| part.defaulted.contains(&column.name)),
    };
    let part = |part: &RawPart| PartDetail {
        id: part.id,
        is_leaf: part.kind != 'p',
        file: part.file,
        link: part.link.clone(),
        born_attached: part.born_attached,
    };
    let field_types = |fields: &[(String, String, u32)]| fields.iter().map(|field| format!("{},", field.2)).collect();
    let detail = Detail {
        membership: membership.clone().unwrap_or_default(),
        via_root: root.kind == 'p' && publication.is_some_and(|publication| publication.via_root),
        is_deferrable: key_index.is_some_and(|index| !index.immediate),
        key_operators: key.iter().map(|column| types::operator_schema(types, column.type_id)).collect(),
        columns: raw.columns.iter().map(column).collect(),
        parts: raw.parts.iter().map(part).collect(),
        spellings: used
            .iter()
            .flat_map(|raw| {
                raw.labels.iter().cloned().chain((raw.kind == 'c').then(|| (raw.id, field_types(&raw.fields))))
            })
            .collect(),
    };
    let table = Table {
        id: TableId(root.id.into()),
        database: settings.endpoint.database().into(),
        name: TableName::new(&raw.namespace, &raw.name),
        columns: sent.iter().map(|column| types::column(types, column)).collect(),
        key: key.iter().map(|column| ColumnId(column.number)).collect(),
        types: definitions,
        omits_large_values: leaves(raw).any(|leaf| leaf.identity != 'f')
            && sent.iter().any(|column| types[&column.type_id].variable),
        detail: serde_json::to_string(&detail).expect("plain data"),
    };
    let left_out: Vec<String> = left_out.iter().map(|column| column.name.clone()).collect();
    let refusal = unsafe_to_publish(raw, key_index, &left_out, version, detail.via_root)
        .or_else(|| unreadable(settings, raw))
        .or_else(|| Some(Refusal { is_unpublished: true, ..unpublished(settings, raw, membership.is_some())? }));
    Described { table, detail, is_published: membership.is_some(), is_owned: raw.owned, refusal, left_out }
}

fn leaves(raw: &RawTable) -> impl Iterator<Item = &RawPart> {
    raw.parts.iter().filter(|part| part.kind != 'p')
}

/// The index whose columns the log carries for an old row, unless it carries all or none.
fn identity_index(part: &RawPart) -> Option<&RawIndex> {
    part.indexes.iter().find(|index| match part.identity {
        'd' => index.primary && index.immediate,
        'i' => index.identity,
        _ => false,
    })
}

/// Text that changes if the table leaves the publication for however short a time. `None` if it is not in it.
fn membership(publication: &Publication, raw: &RawTable) -> Option<String> {
    let listing = |part: &RawPart| part.listing.as_ref().map(|listing| listing.id).or(part.schema_listing);
    let listings: Vec<_> = match listing(&raw.parts[0]) {
        _ if publication.all_tables => Vec::new(),
        Some(id) => vec![id],
        None => leaves(raw).map(listing).collect::<Option<Vec<_>>>().filter(|listings| !listings.is_empty())?,
    };
    Some(format!("{}/{}{listings:?}", publication.id, publication.version))
}

/// The log would not describe the table's changes, or the server would reject them once it is published.
fn unsafe_to_publish(
    raw: &RawTable,
    key: Option<&RawIndex>,
    left_out: &[String],
    version: i32,
    via_root: bool,
) -> Option<Refusal> {
    let each = |parts: &[&RawPart], change: &str| -> String {
        parts.iter().map(|part| format!("ALTER TABLE {} {change};", part.sql)).collect::<Vec<_>>().join(" ")
    };
    if let Some(foreign) = leaves(raw).find(|leaf| leaf.kind == 'f') {
        let message = format!("its partition {} is a foreign table, whose changes are not logged here", foreign.sql);
        return refuse(message, "detach that partition, or take the table out of `tables`", None);
    }
    let unlogged: Vec<_> = leaves(raw).filter(|leaf| !leaf.logged).collect();
    if !unlogged.is_empty() {
        let cure = "take it out of `tables`, or run";
        return refuse("it is unlogged, so its changes are not in the WAL", cure, Some(each(&unlogged, "SET LOGGED")));
    }
    let key_names = key.map_or(&[][..], |index| &index.columns);
    if let Some(name) = key_names.iter().find(|name| left_out.contains(name)) {
        let message = format!("its key holds the generated column {name:?}, which the server does not send");
        return refuse(message, "use Postgres 18 and publish_generated_columns, or REPLICA IDENTITY USING INDEX", None);
    }
    let is_key = |index: &RawIndex| {
        index.columns.len() == key_names.len() && index.columns.iter().all(|name| key_names.contains(name))
    };
    let lacking: Vec<_> =
        leaves(raw).filter(|leaf| leaf.identity != 'f' && !identity_index(leaf).is_some_and(is_key)).collect();
    if !lacking.is_empty() {
        let (cause, cure) = match key {
            None => ("it has no primary key or replica identity", "add a primary key, or run"),
            Some(index) if !index.immediate => ("its primary key is deferrable", "run"),
            Some(_) => ("its replica identity is not its key", "run"),
        };
        let message = format!("{cause}, so once published its updates and deletes would fail or be unreadable");
        return refuse(message, cure, Some(each(&lacking, "REPLICA IDENTITY FULL")));
    }
    if version >= 180_000 && !left_out.is_empty() && leaves(raw).any(|leaf| leaf.identity == 'f') {
        let message = "it has REPLICA IDENTITY FULL and an unpublished generated column, so its updates would fail";
        return refuse(message, "give it a primary key and REPLICA IDENTITY DEFAULT", None);
    }
    let is_full = |part: &RawPart| part.identity == 'f';
    if via_root && leaves(raw).any(|leaf| is_full(leaf) != is_full(&raw.parts[0])) {
        let parts: Vec<_> = raw.parts.iter().filter(|part| !is_full(part)).collect();
        let message = "it is published through its root, and only some of its parts have REPLICA IDENTITY FULL";
        return refuse(message, "run", Some(each(&parts, "REPLICA IDENTITY FULL")));
    }
    None
}

fn unreadable(settings: &Settings, raw: &RawTable) -> Option<Refusal> {
    let (user, schema) = (TableName::quote(settings.endpoint.user()), TableName::quote(&raw.namespace));
    if !raw.readable {
        let sql = format!("GRANT USAGE ON SCHEMA {schema} TO {user}; GRANT SELECT ON {} TO {user};", raw.parts[0].sql);
        return refuse(format!("the user {user} may not read it"), "run", Some(sql));
    }
    let message = format!("row-level security would hide rows from the user {user}");
    refuse(message, "run", Some(format!("ALTER ROLE {user} BYPASSRLS;"))).filter(|_| raw.row_security)
}

fn unpublished(settings: &Settings, raw: &RawTable, is_published: bool) -> Option<Refusal> {
    let (publication, table) = (TableName::quote(&settings.publication.name), &raw.parts[0].sql);
    if raw.parts.iter().any(|part| part.listing.as_ref().is_some_and(|listing| listing.partial)) {
        let message = format!("the publication {publication} has a row filter or a column list for it");
        return refuse(message, "publish the whole table, and leave columns out with exclude_columns", None);
    }
    match (is_published, settings.publication.is_own) {
        (false, false) => {
            let sql = format!("ALTER PUBLICATION {publication} ADD TABLE ONLY {table};");
            refuse(format!("it is not in the publication {publication}"), "take it out of `tables`, or run", Some(sql))
        }
        (false, true) if !raw.owned => refuse(
            format!("only its owner can publish it, and that is not {:?}", settings.endpoint.user()),
            "have the owner create a publication (`rowtide check --sql` prints it), and set `publication` to its name",
            None,
        ),
        _ => None,
    }
}

fn refuse(message: impl Into<String>, cure: &str, sql: Option<String>) -> Option<Refusal> {
    let cure = sql.as_ref().map_or(cure.into(), |sql| format!("{cure}: {sql}"));
    Some(Refusal { error: Error::attention(message).cure(cure), sql, is_unpublished: false })
}
