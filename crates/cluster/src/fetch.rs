//! Reads the blocks of a stage's output from the executors that hold them.
//!
//! Blocks are read mostly in order, so each read that goes to the network brings the next ones too, up to a
//! window. That is all that one list of blocks ever has in flight. The first window comes with the list,
//! which a task can ask for while it works on the one before.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;
use spillgate_engine::remote::{Failure, OutputId};
use spillgate_events::ExecutorName;
use spillgate_spill::{Block, BlockEntry, Error, KIB, MIB, PoolConfig, Result, Source, Store};
use spillgate_wire::{Bytes, decode};
use tokio::task::JoinHandle;

use crate::address::address_of;
use crate::executor::Shelf;
use crate::flight::{Incoming, Peer};
use crate::protocol::{Extent, Kept, ToExecutor, leading};
use crate::{RUNTIME, Security};

pub struct Fetcher {
    security: Security,
    /// What this process holds itself, if it is an executor.
    shelf: Option<Arc<Shelf>>,
    peers: Mutex<HashMap<String, Peer>>,
    window_bytes: usize,
}

/// One executor's part of a stage's output.
struct Holder {
    output: OutputId,
    name: ExecutorName,
}

impl Holder {
    fn lost(&self, cause: impl std::fmt::Display) -> Error {
        let cause =
            format!("executor {} at {}: {cause}", self.name.id, address_of(&self.name.host, self.name.port));
        Failure::Lost { output: self.output, executor: Some(self.name.id.clone()), cause }.into()
    }
}

/// A request for some buckets, which is under way.
pub struct Listing {
    output: OutputId,
    pub buckets: Range<usize>,
    answers: Vec<JoinHandle<Result<Listed>>>,
}

/// The entries of each of one executor's outputs, after its serial number, and their first blocks.
type Listed = (Vec<(u64, Vec<BlockEntry>)>, Arrived);

impl Fetcher {
    pub fn new(security: &Security, shelf: Option<Arc<Shelf>>, pool: PoolConfig) -> Arc<Self> {
        let window_bytes = (pool.bytes / pool.slots / 32).clamp(256 * KIB, 4 * MIB);
        Arc::new(Self { security: security.clone(), shelf, peers: Mutex::default(), window_bytes })
    }

    fn peer(&self, name: &ExecutorName) -> Result<Peer> {
        let address = address_of(&name.host, name.port);
        if let Some(peer) = self.peers.lock().get(&address) {
            return Ok(peer.clone());
        }
        let peer = Peer::new("executor", &address, &self.security)?;
        Ok(self.peers.lock().entry(address).or_insert(peer).clone())
    }

    fn own_shelf(&self, kept: &Kept) -> Option<&Arc<Shelf>> {
        self.shelf.as_ref().filter(|shelf| shelf.is_at(&kept.place.executor))
    }

    /// Starts to ask other executors for some buckets of `outputs`.
    pub fn ask_for(self: &Arc<Self>, output: OutputId, outputs: &[&Kept], buckets: Range<usize>) -> Listing {
        let mut elsewhere: BTreeMap<&str, (Holder, Vec<u64>)> = BTreeMap::new();
        for kept in outputs.iter().filter(|kept| self.own_shelf(kept).is_none()) {
            let holder = || (Holder { output, name: kept.place.executor.clone() }, Vec::new());
            elsewhere.entry(&kept.place.executor.id).or_insert_with(holder).1.push(kept.serial);
        }
        let leading_bytes = self.window_bytes / elsewhere.len().max(1);
        let ask = |(holder, serials)| {
            RUNTIME.spawn(self.clone().list(holder, serials, buckets.clone(), leading_bytes))
        };
        Listing { output, answers: elsewhere.into_values().map(ask).collect(), buckets }
    }

    /// The listed blocks, in the order of `outputs`, which are those that were asked for.
    pub fn blocks(self: &Arc<Self>, outputs: &[&Kept], listing: Listing) -> Result<Vec<Block>> {
        let Listing { output, buckets, answers } = listing;
        let (mut listed, mut arrived) = (HashMap::new(), Arrived::new());
        for answer in answers {
            let (entries, blocks) = RUNTIME.block_on(answer).map_err(Error::external)??;
            listed.extend(entries);
            arrived.extend(blocks);
        }

        let window = Arc::new(Window { fetcher: self.clone(), state: Mutex::default() });
        let (mut blocks, mut wanted) = (Vec::new(), Vec::new());
        for kept in outputs {
            let holder = Arc::new(Holder { output, name: kept.place.executor.clone() });
            if let Some(shelf) = self.own_shelf(kept) {
                let own =
                    shelf.get(output.query, kept.serial).map_err(|status| holder.lost(status.message()))?;
                let entries = own.entries(buckets.clone()).map_err(|cause| holder.lost(cause))?;
                let source = Arc::new(OwnOutput { store: own.data().clone(), holder });
                blocks.extend(entries.into_iter().map(|entry| Block::new(source.clone(), entry)));
                continue;
            }
            for &entry in listed.get(&kept.serial).into_iter().flatten() {
                let source =
                    RemoteBlock { window: window.clone(), position: wanted.len(), holder: holder.clone() };
                wanted.push((holder.clone(), Extent::of(kept.serial, &entry)));
                blocks.push(Block::new(Arc::new(source), entry));
            }
        }
        *window.state.lock() = (wanted, arrived);
        Ok(blocks)
    }

