//! `rowtide backfill`.

use rowtide_core::{Error, Result};

use super::Owner;
use super::selection::Selection;
use crate::config::Config;
use crate::socket::Reply;

pub async fn backfill(owner: &Owner, config: &Config, name: String, accept: bool, reply: &mut Reply) -> Result<u8> {
    let selection = Selection::new(vec![name]);
    let plan = selection.narrow(owner.plan(config)?)?;
    let selection = match (accept, plan.sources.as_slice()) {
        (false, _) => selection,
        (true, [source]) => {
            owner.runner.accept(&source.name).await?;
            Selection::new(vec![source.name.clone()])
        }
        (true, _) => return Err(Error::usage("--accept takes one source at a time").cure("name that source")),
    };
    let work = async {
        let streams = selection.streams(owner).await?;
        if !accept {
            owner.runner.backfill(&streams).await?;
        }
        let is_picked = |name: &str| streams.iter().any(|picked| picked == name);
        owner.runner.streams_caught_up(|source| selection.touches(source), is_picked).await.map(|()| streams.clone())
    };
    let streams = owner.while_running(&plan, work).await?;
    reply.print(streams.iter().map(|name| format!("{name} equals its table.\n")).collect::<String>()).await.map(|()| 0)
}
