//! The pinned programs, and the cache that holds them.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::conda::Package;

/// Names a folder of programs to use instead of fetched ones.
const OWN_PROGRAMS: &str = "BULKHEAD_SANDBOX_PROGRAMS";

/// A program that the sandbox can fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is the name of its program")]
pub enum Program {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    Kubectl,
    Helm3,
    Helm4,
    Kustomize,
    CargoDeny,
}

impl Program {
    /// Every program.
    pub const ALL: [Self; 8] = [
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::Kubectl,
        Self::Helm3,
        Self::Helm4,
        Self::Kustomize,
        Self::CargoDeny,
    ];

    /// A name that tells the programs apart. It is the file name, but for Helm's version.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm3 => "helm3",
            Self::Helm4 => "helm4",
            Self::Kustomize => "kustomize",
            Self::CargoDeny => "cargo-deny",
        }
    }

    /// Where the program is. Blocks to fetch it if it is not in the cache.
    pub fn path(self) -> Result<PathBuf> {
        let name = self.name();
        if let Some(path) = own_copy(name)? {
            return Ok(path);
        }
        let (package, file) = self.source();
        let folder = cached(&[package]).with_context(|| format!("cannot fetch {name}"))?;
        Ok(folder.join(file))
    }

    fn source(self) -> (Package, &'static str) {
        match self {
            Self::Etcd => (ETCD, "etcd"),
            Self::KubeApiserver | Self::KubeControllerManager => (KUBERNETES, self.name()),
            Self::Kubectl => (KUBECTL, "kubectl"),
            Self::Helm3 => (HELM_3, "helm"),
            Self::Helm4 => (HELM_4, "helm"),
            Self::Kustomize => (KUSTOMIZE, "kustomize"),
            Self::CargoDeny => (CARGO_DENY, "cargo-deny"),
        }
    }
}

/// What the user has put in place of the pinned build of `name`.
pub(crate) fn own_copy(name: &str) -> Result<Option<PathBuf>> {
    if let Some(folder) = std::env::var_os(OWN_PROGRAMS) {
        let path = std::path::absolute(folder)?.join(name);
        ensure!(path.exists(), "{} is missing: add it, or unset {OWN_PROGRAMS}", path.display());
        return Ok(Some(path));
    }
    ensure!(
        (OS, ARCH) == ("linux", "x86_64"),
        "no build of {name} is pinned for {OS} on {ARCH}: \
         put one in a folder and name that folder in {OWN_PROGRAMS}"
    );
    Ok(None)
}

/// The folder is named after the first package. It appears whole or not at all, and one process at
/// a time fills it.
pub(crate) fn cached(packages: &[Package]) -> Result<PathBuf> {
    let (cache, package) = (cache_folder()?, &packages[0]);
    let folder = cache.join(package.stem());
    if folder.is_dir() {
        return Ok(folder);
    }
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{}.lock", package.stem())))?;
    lock.lock()?;
    if !folder.is_dir() {
        let partial = cache.join(format!("{}.partial", package.stem()));
        fs::create_dir_all(&partial)?;
        packages.iter().try_for_each(|package| package.install(&partial))?;
        fs::rename(&partial, &folder)?;
    }
    Ok(folder)
}

fn cache_folder() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
    let base = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(base.context("there is no home folder: set XDG_CACHE_HOME")?.join("bulkhead-sandbox"))
}

const ETCD: Package = Package {
    file: "etcd-3.4.16-ha8f183a_0.tar.bz2",
    sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
    programs: &["etcd"],
};
const KUBERNETES: Package = Package {
    file: "kubernetes-server-1.34.3-h6950dcc_0.conda",
    sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
    programs: &["kube-apiserver", "kube-controller-manager"],
};
const KUBECTL: Package = Package {
    file: "kubernetes-client-1.34.3-h6950dcc_0.conda",
    sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
    programs: &["kubectl"],
};
const HELM_3: Package = Package {
    file: "kubernetes-helm-3.19.0-h519d9b9_0.conda",
    sha256: "fe3c66055645592d83f85603ad03392cb1df5fa205786f6b3dd5e8548009a899",
    programs: &["helm"],
};
const HELM_4: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
};
const KUSTOMIZE: Package = Package {
    file: "kustomize-5.8.1-ha8f183a_0.conda",
    sha256: "be2209a7226f840c39efa6a794706dbabcea5638fa4c31c658b513a95d3c8856",
    programs: &["kustomize"],
};
const CARGO_DENY: Package = Package {
    file: "cargo-deny-0.19.0-hb17b654_0.conda",
    sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
    programs: &["cargo-deny"],
};
