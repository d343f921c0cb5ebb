//! Refuses a plan that would compare, sort or group numbers by their text.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{BinaryExpr, Distinct, Expr, ExprSchemable, LogicalPlan, Operator};
use rowtide_core::Error;

use crate::error::wrap;
use crate::number::{self, UNFIT};

/// `plan` is as the user wrote it, before any casts were added. `columns` are those of type [`UNFIT`].
pub fn check(plan: &LogicalPlan, columns: &[String]) -> Result<()> {
    if columns.is_empty() || plan.apply_with_subqueries(visit)? != TreeNodeRecursion::Stop {
        return Ok(());
    }
    Err(refusal(columns))
}

/// Puts the cause in place of DataFusion's complaint about a type that the user has never seen.
pub fn explain(error: DataFusionError, columns: &[String]) -> DataFusionError {
    if !columns.is_empty() && error.to_string().contains(&UNFIT.to_string()) { refusal(columns) } else { error }
}

fn refusal(columns: &[String]) -> DataFusionError {
    let message = format!(
        "{} holds a value that no decimal type can, such as NaN or one of over 66 digits, so it can be selected but \
         not used as a number",
        columns.join(" or ")
    );
    let cure = "say how to read it: CAST(c AS DOUBLE), TRY_CAST(c AS DECIMAL(38, 10)) or CAST(c AS TEXT)";
    wrap(Error::failed(message).cure(cure))
}

fn visit(plan: &LogicalPlan) -> Result<TreeNodeRecursion> {
    let mut schema = DFSchema::empty();
    plan.inputs().into_iter().chain([plan]).for_each(|node| schema.merge(node.schema()));
    let is_unfit = |expr: &Expr| expr.get_type(&schema).is_ok_and(|found| found == UNFIT);
    let misuses = |expr: &Expr| {
        Ok(match expr {
            Expr::InSubquery(within) if gives_unfit(&within.subquery.subquery) => true,
            Expr::SetComparison(comparison) if gives_unfit(&comparison.subquery.subquery) => true,
            _ => {
                !is_harmless(expr)
                    && expr.apply_children(|child| Ok(stop_if(is_unfit(child))))? == TreeNodeRecursion::Stop
            }
        })
    };
    let types =
        |input: &LogicalPlan| input.schema().iter().map(|(_, field)| *field.data_type() == UNFIT).collect::<Vec<_>>();
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => Ok(stop_if(gives_unfit(input))),
        LogicalPlan::Union(union) => Ok(stop_if(union.inputs.iter().any(|input| types(input) != types(plan)))),
        _ => plan.apply_expressions(|expr| {
            let is_key = is_unfit(expr) && !matches!(plan, LogicalPlan::Projection(_));
            Ok(stop_if(is_key || expr.exists(misuses)?))
        }),
    }
}

/// Whether an expression means the same for a number and for its text, or says how to read the text.
fn is_harmless(expr: &Expr) -> bool {
    match expr {
        Expr::Alias(_) | Expr::Cast(_) | Expr::TryCast(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::AggregateFunction(call) => call.func.name() == "count" && !call.params.distinct,
        // `c <> 'NaN'`: unlike 1.5 and 1.50, such a value has one spelling.
        Expr::BinaryExpr(BinaryExpr { op: Operator::Eq | Operator::NotEq, right, .. }) => {
            right.as_literal().and_then(|value| value.try_as_str()?).is_some_and(|text| number::digits(text).is_none())
        }
        _ => false,
    }
}

fn gives_unfit(plan: &LogicalPlan) -> bool {
    plan.schema().fields().iter().any(|field| *field.data_type() == UNFIT)
}

fn stop_if(found: bool) -> TreeNodeRecursion {
    if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}
