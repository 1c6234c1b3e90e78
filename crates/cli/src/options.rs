//! The options of every command that runs the engine, and how such a command starts it.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;

use spillgate_cluster::{Client, MASTER_SCHEME};
use spillgate_engine::{Engine, EngineConfig, parse_memory};

use crate::cluster::TrustArgs;

#[derive(clap::Args)]
pub struct ResourceArgs {
    /// The peak RSS of the whole process, such as 512m or 2g [default: half of the machine's or container's]
    #[arg(long, value_name = "SIZE", value_parser = parse_memory)]
    memory: Option<usize>,
    /// How many tasks run at once [default: every core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    cores: Option<u16>,
    /// A directory for shuffle and spill files; repeat it for several disks [default: the temporary directory]
    #[arg(long = "spill-dir", value_name = "DIR")]
    spill_directories: Vec<PathBuf>,

    /// A Spark setting, such as spark.sql.adaptive.enabled=false
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    conf: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Engine options")]
pub struct EngineArgs {
    #[command(flatten)]
    resources: ResourceArgs,
    /// Write a Spark event log in this directory
    #[arg(long, value_name = "DIR")]
    event_log: Option<PathBuf>,
    /// Serve the web UI and Spark's REST API on this port while running; 0 takes any free one
    #[arg(long, value_name = "N")]
    pub ui_port: Option<u16>,
    /// Run the tasks on the cluster whose scheduler printed this address; needs SPILLGATE_CLUSTER_TOKEN
    #[arg(long, value_name = "HOST:PORT")]
    cluster: Option<String>,
    #[command(flatten)]
    trust: TrustArgs,
}

pub fn key_and_value(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().to_owned(), value.to_owned())),
        _ => Err("it needs a name, an equals sign and a value".to_owned()),
    }
}

impl ResourceArgs {
    pub fn config(&self) -> EngineConfig {
        EngineConfig {
            memory: self.memory,
            cores: self.cores.map(usize::from),
            spill_directories: self.spill_directories.clone(),

            properties: self.conf.iter().cloned().collect(),
            ..EngineConfig::default()
        }
    }
}

impl EngineArgs {
    /// Connects to the cluster, if there is one. `properties` win over `--conf`.
    pub fn config(&self, properties: BTreeMap<String, String>) -> Result<EngineConfig, Box<dyn Error>> {
        let mut config = EngineConfig { event_log: self.event_log.clone(), ..self.resources.config() };
        config.properties.extend(properties);
        let master =
            config.properties.get("spark.master").and_then(|master| master.strip_prefix(MASTER_SCHEME));
        if let Some(address) =
            self.cluster.as_deref().map(|address| address.trim_start_matches(MASTER_SCHEME)).or(master)
        {
            config.cluster = Some(Arc::new(Client::connect(address, &self.trust.security(None)?)?));
        }
        Ok(config)
    }
}

/// Starts the engine, and holds the process to its budget.
pub fn start_engine(config: EngineConfig) -> Result<Arc<Engine>, Box<dyn Error>> {
    let engine = Engine::start(config)?;
    crate::allocator::enforce(&engine);
    Ok(engine)
}
