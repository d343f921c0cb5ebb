//! The foreign key actions of the captured tables, as the runner and the decoder need them.

use std::collections::HashMap;
use std::sync::Arc;

use rowtide_core::{ColumnId, Reference, TableName};

use super::binlog::Child;
use super::evolve::Known;
use super::shape::{Field, Shape};
use super::tables::Tables;
use crate::types::Family;

#[derive(Default)]
pub struct Links {
    pub references: Arc<[Reference]>,
    /// For each parent, the number of each reference to it and the names of the columns that it refers to.
    parents: HashMap<TableName, Vec<(usize, Vec<String>)>>,
}

impl Links {
    pub fn of(tables: &Tables) -> Self {
        let (mut references, mut parents) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        for child in tables.known.values() {
            for link in &child.detail.shape.links {
                parents.entry(link.parent.clone()).or_default().push((references.len(), link.parent_columns.clone()));
                let parent = tables.known.get(&link.parent);
                references.push(Reference {
                    child: child.table.id,
                    columns: ids(child, &link.columns),
                    parent: parent.map(|parent| (parent.table.id, ids(parent, &link.parent_columns))),
                    on_delete: link.on_delete,
                    on_update: link.on_update,
                });
            }
        }
        Self { references: references.into(), parents }
    }

    pub fn is_parent(&self, table: &TableName) -> bool {
        self.parents.contains_key(table)
    }

    /// `shape` is the parent's, if it is known.
    pub fn children(&self, parent: &TableName, shape: Option<&Shape>) -> Vec<Child> {
        let child = |(reference, names): &(usize, Vec<String>)| {
            let columns = names.iter().map(|name| shape?.find(name)).collect::<Option<_>>();
            Child { reference: *reference, columns: columns.unwrap_or_default() }
        };
        self.parents.get(parent).into_iter().flatten().map(child).collect()
    }
}

/// Empty unless stored rows can be matched and changed by these columns alone. An `enum` is matched by its number, and
/// a virtual column would change with its base.
fn ids(known: &Known, names: &[String]) -> Vec<ColumnId> {
    let shape = &known.detail.shape;
    let is_plain = |field: &Field| {
        !matches!(field.parsed_type().family(), Some(Family::Enum | Family::Set))
            && !shape
                .fields
                .iter()
                .any(|other| other.expression.to_lowercase().contains(&format!("`{}`", field.name.to_lowercase())))
    };
    let id = |name: &String| {
        shape.find(name).filter(|place| is_plain(&shape.fields[*place])).map(|place| known.table.columns[place].id)
    };
    names.iter().map(id).collect::<Option<_>>().unwrap_or_default()
}
