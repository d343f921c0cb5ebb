//! A transaction is incomplete after any error, so nothing more may be done in it.

use async_trait::async_trait;
use rowtide_core::{Error, Result, Rows, Sink, StreamSchema};

/// A sink that repeats its first error.
pub struct Guarded<S> {
    sink: S,
    fault: Option<Error>,
}

impl<S: Sink + 'static> Guarded<S> {
    pub fn boxed(sink: S) -> Box<dyn Sink> {
        Box::new(Self { sink, fault: None })
    }
}

#[async_trait]
impl<S: Sink> Sink for Guarded<S> {
    async fn declare(&mut self, schema: &StreamSchema, reload: bool) -> Result<()> {
        guard(&mut self.fault, self.sink.declare(schema, reload)).await
    }

    async fn write(&mut self, batches: &[Rows]) -> Result<()> {
        guard(&mut self.fault, self.sink.write(batches)).await
    }

    async fn flush(&mut self) -> Result<()> {
        guard(&mut self.fault, self.sink.flush()).await
    }

    async fn commit(&mut self, progress: &str) -> Result<()> {
        guard(&mut self.fault, self.sink.commit(progress)).await
    }
}

async fn guard(fault: &mut Option<Error>, step: impl Future<Output = Result<()>>) -> Result<()> {
    fault.clone().map_or(Ok(()), Err)?;
    step.await.inspect_err(|error| *fault = Some(error.clone()))
}
