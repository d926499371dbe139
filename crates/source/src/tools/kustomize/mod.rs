//! Plans a run of `kustomize build`.

mod edit;
mod references;
mod remote;
mod walk;

use bulkhead_api::KustomizeSource;

use super::action::{Command, REPOSITORY};
use super::{Action, Site, helm};
use crate::SourceError;
use crate::snapshot::join;

/// The names that a kustomization may have.
pub(crate) const FILE_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

pub(crate) fn plan(site: &Site) -> Result<Action, SourceError> {
    let (config, defaults) = (&site.context.config, KustomizeSource::default());
    let options = site.spec.kustomize.as_deref().unwrap_or(&defaults);
    config.require_enabled("kustomize.enable")?;
    let (program, build_options) = match &*options.version {
        "" => (
            config.program("bulkhead.kustomize.path", "kustomize")?,
            "kustomize.buildOptions".into(),
        ),
        version => {
            let keys = ["path", "version"].map(|aspect| format!("kustomize.{aspect}.{version}"));
            let key =
                keys.iter().find(|key| config.settings.get(key).is_some()).ok_or_else(|| {
                    let problem = format!("no setting `{}` declares it; leave it out", keys[0]);
                    SourceError::invalid("kustomize.version", problem)
                })?;
            (config.program(key, "")?, format!("kustomize.buildOptions.{version}"))
        }
    };
    let mut action = Action::new("Kustomize", site);
    let uses_helm = walk::gather(site, options, &mut action)?;
    let mut arguments =
        vec!["build".to_owned(), format!("./{}", join(REPOSITORY, &site.folder.path))];
    let build_options = config.settings.get(&build_options).unwrap_or_default();
    arguments.extend(build_options.split_whitespace().map(str::to_owned));
    if uses_helm {
        let (helm, capabilities) = (helm::program(config, "")?, &site.context.capabilities);
        arguments.extend(["--enable-helm".into(), format!("--helm-command={}", helm.display())]);
        let version =
            Some(capabilities.version(&options.kube_version)?).filter(|it| !it.is_empty());
        arguments.extend(version.map(|version| format!("--helm-kube-version={version}")));
        let apis = capabilities.apis(&options.api_versions).iter();
        arguments.extend(apis.map(|api| format!("--helm-api-versions={api}")));
        action.grants.run.push(helm);
        (action.may_write, action.may_invent) = (true, true);
    }
    action.commands.push(Command { program, arguments });
    Ok(action)
}
