//! `bulkhead install`: the manifests that a cluster needs.

use std::io::Write;

use clap::Subcommand;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Print manifests as YAML.
    Render {
        /// Print the CustomResourceDefinitions.
        #[arg(long, required = true)]
        crds_only: bool,
        /// The control namespace. The CRDs are the same for all.
        #[arg(long, short, default_value = "argocd")]
        namespace: String,
    },
}

pub(crate) fn run(Command::Render { .. }: &Command) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    for crd in bulkhead_api::crd::all() {
        write!(out, "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    Ok(())
}