    async fn list(
        self: Arc<Self>,
        holder: Holder,
        serials: Vec<u64>,
        buckets: Range<usize>,
        leading_bytes: usize,
    ) -> Result<Listed> {
        let request = ToExecutor::Entries {
            query: holder.output.query,
            serials: serials.clone(),
            buckets,
            leading_bytes,
        };
        let mut messages = self.ask(&holder, &request).await?;
        let first = messages.try_next().await.map_err(|cause| holder.lost(cause))?;
        let entries: Vec<Vec<BlockEntry>> =
            decode(&first.unwrap_or_default()).map_err(|cause| holder.lost(cause))?;
        let blocks = receive(&holder, messages, &leading(&serials, &entries, leading_bytes)).await?;
        Ok((serials.into_iter().zip(entries).collect(), blocks))
    }

    /// `blocks` are all on one executor.
    async fn read(&self, holder: &Holder, blocks: &[Extent]) -> Result<Arrived> {
        let request = ToExecutor::Read { query: holder.output.query, blocks: blocks.to_vec() };
        receive(holder, self.ask(holder, &request).await?, blocks).await
    }

    async fn ask(&self, holder: &Holder, request: &ToExecutor) -> Result<Incoming<Bytes>> {
        self.peer(&holder.name)?.bytes(request).await.map_err(|cause| holder.lost(cause))
    }
}

type Arrived = HashMap<Extent, Vec<u8>>;

async fn receive(holder: &Holder, mut messages: Incoming<Bytes>, mut blocks: &[Extent]) -> Result<Arrived> {
    let mut arrived = Arrived::new();
    while let Some(message) = messages.try_next().await.map_err(|cause| holder.lost(cause))? {
        let mut rest = message.as_ref();
        while let [extent, later @ ..] = blocks
            && let Some(bytes) = rest.split_off(..extent.len)
        {
            arrived.insert(*extent, bytes.to_vec());
            blocks = later;
        }
    }
    if blocks.is_empty() { Ok(arrived) } else { Err(holder.lost("it sent too few blocks")) }
}

struct OwnOutput {
    store: Arc<Store>,
    holder: Arc<Holder>,
}

impl Source for OwnOutput {
    fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.store.read(offset, len).map_err(|cause| self.holder.lost(cause))
    }

    fn corrupt(&self, reason: &'static str) -> Error {
        self.holder.lost(self.store.corrupt(reason))
    }
}

/// A list's remote blocks, and those that have arrived but are not yet read.
type WindowState = (Vec<(Arc<Holder>, Extent)>, Arrived);

struct Window {
    fetcher: Arc<Fetcher>,
    state: Mutex<WindowState>,
}

impl Window {
    fn take(&self, position: usize) -> Result<Vec<u8>> {
        let (wanted, arrived) = &mut *self.state.lock();
        let own = wanted[position].1;
        if !arrived.contains_key(&own) {
            let (mut before, mut requests, mut bytes) = (std::mem::take(arrived), BTreeMap::new(), 0);
            for (holder, extent) in &wanted[position..] {
                bytes += extent.len;
                if *extent != own && bytes > self.fetcher.window_bytes {
                    break;
                }
                match before.remove_entry(extent) {
                    Some(held) => arrived.extend([held]),
                    None => requests
                        .entry(&holder.name.id)
                        .or_insert_with(|| (holder, Vec::new()))
                        .1
                        .push(*extent),
                }
            }
            drop(before);
            let reads = requests.values().map(|(holder, blocks)| self.fetcher.read(holder, blocks));
            arrived.extend(RUNTIME.block_on(try_join_all(reads))?.into_iter().flatten());
        }
        Ok(arrived.remove(&own).expect("it was among those read"))
    }
}

struct RemoteBlock {
    window: Arc<Window>,
    position: usize,
    holder: Arc<Holder>,
}

impl Source for RemoteBlock {
    fn read(&self, _: u64, _: usize) -> Result<Vec<u8>> {
        self.window.take(self.position)
    }

    fn corrupt(&self, reason: &'static str) -> Error {
        self.holder.lost(format_args!("its output is corrupt: {reason}"))
    }

    fn is_remote(&self) -> bool {
        true
    }
}
