//! The methods of Spark Connect, over the table of clients.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{BoxStream, TryStreamExt};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use spillgate_engine::{Cancellation, Engine};
use spillgate_sql::{Error, Result};
use tokio::sync::Semaphore;

use crate::client::{Call, Client};
use crate::error::blocking;
use crate::operation::Operation;
use crate::proto::*;
use crate::transport::{MAX_REQUEST_MIB, REQUESTS_PER_SECOND};
use crate::{Application, analyze, execute};

const MAX_CLIENTS: usize = 1_000;
/// A running query has threads, plans and samples outside the pool, so the others wait their turn with none.
const QUERIES_PER_SLOT: usize = 2;

/// How long an operation outlives its stream, so that its client can reattach.
const REATTACH_WITHIN: Duration = Duration::from_secs(30);

pub struct Service {
    pub token: String,
    /// The room for requests of a mebibyte or more, which take several times their size.
    pub request_mebibytes: Arc<Semaphore>,
    pub rate: DefaultDirectRateLimiter,
    engine: Arc<Engine>,
    application: Arc<Application>,
    queries: Arc<Semaphore>,
    clients: Mutex<HashMap<String, Arc<Client>>>,
}

type Responses = BoxStream<'static, Result<ExecutePlanResponse>>;

/// Cancels an analysis, which may be running a query, when its caller hangs up.
struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl Service {
    pub fn new(engine: Arc<Engine>, application: Application) -> Self {
        Self {
            token: uuid::Uuid::new_v4().simple().to_string(),
            request_mebibytes: Arc::new(Semaphore::new(
                ((engine.budget().usable() / 16) >> 20).max(MAX_REQUEST_MIB),
            )),
            rate: RateLimiter::direct(Quota::per_second(REQUESTS_PER_SECOND)),
            queries: Arc::new(Semaphore::new(QUERIES_PER_SLOT * engine.budget().slots)),
            engine,
            application: Arc::new(application),
            clients: Mutex::default(),
        }
    }

    /// The client with this id, which begins now unless it has `seen` a server before.
    fn client(&self, id: &str, seen: &Option<String>) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        if seen.is_none() && !clients.contains_key(id) {
            if clients.len() >= MAX_CLIENTS {
                let message =
                    format!("The server has {MAX_CLIENTS} sessions. Stop those that are not in use.");
                return Err(Error::runtime("TOO_MANY_SESSIONS", message));
            }
            clients.insert(id.into(), Arc::new(Client::new(id, &self.engine)?));
        }
        let client =
            clients.get(id).filter(|client| seen.as_ref().is_none_or(|seen| *seen == client.server_id));
        let client = client.ok_or_else(|| {
            let message = "The session was stopped or timed out, and its views are gone. Start a new one.";
            Error::runtime("INVALID_HANDLE.SESSION_CHANGED", message)
        })?;
        client.activity.touch();
        Ok(client.clone())
    }

    /// Frees what vanished clients have left: unattended operations, and sessions idle for `timeout`.
    pub fn sweep(&self, timeout: Option<Duration>) {
        let grace = timeout.map_or(REATTACH_WITHIN, |timeout| timeout.min(REATTACH_WITHIN));
        let clients: Vec<_> = self.clients.lock().values().cloned().collect();
        for client in clients {
            client.operations.release(|operation| operation.activity.idle_for(grace));
            if timeout.is_some_and(|timeout| client.activity.idle_for(timeout)) {
                self.close(&client.id);
            }
        }
    }

    fn close(&self, id: &str) -> Option<Arc<Client>> {
        let client = self.clients.lock().remove(id)?;
        client.operations.release(|_| true);
        Some(client)
    }

    pub fn close_all(&self) {
        let ids: Vec<_> = self.clients.lock().keys().cloned().collect();
        ids.iter().for_each(|id| drop(self.close(id)));
    }

    pub fn execute(&self, request: ExecutePlanRequest) -> Result<Responses> {
        let client = self.client(&request.session_id, &request.client_observed_server_side_session_id)?;
        let id = request.operation_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let reattachable = request.request_options.iter().any(|option| option.reattach_options.reattachable);
        let operation = client.operations.add(Operation::new(id, request.tags, reattachable))?;
        let call = Call { client: client.clone(), cancellation: operation.cancellation.clone() };
        let queue = execute::runs_tasks(&call, &request.plan).then(|| self.queries.clone());
        operation.start(queue, move || execute::execute(&call, &request.plan));
        Ok(operation.responses(client, 0))
    }

    pub fn reattach(&self, request: ReattachExecuteRequest) -> Result<Responses> {
        let client = self.client(&request.session_id, &request.client_observed_server_side_session_id)?;
        let received = request.last_response_id.map_or(Ok(0), |id| id.parse());
        let received =
            received.map_err(|_| Error::runtime("INVALID_CURSOR.POSITION_NOT_FOUND", "No such response."))?;
        Ok(client.operations.get(&request.operation_id)?.responses(client, received))
    }

    /// Responses are made again from the stored result, so releasing only some of them frees nothing.
    pub fn release_execute(&self, request: ReleaseExecuteRequest) -> ReleaseExecuteResponse {
        let client = self.clients.lock().get(&request.session_id).cloned();
        if let (Some(client), Some(_)) = (&client, request.release_all) {
            client.operations.release(|operation| operation.id == request.operation_id);
        }
        let server_side_session_id = client.map(|client| client.server_id.clone()).unwrap_or_default();
        let operation_id = Some(request.operation_id);
        ReleaseExecuteResponse { session_id: request.session_id, operation_id, server_side_session_id }
    }

    pub fn interrupt(&self, request: InterruptRequest) -> Result<InterruptResponse> {
        let client = self.client(&request.session_id, &request.client_observed_server_side_session_id)?;
        let interrupted_ids = client.operations.interrupt(|operation| match request.interrupt_type {
            InterruptType::All => true,
            InterruptType::Tag => {
                request.operation_tag.as_ref().is_some_and(|tag| operation.tags.contains(tag))
            }
            InterruptType::OperationId => request.operation_id.as_ref() == Some(&operation.id),
            InterruptType::Unspecified => false,
        });
        let server_side_session_id = client.server_id.clone();
        Ok(InterruptResponse { session_id: request.session_id, interrupted_ids, server_side_session_id })
    }

    pub fn release_session(&self, request: ReleaseSessionRequest) -> ReleaseSessionResponse {
        let server_id = self.close(&request.session_id).map(|client| client.server_id.clone());
        ReleaseSessionResponse {
            session_id: request.session_id,
            server_side_session_id: server_id.unwrap_or_default(),
        }
    }

    pub async fn analyze(&self, request: AnalyzePlanRequest) -> Result<AnalyzePlanResponse> {
        let client = self.client(&request.session_id, &request.client_observed_server_side_session_id)?;
        let server_side_session_id = client.server_id.clone();
        let (_active, cancel) = (client.activity.hold(), CancelOnDrop(Cancellation::default()));
        let call = Call { client, cancellation: cancel.0.clone() };
        let answer = blocking(move || analyze::answer(&call, request.kind)).await?;
        Ok(AnalyzePlanResponse { session_id: request.session_id, server_side_session_id, kind: Some(answer) })
    }

    pub async fn config(&self, request: ConfigRequest) -> Result<ConfigResponse> {
        let client = self.client(&request.session_id, &request.client_observed_server_side_session_id)?;
        let (server_side_session_id, application) = (client.server_id.clone(), self.application.clone());
        let response = blocking(move || application.answer(&client.session, request.operation)).await?;
        Ok(ConfigResponse { session_id: request.session_id, server_side_session_id, ..response })
    }

    pub async fn add_artifacts(
        &self,
        mut requests: BoxStream<'static, Result<AddArtifactsRequest>>,
    ) -> Result<AddArtifactsResponse> {
        let (mut response, mut receiving) = (AddArtifactsResponse::default(), None);
        while let Some(request) = requests.try_next().await? {
            let client = self.client(&request.session_id, &None)?;
            response = AddArtifactsResponse {
                session_id: request.session_id,
                server_side_session_id: client.server_id.clone(),
            };
            receiving = blocking(move || client.uploads.receive(request.kind, receiving)).await?;
        }
        Ok(response)
    }

    /// Claims to have nothing, so the client sends every chunk; one that we do have is not stored twice.
    pub fn artifact_status(&self, request: ArtifactStatusesRequest) -> Result<ArtifactStatusesResponse> {
        let server_side_session_id = self.client(&request.session_id, &None)?.server_id.clone();
        Ok(ArtifactStatusesResponse { session_id: request.session_id, server_side_session_id })
    }
}
