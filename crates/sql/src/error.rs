//! DataFusion's errors as a user reads them.

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use rowtide_core::Error;

/// Carries one of our errors through DataFusion.
pub fn wrap(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// A fault found before any row was read, so it is in the SQL.
pub fn in_plan(error: DataFusionError) -> Error {
    ours(&error).unwrap_or_else(|| Error::usage(error.find_root().message()))
}

/// A fault found while reading rows. DataFusion's own message would hold the value.
pub fn in_rows(error: DataFusionError) -> Error {
    if let Some(error) = ours(&error) {
        return error;
    }
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => Error::failed("the query needs more memory than it may use")
            .cure("select fewer columns or rows, join on equal columns, or run fewer queries at once"),
        DataFusionError::ArrowError(cause, _) => match **cause {
            ArrowError::CastError(_) | ArrowError::ParseError(_) => {
                Error::failed("a value cannot be converted to the type that the query needs")
                    .cure("use TRY_CAST, which gives null for such a value")
            }
            ArrowError::ArithmeticOverflow(_) | ArrowError::InvalidArgumentError(_) => out_of_range(),
            _ => without_values(&cause.to_string()),
        },
        other => without_values(&other.message()),
    }
}

fn ours(error: &DataFusionError) -> Option<Error> {
    let DataFusionError::External(cause) = error.find_root() else { return None };
    cause.downcast_ref().cloned()
}

pub fn too_far_off() -> Error {
    Error::failed("a date or time is infinite, or too far off for what the query does with it")
        .cure("leave such rows out, as with WHERE c BETWEEN '1700-01-01' AND '2200-01-01'")
}

fn out_of_range() -> Error {
    Error::failed("a value is out of range for its type or function")
        .cure("cast it to a wider type, such as BIGINT, DOUBLE or DECIMAL(76, 10)")
}

fn without_values(message: &str) -> Error {
    let says = |words: &[&str]| words.iter().any(|word| message.to_lowercase().contains(word));
    if says(&["out of range", "overflow", "exceeds"]) {
        return if says(&["timestamp", "date"]) { too_far_off() } else { out_of_range() };
    }
    let before_quote = message.split(['\'', '"', '\n']).next().unwrap_or_default();
    Error::failed(format!("the query failed: {}", before_quote.trim_end_matches([' ', ':'])))
}
