//! `meitner serve storagesvc`. Its variables are Fission's.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::{ArgAction, value_parser};
use meitner_crds::duration;
use meitner_logs::{OtlpExporter, Retention};
use meitner_storagesvc::{LogDestination, PruneSettings, S3Settings, Settings, Store};
use meitner_store::Location;
use meitner_wire::auth::Keyring;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "[::]:8000", value_name = "ADDR")]
    listen: SocketAddr,
    #[arg(long, default_value = "[::]:8080", value_name = "ADDR")]
    metrics_listen: SocketAddr,
    #[arg(long, default_value = "local", value_parser = ["local", "s3"])]
    storage_type: String,
    /// The volume, for `local`.
    #[arg(long, default_value = "/fission", value_name = "DIR")]
    directory: PathBuf,
    /// The directory on the volume that holds the archives.
    #[arg(long, env = "SUBDIR", default_value = "fission-functions")]
    sub_dir: String,
    #[arg(long, env = "STORAGE_MAX_ARCHIVE_SIZE_MIB", default_value_t = 2048)]
    max_archive_size_mib: u32,
    #[arg(long, env = "PRUNE_ENABLED", default_value_t = true, action = ArgAction::Set)]
    prune: bool,
    /// Minutes, or a duration such as 90s.
    #[arg(long, env = "PRUNE_INTERVAL", default_value = "60", value_parser = minutes)]
    prune_interval: Duration,
    /// How long after its upload an archive is spared.
    #[arg(long, env = "PRUNE_GRACE", default_value = "1m", value_parser = duration::parse)]
    prune_grace: Duration,
    /// Log what would be deleted, and delete nothing.
    #[arg(long, env = "PRUNE_DRY_RUN")]
    prune_dry_run: bool,
    #[command(flatten)]
    logs: Logs,
    #[command(flatten)]
    s3: S3,
    #[command(flatten)]
    durable: Durable,
}

/// PostgreSQL's connection string is read from MEITNER_STORE_DSN. Each quota is for one namespace.
#[derive(clap::Args)]
#[command(next_help_heading = "Durable store")]
struct Durable {
    /// The database for jobs, topics, state and runs.
    #[arg(long, default_value = "off", value_parser = ["sqlite", "postgres", "off"])]
    store: String,
    /// The file, for `sqlite`. By default it is store/meitner.db on the volume.
    #[arg(long, value_name = "FILE")]
    store_file: Option<PathBuf>,
    /// The most unfinished jobs.
    #[arg(long, value_name = "COUNT")]
    store_max_jobs: Option<u64>,
    /// The most unfinished runs.
    #[arg(long, value_name = "COUNT")]
    store_max_runs: Option<u64>,
    /// The most jobs that run at once.
    #[arg(long, value_name = "COUNT", value_parser = value_parser!(u32).range(1..))]
    store_max_running: Option<u32>,
    /// The most that is stored.
    #[arg(long, value_name = "MIB")]
    store_max_mib: Option<u32>,
    /// How long what has ended well is kept.
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    store_keep_finished: Option<Duration>,
    /// How long a dead letter is kept.
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    store_keep_dead: Option<Duration>,
}

impl Durable {
    /// It does not wait for the database, so that archives are served while that is down.
    fn start(self, volume: &Path, registry: &mut Registry) -> anyhow::Result<Option<meitner_store::Store>> {
        let location = match self.store.as_str() {
            "sqlite" => Location::Sqlite(self.store_file.unwrap_or_else(|| volume.join("store/meitner.db"))),
            "postgres" => Location::Postgres(std::env::var("MEITNER_STORE_DSN").unwrap_or_default()),
            _ => return Ok(None),
        };
        let defaults = meitner_store::Settings::default();
        let settings = meitner_store::Settings {
            max_jobs: self.store_max_jobs.unwrap_or(defaults.max_jobs),
            max_runs: self.store_max_runs.unwrap_or(defaults.max_runs),
            max_running: self.store_max_running.unwrap_or(defaults.max_running),
            max_bytes: self.store_max_mib.map_or(defaults.max_bytes, |mib| u64::from(mib) << 20),
            keep_finished: self.store_keep_finished.unwrap_or(defaults.keep_finished),
            keep_dead: self.store_keep_dead.unwrap_or(defaults.keep_dead),
            ..defaults
        };
        Ok(Some(meitner_store::Store::start(location, settings, registry).context("cannot start the durable store")?))
    }
}

