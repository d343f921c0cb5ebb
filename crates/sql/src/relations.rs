//! Binds the names in a query's FROM clauses to pinned streams.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result as Outcome;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArg, FunctionArgExpr, Statement, TableFactor, Value, ValueWithSpan, Visit, Visitor,
};
use rowtide_core::{Error, Result};

use crate::error::wrap;
use crate::pin::{self, Pins, StreamKey};
use crate::provider::{Relation, Shape};
use crate::{Found, Reading, Streams};

const CHANGES: &str = "changes";

pub struct Relations {
    streams: Streams,
    pinned: BTreeMap<(StreamKey, Shape), Arc<Relation>>,
}

impl Relations {
    /// Pins every stream that the statement names. A name that is no stream's is left for planning to judge.
    pub fn pin(streams: Streams, statement: &Statement, reading: Reading) -> Result<(Arc<Self>, Pins)> {
        let mut mentions = Mentions { streams: &streams, found: Vec::new() };
        let _ = statement.visit(&mut mentions);
        let named = mentions.found.iter().map(|(found, _)| (found.key(), found.clone())).collect();
        let pins = pin::choose(&named, reading)?;
        let relation = |(found, shape): &(Found, Shape)| {
            let generation = pins.earlier.get(&found.key()).unwrap_or(found);
            ((found.key(), *shape), Arc::new(Relation::new(generation, pins.offsets[&found.key()], *shape)))
        };
        let pinned = mentions.found.iter().map(relation).collect();
        Ok((Arc::new(Self { streams, pinned }), pins))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.pinned.values()
    }
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        factor: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Outcome<RelationPlanning> {
        let (TableFactor::Table { name, alias, .. }, Some((found, shape))) = (&factor, resolve(&self.streams, &factor))
        else {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        };
        let reference = match shape {
            Shape::View => context.object_name_to_table_reference(name.clone())?,
            Shape::Changelog => TableReference::bare(CHANGES),
        };
        if shape == Shape::View && context.get_cte(&reference).is_some() {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        }
        let provider = self.pinned[&(found.map_err(wrap)?.key(), shape)].provider();
        let plan = LogicalPlanBuilder::scan(reference, provider_as_source(provider), None)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation { plan, alias: alias.clone() })))
    }
}

impl fmt::Debug for Relations {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.all()).finish()
    }
}

struct Mentions<'a> {
    streams: &'a Streams,
    found: Vec<(Found, Shape)>,
}

impl Visitor for Mentions<'_> {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let Some((Ok(found), shape)) = resolve(self.streams, factor) {
            self.found.push((found, shape));
        }
        ControlFlow::Continue(())
    }
}

/// `None` for what cannot be a stream, such as a subquery or another function.
fn resolve(streams: &Streams, factor: &TableFactor) -> Option<(Result<Found>, Shape)> {
    let TableFactor::Table { name, args, .. } = factor else { return None };
    let Some(args) = args else { return Some((streams.find_in_sql(name), Shape::View)) };
    let found = match &args.args[..] {
        _ if !name.to_string().eq_ignore_ascii_case(CHANGES) => return None,
        [
            FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::Value(ValueWithSpan {
                value: Value::SingleQuotedString(name),
                ..
            }))),
        ] => streams.find(name),
        _ => Err(Error::usage("changes takes one stream name in single quotes")
            .cure("write it as changes('shop.public.orders')")),
    };
    Some((found, Shape::Changelog))
}
