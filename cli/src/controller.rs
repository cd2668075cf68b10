//! The flags of the commands that call the controller API.

use meitner_client::Controller;

use crate::cluster;

#[derive(clap::Args)]
#[group(id = "controller")]
pub struct Args {
    #[command(flatten)]
    pub cluster: cluster::Args,
    /// Where Meitner is installed.
    #[arg(long, env = "MEITNER_NAMESPACE", default_value = "meitner", value_name = "NAME", help_heading = "Cluster")]
    pub meitner_namespace: String,
}

impl Args {
    pub async fn connect(&self) -> anyhow::Result<Controller> {
        Ok(Controller::connect(&self.cluster.options(), &self.meitner_namespace).await?)
    }
}
