//! Every call of ours is an Arrow Flight `DoGet`: the ticket is the request, and the stream holds the replies.
//!
//! A stream that stays open is a lease. When either end dies or its link is cut, the other sees it close.

use std::sync::Arc;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use spillgate_engine::remote::Failure;
use spillgate_text::with_causes;
use spillgate_wire::{Bytes, decode, encode};
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::Security;
use crate::security::{Credentials, Gate};

pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

pub type Stream<T> = BoxStream<'static, Result<T, Status>>;
pub type Replies = Stream<Bytes>;

#[async_trait::async_trait]
pub trait Handler: Send + Sync + 'static {
    type Request: DeserializeOwned + Send;

    async fn handle(self: Arc<Self>, request: Self::Request) -> Result<Replies, Status>;
}

pub fn replies<T: Serialize>(values: impl futures::Stream<Item = T> + Send + 'static) -> Replies {
    values.map(|value| Ok(encode(&value)?)).boxed()
}

pub fn reply<T: Serialize + Send + 'static>(value: T) -> Replies {
    replies(stream::iter([value]))
}

/// Calls `closed` when the stream ends or its caller goes.
pub fn until_closed(replies: Replies, closed: impl FnOnce() + Send + 'static) -> Replies {
    struct OnDrop<F: FnOnce()>(Option<F>);

    impl<F: FnOnce()> Drop for OnDrop<F> {
        fn drop(&mut self) {
            self.0.take().into_iter().for_each(|closed| closed());
        }
    }

    let guard = OnDrop(Some(closed));
    replies.inspect(move |_| _ = &guard).boxed()
}

pub struct Flight<H>(Arc<H>);

pub fn service<H: Handler>(
    handler: Arc<H>,
    security: &Security,
) -> InterceptedService<FlightServiceServer<Flight<H>>, Gate> {
    let server = FlightServiceServer::new(Flight(handler)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    InterceptedService::new(server, security.gate())
}

type Answer<T> = Result<Response<T>, Status>;

fn refused<T>() -> Answer<T> {
    Err(Status::unimplemented("only DoGet is served"))
}

#[async_trait::async_trait]
impl<H: Handler> FlightService for Flight<H> {
    type DoGetStream = Stream<FlightData>;
    type HandshakeStream = Stream<HandshakeResponse>;
    type ListFlightsStream = Stream<FlightInfo>;
    type DoPutStream = Stream<PutResult>;
    type DoExchangeStream = Stream<FlightData>;
    type DoActionStream = Stream<arrow_flight::Result>;
    type ListActionsStream = Stream<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let request = decode(&request.get_ref().ticket)
            .map_err(|_| Status::invalid_argument("the ticket is not spillgate's"))?;
        let replies = self.0.clone().handle(request).await?;
        Ok(Response::new(
            replies.map_ok(|data_body| FlightData { data_body, ..FlightData::default() }).boxed(),
        ))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        refused()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        refused()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        refused()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        refused()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        refused()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        refused()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        refused()
    }

    async fn do_action(&self, _: Request<Action>) -> Answer<Self::DoActionStream> {
        refused()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        refused()
    }
}

pub type Incoming<T> = BoxStream<'static, Result<T, Failure>>;

/// One connection to another process, made on first use and again after it breaks.
#[derive(Clone)]
pub struct Peer {
    pub channel: InterceptedService<Channel, Credentials>,
    /// Such as `the scheduler at HOST:PORT`.
    name: Arc<str>,
}

impl Peer {
    pub fn new(role: &str, address: &str, security: &Security) -> Result<Self, Failure> {
        let _context = crate::RUNTIME.enter();
        let channel =
            InterceptedService::new(security.endpoint(address)?.connect_lazy(), security.credentials());
        Ok(Self { channel, name: format!("the {role} at {address}").into() })
    }

    fn failure(&self, status: &Status) -> Failure {
        match (status.code(), std::error::Error::source(status)) {
            (
                Code::Unauthenticated | Code::FailedPrecondition | Code::ResourceExhausted | Code::OutOfRange,
                _,
            ) => Failure::Other(format!("{} refused: {}", self.name, status.message())),
            (_, Some(cause)) => Failure::Transient(format!(
                "cannot reach {}: {}\nhelp: check that it runs, and that both ends or neither use TLS",
                self.name,
                with_causes(cause)
            )),
            (_, None) => Failure::Transient(format!("{} failed: {}", self.name, status.message())),
        }
    }

    pub async fn bytes(&self, request: &impl Serialize) -> Result<Incoming<Bytes>, Failure> {
        let ticket = Ticket { ticket: encode(request)? };
        let mut client =
            FlightServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let (answer, peer) =
            (client.do_get(ticket).await.map_err(|status| self.failure(&status))?, self.clone());
        Ok(answer
            .into_inner()
            .map_ok(|data| data.data_body)
            .map_err(move |status| peer.failure(&status))
            .boxed())
    }

    pub async fn stream<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
    ) -> Result<Incoming<T>, Failure> {
        Ok(self.bytes(request).await?.map(|bytes| Ok(decode(&bytes?)?)).boxed())
    }

    /// The first reply, and the stream of the rest.
    pub async fn lease<T: DeserializeOwned>(
        &self,
        request: &impl Serialize,
    ) -> Result<(T, Incoming<T>), Failure> {
        let mut replies = self.stream(request).await?;
        let first = replies
            .try_next()
            .await?
            .ok_or_else(|| Failure::Transient(format!("{} gave no answer", self.name)))?;
        Ok((first, replies))
    }

    pub async fn call<T: DeserializeOwned>(&self, request: &impl Serialize) -> Result<T, Failure> {
        let (answer, mut rest) = self.lease(request).await?;
        // A stream that is dropped before its end is reset, and HTTP/2 limits how often that may happen.
        rest.try_next().await.map(|_| answer)
    }

    pub fn call_blocking<T: DeserializeOwned>(&self, request: &impl Serialize) -> Result<T, Failure> {
        crate::RUNTIME.block_on(self.call(request))
    }
}
