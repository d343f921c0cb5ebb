//! Makes numbers combine as they do in Postgres, in the two places where DataFusion would lose digits silently.
//!
//! Where a float meets a decimal, it would round the float to 15 places. And its `sum` wraps around on overflow.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast};

use crate::number;

pub fn add_casts(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_changed = false;
    let rewritten = plan.transform_up_with_subqueries(|node| {
        let (schema, names) = (merge_schema(&node.inputs()), NamePreserver::new(&node));
        let node = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(|expr| cast_operands(expr, &schema))?.update_data(|expr| name.restore(expr)))
        })?;
        has_changed |= node.transformed;
        if has_changed { node.data.recompute_schema().map(Transformed::yes) } else { Ok(node) }
    });
    Ok(rewritten?.data)
}

fn cast_operands(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let (function, operands): (_, Vec<&Expr>) = match &expr {
        Expr::AggregateFunction(call) => (call.func.name(), call.params.args.iter().collect()),
        Expr::WindowFunction(call) => (call.fun.name(), call.params.args.iter().collect()),
        Expr::ScalarFunction(call) => (call.name(), call.args.iter().collect()),
        Expr::BinaryExpr(binary) => ("", vec![&binary.left, &binary.right]),
        Expr::Between(between) => ("", vec![&between.expr, &between.low, &between.high]),
        Expr::InList(within) => ("", [&*within.expr].into_iter().chain(&within.list).collect()),
        Expr::Case(case) => {
            let branches = case.when_then_expr.iter().flat_map(|(when, then)| [when, then]);
            ("", case.expr.iter().chain(branches).chain(&case.else_expr).map(Box::as_ref).collect())
        }
        _ => return Ok(Transformed::no(expr)),
    };
    let typed: Vec<_> = operands.into_iter().filter_map(|it| Some((it, it.get_type(schema).ok()?))).collect();
    let has_float = typed.iter().any(|(_, data_type)| data_type.is_floating());
    let wanted = |data_type: &DataType| match function {
        "sum" => number::room_to_sum(data_type),
        _ => (has_float && data_type.is_decimal()).then_some(DataType::Float64),
    };
    let casts: Vec<_> = typed.iter().filter_map(|(it, found)| Some((wanted(found)?, (*it).clone()))).collect();
    if casts.is_empty() {
        return Ok(Transformed::no(expr));
    }
    // A call's arguments come before its PARTITION BY and ORDER BY, which stay as they are.
    let mut casts = casts.into_iter().peekable();
    expr.map_children(|child| match casts.next_if(|(_, operand)| *operand == child) {
        Some((wanted, _)) => Ok(Transformed::yes(cast(child, wanted))),
        None => Ok(Transformed::no(child)),
    })
}
