//! One query's replica: a thread that replays it up to the stage whose tasks arrive, and runs those.

use std::ops::Range;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;
use spillgate_engine::remote::{
    Accept, Failure, OutputId, Outputs, Replica, RunTask, StageOutputs, TaskEnd, replay,
};
use spillgate_engine::{Cancellation, Engine, STACK_BYTES, catching_panics};
use spillgate_events::BlockPlace;
use spillgate_spill::{ALL_MAPS, Block, Error, MapOutputs, Result};
use spillgate_wire::{Bytes, decode};
use tokio::sync::oneshot;

use crate::fetch::{Fetcher, Listing};
use crate::flight::Peer;
use crate::protocol::{Assignment, Kept, Key, Round, ToScheduler};

/// What a replica reaches the rest of the cluster by.
#[derive(Clone)]
pub struct Links {
    pub engine: Arc<Engine>,
    pub scheduler: Peer,
    pub fetcher: Arc<Fetcher>,
}

impl Links {
    fn get(&self, query: u64, key: Key) -> Result<Bytes, Failure> {
        self.scheduler.call_blocking(&ToScheduler::Get { query, key })
    }
}

pub struct Order {
    pub assignment: Assignment,
    pub cancellation: Cancellation,
    pub done: oneshot::Sender<TaskEnd>,
}

pub fn failed(failure: Failure) -> TaskEnd {
    TaskEnd { result: Err(failure), output: None, metrics: Default::default(), updates: Vec::new() }
}

impl Order {
    fn fail(self, failure: Failure) {
        let _ = self.done.send(failed(failure));
    }
}

/// Dropping it stops the replica once its tasks have ended.
pub struct ReplicaThread {
    /// Of the last order.
    round: Round,
    orders: mpsc::Sender<Order>,
    thread: JoinHandle<()>,
}

impl ReplicaThread {
    /// Gives the order to `current` or, since a replica only moves forward, to one that takes its place.
    pub fn deliver(current: Option<Self>, links: &Links, mut order: Order) -> Option<Self> {
        let (round, place) = (order.assignment.round, |round: &Round| (round.epoch, round.stage.stage));
        let mut before = None;
        if let Some(current) = current {
            if place(&round) < place(&current.round) {
                order.fail(Failure::Cancelled);
                return Some(current);
            }
            if round.epoch == current.round.epoch {
                match current.orders.send(order) {
                    Ok(()) => return Some(Self { round, ..current }),
                    Err(refused) => order = refused.0,
                }
            }
            before = Some(current.thread);
        }
        let ((orders, receiver), links) = (mpsc::channel(), links.clone());
        let inbox = Mutex::new(Inbox { receiver, waiting: Some(order), next_stage: 0 });
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            // The one before may hold broadcast tables.
            let _ = before.map(JoinHandle::join);
            Arc::new(Replay { query: round.stage.query, links, inbox }).run();
        });
        thread.ok().map(|thread| Self { round, orders, thread })
    }
}

struct Inbox {
    receiver: mpsc::Receiver<Order>,
    /// An order for a later stage.
    waiting: Option<Order>,
    next_stage: usize,
}

struct Replay {
    query: u64,
    links: Links,
    inbox: Mutex<Inbox>,
}

impl Replay {
    fn run(self: Arc<Self>) {
        let engine = &self.links.engine;
        let outcome = catching_panics(|| replay(engine, self.clone()));
        let failure =
            outcome.map_or_else(|error| Failure::of(error, &engine.budget()), |()| Failure::astray());
        let inbox = &mut *self.inbox.lock();
        inbox
            .waiting
            .take()
            .into_iter()
            .chain(inbox.receiver.try_iter())
            .for_each(|order| order.fail(failure.clone()));
    }
}

impl Replica for Replay {
    fn description(&self) -> Result<Bytes> {
        Ok(self.links.get(self.query, Key::Description)?)
    }

    fn chunk(&self, table: usize, chunk: usize) -> Result<Bytes> {
        Ok(self.links.get(self.query, Key::Chunk { table, chunk })?)
    }

    fn outputs(&self, id: OutputId) -> Outputs {
        Arc::new(EarlierOutputs {
            id,
            links: self.links.clone(),
            places: OnceLock::new(),
            expected: Mutex::default(),
        })
    }

    fn serve(&self, fingerprint: u64, run_task: RunTask, accept: Accept) -> Result<Outputs> {
        let inbox = &mut *self.inbox.lock();
        let stage = inbox.next_stage;
        inbox.next_stage += 1;
        inbox.waiting = thread::scope(|scope| {
            loop {
                let order = inbox.waiting.take().or_else(|| inbox.receiver.recv().ok())?;
                let Assignment { round, task, .. } = order.assignment;
                if round.stage.stage > stage {
                    return Some(order);
                }
                if round.fingerprint != fingerprint {
                    order.fail(Failure::astray());
                    continue;
                }
                // An order that is dropped, for want of a thread, is tried again.
                let run = move || _ = order.done.send(run_task(task, &order.cancellation));
                let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run);
            }
        });
        if inbox.waiting.is_none() {
            return Err(Error::Cancelled);
        }
        let (expected, results): (u64, Vec<Bytes>) =
            decode(&self.links.get(self.query, Key::Results(stage))?).map_err(Failure::from)?;
        if expected != fingerprint {
            return Err(Failure::astray().into());
        }
        results.iter().enumerate().try_for_each(|(task, result)| accept(task, result))?;
        Ok(self.outputs(OutputId { query: self.query, stage }))
    }
}

struct EarlierOutputs {
    id: OutputId,
    links: Links,
    places: OnceLock<Vec<Option<Kept>>>,
    /// At most one for each slot, oldest first.
    expected: Mutex<Vec<Listing>>,
}

impl EarlierOutputs {
    fn kept(&self, maps: Range<usize>) -> Result<Vec<&Kept>> {
        let places = match self.places.get() {
            Some(places) => places,
            None => {
                let places = decode(&self.links.get(self.id.query, Key::Places(self.id.stage))?)
                    .map_err(Failure::from)?;
                self.places.get_or_init(|| places)
            }
        };
        Ok(places.iter().take(maps.end).skip(maps.start).flatten().collect())
    }
}

impl MapOutputs for EarlierOutputs {
    fn blocks(&self, maps: Range<usize>, buckets: Range<usize>) -> Result<Vec<Block>> {
        let (outputs, fetcher) = (self.kept(maps.clone())?, &self.links.fetcher);
        let under_way = self
            .expected
            .lock()
            .extract_if(.., |listing| maps == ALL_MAPS && listing.buckets == buckets)
            .next();
        fetcher.blocks(&outputs, under_way.unwrap_or_else(|| fetcher.ask_for(self.id, &outputs, buckets)))
    }

    /// A failure shows when the blocks are asked for.
    fn expect(&self, buckets: Range<usize>) {
        let Ok(outputs) = self.kept(ALL_MAPS) else { return };
        let (listing, mut expected) =
            (self.links.fetcher.ask_for(self.id, &outputs, buckets), self.expected.lock());
        if expected.len() == self.links.engine.budget().slots {
            expected.remove(0);
        }
        expected.push(listing);
    }

    fn corrupt(&self, reason: &'static str) -> Error {
        Failure::Lost { output: self.id, executor: None, cause: format!("an index is corrupt: {reason}") }
            .into()
    }
}

impl StageOutputs for EarlierOutputs {
    fn id(&self) -> Option<OutputId> {
        Some(self.id)
    }

    fn place(&self, _: usize) -> Option<BlockPlace> {
        None
    }
}
