//! `rowtide archive`.

use indicatif::HumanCount;
use rowtide_core::Result;
use rowtide_runner::Plan;
use rowtide_sql::printable;
use rowtide_store::{Policy, Standing, Store};
use tokio::task::block_in_place;

use super::Owner;
use crate::config::Config;
use crate::console::table;
use crate::socket::Reply;

pub(super) async fn archive(owner: &Owner, config: &Config, policy: Policy, reply: &mut Reply) -> Result<u8> {
    // Archiving needs no connector's variables, but retention must know the sinks.
    let plan = match owner.plan(config) {
        Ok(plan) => plan,
        Err(error) => {
            if policy != policy.without_retention() {
                reply.note(format!("warning: retention is not applied, as the sinks are not known: {error}")).await?;
            }
            Plan { archive: policy.without_retention(), ..Plan::default() }
        }
    };
    owner.runner.archive(&plan).await?;
    let (rows, warnings) = block_in_place(|| list_tables(owner.store()))?;
    for warning in &warnings {
        reply.note(format!("warning: {warning}")).await?;
    }
    let text =
        if rows.is_empty() { "There are no tables yet.\n".into() } else { table(["stream", ">rows", "table"], &rows) };
    reply.print(text).await.map(|()| if warnings.is_empty() { 0 } else { 3 })
}

fn list_tables(store: &Store) -> Result<(Vec<[String; 3]>, Vec<String>)> {
    let (mut rows, mut warnings) = (Vec::new(), Vec::new());
    for source in store.sources()? {
        let head = store.log(&source)?.head();
        for stream in head.catalog.current() {
            let (name, file) = (printable(&stream.name(), &[]).to_string(), head.table_file(stream));
            if head.standing(stream) != Standing::Complete {
                let outcome =
                    if file.is_some() { "its table is from when it last was complete" } else { "it has no table" };
                warnings.push(format!("{name} is incomplete, so {outcome}"));
            }
            rows.extend(file.map(|(path, count)| [name, HumanCount(count).to_string(), path]));
        }
    }
    rows.sort();
    Ok((rows, warnings))
}
