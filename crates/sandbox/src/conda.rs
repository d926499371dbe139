//! Downloads a conda-forge package and takes its programs out.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::tls::{RootCerts, TlsConfig};

const CHANNEL: &str = "https://conda.anaconda.org/conda-forge/linux-64";

/// One build of a package. If it names no programs, all its programs and libraries are taken.
pub(crate) struct Package {
    pub(crate) file: &'static str,
    pub(crate) sha256: &'static str,
    pub(crate) programs: &'static [&'static str],
}

impl Package {
    pub(crate) fn stem(&self) -> &'static str {
        self.file.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }

    pub(crate) fn install(&self, folder: &Path) -> Result<()> {
        let url = format!("{CHANNEL}/{}", self.file);
        let mut archive = tempfile::tempfile_in(folder)?;
        self.download(&url, &mut archive).with_context(|| format!("cannot download {url}"))?;
        self.unpack(archive, folder)
    }

    #[expect(deprecated, reason = "ring is the workspace's one TLS provider")]
    fn download(&self, url: &str, archive: &mut File) -> Result<()> {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = ureq::config::Config::builder()
            .tls_config(tls.build())
            .timeout_connect(Some(Duration::from_secs(30)))
            .timeout_global(Some(Duration::from_secs(30 * 60)));
        let body = config.build().new_agent().get(url).call()?.into_body();

        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}")?;
        let bar = ProgressBar::new(body.content_length().unwrap_or(0)).with_style(style);
        bar.set_message(format!("Fetching {}", self.stem()));
        if bar.is_hidden() {
            eprintln!("{}", bar.message());
        }
        io::copy(&mut bar.wrap_read(body.into_reader()), archive)?;
        bar.finish();
        Ok(())
    }

    fn unpack(&self, mut archive: File, folder: &Path) -> Result<()> {
        let mut hasher = Sha256::new();
        archive.rewind()?;
        io::copy(&mut archive, &mut hasher)?;
        let found = format!("{:x}", hasher.finalize());
        ensure!(found == self.sha256, "{} has SHA-256 {found}, not {}", self.file, self.sha256);

        archive.rewind()?;
        if self.file.ends_with(".tar.bz2") {
            return self.extract(bzip2::read::BzDecoder::new(archive), folder);
        }
        let mut zip = zip::ZipArchive::new(archive)?;
        let payload = BufReader::new(zip.by_name(&format!("pkg-{}.tar.zst", self.stem()))?);
        self.extract(ruzstd::decoding::StreamingDecoder::new(payload)?, folder)
    }

    fn extract(&self, tar: impl Read, folder: &Path) -> Result<()> {
        if self.programs.is_empty() {
            return extract_runtime(tar, folder);
        }
        let mut missing = self.programs.to_vec();
        for entry in tar::Archive::new(tar).entries()? {
            let mut entry = entry?;
            let path = entry.path()?;
            if let Some(index) = missing.iter().position(|name| path == Path::new("bin").join(name))
            {
                entry.unpack(folder.join(missing.swap_remove(index)))?;
            }
            if missing.is_empty() {
                return Ok(());
            }
        }
        bail!("{} does not hold {}", self.file, missing.join(", "))
    }
}

fn extract_runtime(tar: impl Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?;
        let is_library = path.starts_with("lib") && path.to_string_lossy().contains(".so");
        if is_library || path.starts_with("bin") || path.starts_with("libexec") {
            entry.unpack_in(folder)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn an_archive_with_another_checksum_is_refused() {
        let package = Package { file: "tool-1-0.conda", sha256: "00", programs: &["tool"] };
        let folder = tempfile::tempdir().unwrap();
        let mut archive = tempfile::tempfile().unwrap();
        archive.write_all(b"abc").unwrap();
        let error = package.unpack(archive, folder.path()).unwrap_err().to_string();
        assert!(error.starts_with("tool-1-0.conda has SHA-256 ba7816bf"), "{error}");
    }
}
