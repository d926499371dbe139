//! Pinned programs that come with libraries or helpers, and so need a folder tree of their own.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::conda::Package;
use crate::program::{cached, own_copy};

/// Programs that the sandbox can fetch together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// `ssh`, `sshd` and `ssh-keygen`.
    OpenSsh,
    /// `gpg`, `gpgv` and `gpg-agent`.
    GnuPg,
    /// `crane`, a client and server of OCI registries.
    Crane,
}

impl Suite {
    /// The folder that holds `bin`. Blocks to fetch it if it is not in the cache.
    pub fn folder(self) -> Result<PathBuf> {
        let (name, pins) = match self {
            Self::OpenSsh => ("openssh", OPENSSH),
            Self::GnuPg => ("gnupg", GNUPG),
            Self::Crane => ("crane", CRANE),
        };
        if let Some(folder) = own_copy(name)? {
            return Ok(folder);
        }
        let whole = |&(file, sha256): &Pin| Package { file, sha256, programs: &[] };
        let packages: Vec<_> = pins.iter().map(whole).collect();
        cached(&packages).with_context(|| format!("cannot fetch {name}"))
    }

    /// Where one of its programs is.
    pub fn program(self, name: &str) -> Result<PathBuf> {
        Ok(self.folder()?.join("bin").join(name))
    }
}

/// A package's file and its SHA-256.
type Pin = (&'static str, &'static str);

const OPENSSH: &[Pin] = &[
    (
        "openssh-10.5p1-hcbcca31_0.conda",
        "5a00c0b964c2701d10807d3e93b1ad4c6d67f1f6fff206cf4c3bc3022f54fbd5",
    ),
    (
        "openssl-3.6.5-h781a0a9_0.conda",
        "9c1533f1cf784f0e250919c0c9762d0b0e6bc727a79290ffb7cea1ceca1d038c",
    ),
    (
        "krb5-1.22.2-hbc21106_2.conda",
        "2a5c38c85e63df84c4e69ee71439841ce570d259ae3060627bb9a49a938d66f4",
    ),
    (
        "keyutils-1.6.3-h7cc23a3_1.conda",
        "dd053c96dcb0dcfd59422aefea9d2fe937a190167f34fba7893ec1e10a7e8963",
    ),
    (
        "libzlib-1.3.2-h25fd6f3_3.conda",
        "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
    ),
    (
        "libxcrypt-4.4.38-h280c20c_0.conda",
        "f7e9292dd219a6435bbb1223da9586c3e70d66d169c5a92f08db3f2127df04e9",
    ),
    (
        "nss_wrapper-1.1.16-h4bc722e_0.conda",
        "e28182a00bf2bce3cbd1b3e7d137149ad3a9737d24c0b53e5985b700567ac961",
    ),
];
const GNUPG: &[Pin] = &[
    (
        "gnupg-2.5.18-hb3df253_1.conda",
        "583827febbd02b3d9672df9c218ed17cf5106d4a4dad4ff0f3b567026c4fe2ad",
    ),
    (
        "libassuan-3.0.2-h5888daf_0.conda",
        "a89ee880e951cc9399606545cb9e6377c8f260fa40942b8486d82d64d3d34491",
    ),
    (
        "bzip2-1.0.8-hda65f42_10.conda",
        "1a0d382c515ebf55f8ee1f38c8b81bc95af5c2acc42ad53b66bc5df932032f96",
    ),
    (
        "libgcrypt-lib-1.12.1-hb03c661_0.conda",
        "7be98990d9659a3b152dd7d6dc4eb57a7d47d7267bf7067b6ab78c022e3da38f",
    ),
    (
        "libgpg-error-1.61-h54a6638_2.conda",
        "b69606451dfce168990dd40324e52daf981472511788d412ce78664760d3889f",
    ),
    (
        "libiconv-1.18-h0cb94f2_3.conda",
        "f943117edb9cd4d9c61cc972eee5a34291dc55ea7a6e9e38da104995841cbcb6",
    ),
    (
        "npth-1.8-h5888daf_0.conda",
        "da3af9708bbf0d459360f7c706d2550859560262c232a5b41a0715806ad7dafc",
    ),
    (
        "readline-8.3-hd6e31c0_1.conda",
        "01b3fe073a66e321970d09e04b388708f8cbdca5cdfbfcb7c9eeb470ad10383d",
    ),
    (
        "libsqlite-3.54.1-h0737f62_100.conda",
        "107ba2f9134b45a6fdaf8d2485f432e3a643fdfaf711a325d0c9139b580b3523",
    ),
    (
        "ncurses-6.6-hdb14827_1.conda",
        "5d46557214ed184381dafe835b7c94a474a1c3b307a08a250b1ea4779b44ffb3",
    ),
    (
        "libzlib-1.3.2-h25fd6f3_3.conda",
        "eb8a0db0aa570124f7d2a93d7c7f596e3390df5e047818d873baad32985fc736",
    ),
];
const CRANE: &[Pin] = &[(
    "crane-0.21.6-hfc2019e_0.conda",
    "9ea6c7b64f5599813539a0c28f8a1359efe8fc05ac32fdc30793e0d5927d6ae9",
)];
