//! An OCI registry, served by `crane`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::output_of;
use crate::{Process, Scratch, Suite};

/// A registry on a loopback port that speaks plain HTTP and lets anyone push and pull.
pub struct Registry {
    address: String,
    folder: Scratch,
    _process: Process,
}

impl Registry {
    /// Starts an empty one.
    pub async fn start() -> Result<Self> {
        let mut crane = Command::new(Suite::Crane.program("crane")?);
        crane.args(["registry", "serve", "--address", "127.0.0.1:0"]);
        let process = Process::spawn(crane)?;
        let line = process.wait_for_log("serving on port").await?;
        let port = line.rsplit(' ').next().context("crane names no port")?;
        Ok(Self {
            address: format!("127.0.0.1:{port}"),
            folder: Scratch::new()?,
            _process: process,
        })
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Pushes an artifact with these tar files as its layers to `NAME:TAG`, and returns its digest.
    pub fn push(&self, reference: &str, layers: &[&Path]) -> Result<String> {
        let mut crane = Command::new(Suite::Crane.program("crane")?);
        crane.env_clear().env("HOME", self.folder.path());
        crane.args([
            "append",
            "--oci-empty-base",
            "--new_tag",
            &format!("{}/{reference}", self.address),
        ]);
        for layer in layers {
            crane.arg("--new_layer").arg(layer);
        }
        let pushed = output_of(&mut crane)?;
        Ok(pushed.rsplit_once('@').context("crane names no digest")?.1.to_owned())
    }
}
