//! An executor: it joins the scheduler, runs the tasks that Ballista gives it, and serves their output.

mod ballista;
mod replica;
mod shelf;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
pub(crate) use shelf::Shelf;
use spillgate_engine::remote::{Failure, TaskEnd};
use spillgate_engine::{Cancellation, Engine};
use spillgate_events::ExecutorName;
use tokio::sync::{Notify, oneshot};

use self::replica::{Links, Order, ReplicaThread, failed};
use crate::address::{address_of, is_loopback, is_wildcard};
use crate::fetch::Fetcher;
use crate::flight::{self, Incoming, Peer};
use crate::protocol::{Assignment, Member, Report, ToScheduler};
use crate::{RUNTIME, Security};

const REJOIN_PAUSE: Duration = Duration::from_secs(1);

pub struct Executor {
    member: Member,
    links: Links,
    shelf: Arc<Shelf>,
}

impl Executor {
    /// Joins the cluster, and works for it until the process ends. Returns its address.
    ///
    /// Whenever it loses the scheduler it tells `log`, drops all that it holds, and joins again as a new executor.
    pub fn start(
        engine: Arc<Engine>,
        security: &Security,
        scheduler: &str,
        (host, port): (&str, u16),
        log: impl Fn(&str) + Send + 'static,
    ) -> Result<String, Failure> {
        let peer = Peer::new("scheduler", scheduler, security)?;
        if is_wildcard(host) || (is_loopback(&address_of(host, port))? && !is_loopback(scheduler)?) {
            return Err(Failure::Other(format!(
                "other machines cannot reach this executor at {host}\nhelp: give --host the name or address by which they can"
            )));
        }
        RUNTIME.block_on(async {
            let ((mut server, connections, port), pool) =
                (security.listen(host, port).await?, engine.pool_config());
            let shelf = Arc::new(Shelf::new(host, port, pool));
            tokio::spawn(
                server.add_service(flight::service(shelf.clone(), security)).serve_with_incoming(connections),
            );
            let name = ExecutorName { id: String::new(), host: host.to_owned(), port };
            let member = Member { name, memory: engine.budget().total, pool };
            let links =
                Links { engine, scheduler: peer, fetcher: Fetcher::new(security, Some(shelf.clone()), pool) };
            let executor = Self { member, links, shelf };
            let mut joined = executor.join().await?;
            tokio::spawn(async move {
                loop {
                    let reason = executor.work(joined).await;
                    log(&format!("{reason}; joining again"));
                    joined = executor.rejoin().await;
                    log(&format!("joined as executor {}", joined.0));
                }
            });
            Ok(address_of(host, port))
        })
    }

    async fn join(&self) -> Result<(String, Incoming<String>), Failure> {
        self.links.scheduler.lease(&ToScheduler::Join(self.member.clone())).await
    }

    async fn rejoin(&self) -> (String, Incoming<String>) {
        loop {
            tokio::time::sleep(REJOIN_PAUSE).await;
            if let Ok(joined) = self.join().await {
                return joined;
            }
        }
    }

    /// Ballista's polls share the connection of `wakes`, so a poll that is lost ends the membership too.
    async fn work(&self, (id, wakes): (String, Incoming<String>)) -> String {
        let membership = Arc::new(Membership {
            name: ExecutorName { id, ..self.member.name.clone() },
            links: self.links.clone(),
            shelf: self.shelf.clone(),
            wake: Arc::default(),
            replicas: Mutex::default(),
        });
        let woken = wakes.map_ok(|_| membership.wake.notify_one()).try_collect::<()>();
        tokio::select! {
            Err(failure) = woken => failure.to_string().lines().next().unwrap_or_default().to_owned(),
            () = ballista::poll_for_work(membership.clone()) => "Ballista stopped polling".to_owned(),
        }
    }
}

/// One stay in the cluster.
struct Membership {
    name: ExecutorName,
    links: Links,
    shelf: Arc<Shelf>,
    wake: Arc<Notify>,
    replicas: Mutex<HashMap<u64, ReplicaThread>>,
}

impl Membership {
    /// Fails only if another attempt may help. Every other outcome is the driver's to judge.
    async fn run_task(self: Arc<Self>, job: String, partition: usize) -> Result<(), Failure> {
        let claim = ToScheduler::Claim { job: job.clone(), partition, executor: self.name.id.clone() };
        let (Some(assignment), mut wanted) = self.links.scheduler.lease::<Option<Assignment>>(&claim).await?
        else {
            return Ok(());
        };
        let (cancellation, (done, mut ended)) = (Cancellation::default(), oneshot::channel());
        self.deliver(Order { assignment, cancellation: cancellation.clone(), done });
        let ended = tokio::select! {
            ended = &mut ended => ended,
            _ = wanted.next() => {
                cancellation.cancel();
                ended.await
            }
        };
        let TaskEnd { result, output, metrics, updates } = ended.unwrap_or_else(|_| {
            failed(Failure::Transient("the executor could not start the task".to_owned()))
        });
        let again = result.as_ref().err().filter(|failure| matches!(failure, Failure::Transient(_))).cloned();
        let kept = output.map(|output| self.shelf.keep(&self.name, assignment.round.stage, output));
        let report = Box::new(Report { assignment, result, kept, metrics, updates });
        self.links.scheduler.call::<()>(&ToScheduler::Report { job, report }).await?;
        again.map_or(Ok(()), Err)
    }

    fn deliver(self: &Arc<Self>, order: Order) {
        let (query, mut replicas) = (order.assignment.round.stage.query, self.replicas.lock());
        if self.shelf.open(query) {
            tokio::spawn(self.clone().follow(query));
        }
        let replica = ReplicaThread::deliver(replicas.remove(&query), &self.links, order);
        replicas.extend(replica.map(|replica| (query, replica)));
    }

    /// Frees what a query holds here, as it rests and when it ends.
    async fn follow(self: Arc<Self>, query: u64) {
        let free = |except| {
            let mut replicas = self.replicas.lock();
            replicas.remove(&query);
            self.shelf.free(query, except);
        };
        if let Ok(mut rests) = self.links.scheduler.stream(&ToScheduler::Follow { query }).await {
            while let Some(Ok(stage)) = rests.next().await {
                free(Some(stage));
            }
        }
        free(None);
    }
}