/// The secret key is read from STORAGE_S3_SECRET_ACCESS_KEY, and the standard AWS variables count too.
#[derive(clap::Args)]
#[command(next_help_heading = "S3")]
struct S3 {
    #[arg(long, env = "STORAGE_S3_ENDPOINT", default_value = "")]
    s3_endpoint: String,
    #[arg(long, env = "STORAGE_S3_BUCKET_NAME", default_value = "")]
    s3_bucket: String,
    #[arg(long, env = "STORAGE_S3_SUB_DIR", default_value = "")]
    s3_sub_dir: String,
    #[arg(long, env = "STORAGE_S3_REGION", default_value = "")]
    s3_region: String,
    #[arg(long, env = "STORAGE_S3_ACCESS_KEY_ID", default_value = "", hide_env_values = true)]
    s3_access_key_id: String,
    /// With no other credentials, ask the node's metadata service.
    #[arg(long, env = "STORAGE_S3_INSTANCE_ROLE")]
    s3_instance_role: bool,
    /// Authorities to trust besides the system's, in PEM.
    #[arg(long, env = "STORAGE_S3_CA_FILE", value_name = "FILE")]
    s3_ca_file: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
struct Logs {
    /// Take the lines of functions and of requests.
    #[arg(long, default_value_t = true, action = ArgAction::Set)]
    logs: bool,
    /// How long they are kept.
    #[arg(long, default_value = "168h", value_name = "DURATION", value_parser = duration::parse)]
    logs_keep: Duration,
    /// The most that they take, compressed.
    #[arg(long, default_value_t = 1024, value_name = "MIB")]
    logs_max_mib: u32,
    /// Keep none, and send them to this collector of OTLP over HTTP.
    #[arg(long, value_name = "URL")]
    logs_otlp_endpoint: Option<String>,
}

impl Logs {
    fn open(&self, archives: &Store) -> anyhow::Result<Option<LogDestination>> {
        if !self.logs {
            return Ok(None);
        }
        if let Some(endpoint) = &self.logs_otlp_endpoint {
            return Ok(Some(LogDestination::Otlp(OtlpExporter::new(endpoint)?)));
        }
        let retention = Retention { max_age: self.logs_keep, max_bytes: u64::from(self.logs_max_mib) << 20 };
        match archives.logs(retention) {
            Ok(store) => Ok(Some(LogDestination::Store(store))),
            // As on a volume that is full. Archives must still be served, and deleted.
            Err(error) => {
                eprintln!("no logs are kept until storagesvc starts again: {error}");
                Ok(None)
            }
        }
    }
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<()> {
    let store = match args.storage_type.as_str() {
        "s3" => Store::s3(S3Settings {
            endpoint: args.s3.s3_endpoint,
            bucket: args.s3.s3_bucket,
            sub_dir: args.s3.s3_sub_dir,
            region: args.s3.s3_region,
            access_key_id: args.s3.s3_access_key_id,
            secret_access_key: std::env::var("STORAGE_S3_SECRET_ACCESS_KEY").unwrap_or_default(),
            instance_role: args.s3.s3_instance_role,
            ca_file: args.s3.s3_ca_file,
        }),
        _ => Store::directory(&args.directory.join(args.sub_dir)),
    }?;
    let cluster = if args.prune { Some(kube::Client::try_default().await?) } else { None };
    let mut registry = Registry::default();
    let durable = args.durable.start(&args.directory, &mut registry)?;
    let settings = Settings {
        listen: args.listen,
        metrics_listen: args.metrics_listen,
        keyring: Keyring::from_env().ok(),
        logs: args.logs.open(&store)?,
        max_archive_mib: args.max_archive_size_mib,
        prune: cluster.map(|cluster| PruneSettings {
            cluster,
            interval: args.prune_interval,
            grace: args.prune_grace,
            dry_run: args.prune_dry_run,
        }),
        durable,
        registry,
    };
    Ok(meitner_storagesvc::serve(store, settings, shutdown).await?)
}

/// Reads a number of minutes, as Fission's variable has it, or else a duration.
fn minutes(text: &str) -> anyhow::Result<Duration> {
    let interval = match text.parse::<u32>() {
        Ok(minutes) => minutes * Duration::from_secs(60),
        Err(_) => duration::parse(text)?,
    };
    anyhow::ensure!(!interval.is_zero(), "it cannot be zero");
    Ok(interval)
}
