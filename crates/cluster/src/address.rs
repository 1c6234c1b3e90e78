//! Hosts and ports, as users write them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};

use spillgate_engine::remote::Failure;

fn resolve(address: &str) -> Result<Vec<SocketAddr>, Failure> {
    let found = address.to_socket_addrs().map(Iterator::collect);
    found.map_err(|cause| {
        Failure::Other(format!("cannot use the address {address}, which must be HOST:PORT: {cause}"))
    })
}

pub fn is_loopback(address: &str) -> Result<bool, Failure> {
    Ok(resolve(address)?.iter().all(|address| address.ip().is_loopback()))
}

pub fn address_of(host: &str, port: u16) -> String {
    let host = host.trim_matches(['[', ']']);
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

/// Whether `host` stands for every address of the machine.
pub fn is_wildcard(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|ip| ip.is_unspecified())
}
