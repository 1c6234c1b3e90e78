//! Executions, which outlive the streams that carry their responses.
//!
//! An operation runs to a stored result, whatever its client does. Its responses are numbered from 1
//! and made from that result on demand, so a slow client holds one batch, and one that reattaches
//! is served from where it stopped with nothing kept for it.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use spillgate_engine::Cancellation;
use spillgate_sql::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::activity::{Activity, Hold};
use crate::client::Client;
use crate::error::{blocking, cancelled, invalid_plan};
use crate::outcome::Outcome;
use crate::proto::{ExecutePlanResponse, ResponseKind};

const MAX_OPEN_OPERATIONS: usize = 256;
const CANCELLATION_POLL: Duration = Duration::from_millis(50);

pub struct Operation {
    pub id: String,
    pub tags: Vec<String>,
    pub cancellation: Cancellation,
    pub activity: Activity,
    reattachable: bool,
    outcome: watch::Sender<Option<Result<Outcome>>>,
}

/// One stream's use of an operation.
struct Attachment {
    operation: Arc<Operation>,
    client: Arc<Client>,
    _holds: [Hold; 2],
}

impl Drop for Attachment {
    fn drop(&mut self) {
        if !self.operation.reattachable {
            self.client.operations.release(|operation| operation.id == self.operation.id);
        }
    }
}

impl Operation {
    pub fn new(id: String, tags: Vec<String>, reattachable: bool) -> Self {
        let (cancellation, activity, outcome) = Default::default();
        Self { id, tags, cancellation, activity, reattachable, outcome }
    }

    fn is_cancelled(&self) -> bool {
        self.cancellation.check().is_err()
    }

    /// Does `work` on another thread: with a `queue`, once it has a place there.
    pub fn start(
        self: &Arc<Self>,
        queue: Option<Arc<Semaphore>>,
        work: impl FnOnce() -> Result<Outcome> + Send + 'static,
    ) {
        let operation = self.clone();
        tokio::spawn(async move {
            let outcome = async {
                let _place =
                    OptionFuture::from(queue.map(|queue| operation.wait_in(queue))).await.transpose()?;
                blocking(work).await
            };
            operation.outcome.send_replace(Some(outcome.await));
        });
    }

    async fn wait_in(&self, queue: Arc<Semaphore>) -> Result<OwnedSemaphorePermit> {
        let mut place = pin!(queue.acquire_owned());
        while !self.is_cancelled() {
            if let Ok(place) = tokio::time::timeout(CANCELLATION_POLL, &mut place).await {
                return place.map_err(|_| cancelled());
            }
        }
        Err(cancelled())
    }

    /// The responses after the first `received`.
    pub fn responses(
        self: Arc<Self>,
        client: Arc<Client>,
        received: usize,
    ) -> BoxStream<'static, Result<ExecutePlanResponse>> {
        let mut finished = self.outcome.subscribe();
        let attachment =
            Attachment { _holds: [self.activity.hold(), client.activity.hold()], operation: self, client };
        let responses = async move {
            let outcome = finished.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
            let outcome = outcome.unwrap_or_else(|| Err(cancelled()))?;
            Ok::<_, Error>(stream::try_unfold(
                (outcome, received, attachment),
                |(outcome, received, attachment)| {
                    blocking(move || {
                        let Some(response) = outcome.response(received)? else { return Ok(None) };
                        Ok(Some((
                            attachment.address(response, received + 1)?,
                            (outcome, received + 1, attachment),
                        )))
                    })
                },
            ))
        };
        stream::once(responses).try_flatten().boxed()
    }
}

impl Attachment {
    fn address(&self, response: ExecutePlanResponse, number: usize) -> Result<ExecutePlanResponse> {
        // A command that finished in spite of an interrupt has had its effect, and says so.
        if matches!(response.kind, Some(ResponseKind::ArrowBatch(_))) && self.operation.is_cancelled() {
            return Err(cancelled());
        }
        Ok(ExecutePlanResponse {
            session_id: self.client.id.clone(),
            server_side_session_id: self.client.server_id.clone(),
            operation_id: self.operation.id.clone(),
            response_id: number.to_string(),
            ..response
        })
    }
}

/// One client's operations.
#[derive(Default)]
pub struct Operations {
    open: Mutex<HashMap<String, Arc<Operation>>>,
}

impl Operations {
    pub fn add(&self, operation: Operation) -> Result<Arc<Operation>> {
        let mut open = self.open.lock();
        if open.contains_key(&operation.id) {
            return Err(invalid_plan(format!("Operation {} exists already.", operation.id)));
        }
        if open.len() >= MAX_OPEN_OPERATIONS {
            let message =
                format!("The session has {MAX_OPEN_OPERATIONS} open operations. Finish or close some.");
            return Err(Error::runtime("TOO_MANY_OPERATIONS", message));
        }
        Ok(open.entry(operation.id.clone()).or_insert(Arc::new(operation)).clone())
    }

    /// The class is not `OPERATION_NOT_FOUND`: on that the client would run a write a second time.
    pub fn get(&self, id: &str) -> Result<Arc<Operation>> {
        self.open.lock().get(id).cloned().ok_or_else(|| {
            let message =
                "The connection was lost, and the operation with it. A write is whole or was not made.";
            Error::runtime("INVALID_HANDLE.OPERATION_ABANDONED", message)
        })
    }

    /// Cancels the chosen operations, and returns their ids.
    pub fn interrupt(&self, chosen: impl Fn(&Operation) -> bool) -> Vec<String> {
        let open = self.open.lock();
        let running = open.values().filter(|operation| chosen(operation) && !operation.is_cancelled());
        running
            .inspect(|operation| operation.cancellation.cancel())
            .map(|operation| operation.id.clone())
            .collect()
    }

    /// Cancels the chosen operations, and frees their results.
    pub fn release(&self, chosen: impl Fn(&Operation) -> bool) {
        let released: Vec<_> = self.open.lock().extract_if(|_, operation| chosen(operation)).collect();
        released.iter().for_each(|(_, operation)| operation.cancellation.cancel());
    }
}
