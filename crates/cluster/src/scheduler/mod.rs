//! The scheduler's port: Ballista's service, and ours beside it.

mod ballista;
mod board;

use std::sync::Arc;

use spillgate_engine::remote::Failure;
use tokio::sync::watch;

use self::ballista::Ballista;
use self::board::Board;
use crate::address::address_of;
use crate::{RUNTIME, Security, flight};

/// Serves until the process ends. Returns the address.
pub fn start_scheduler(security: &Security, host: &str, port: u16) -> Result<String, Failure> {
    RUNTIME.block_on(async {
        let (mut server, connections, port) = security.listen(host, port).await?;
        let (work, wakes) = watch::channel(());
        let ballista = Ballista::start(move || work.send_replace(())).await?;
        let routes = server.add_service(ballista.service(security));
        let board = Arc::new(Board::new(ballista, wakes));
        tokio::spawn(routes.add_service(flight::service(board, security)).serve_with_incoming(connections));
        Ok(address_of(host, port))
    })
}
