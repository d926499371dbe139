//! Plans a run of `helm template`.

mod chart;
mod ignore;
mod values;

use std::path::PathBuf;

use bulkhead_api::HelmSource;

pub(super) use chart::remote_chart;
pub(super) use ignore::copy_chart;

use super::action::Command;
use super::layout::ARCHIVE;
use super::{Action, Config, Site};
use crate::SourceError;

pub(crate) fn plan(site: &Site) -> Result<Action, SourceError> {
    let (context, defaults) = (site.context, HelmSource::default());
    let options = site.spec.helm.as_deref().unwrap_or(&defaults);
    let program = program(&context.config, &options.version)?;
    let mut action = Action { may_invent: true, ..Action::new("Helm", site) };
    if site.spec.chart.is_empty() {
        copy_chart(&mut action.layout, site.snapshot(), site.folder, ARCHIVE)?;
    } else {
        action.layout.copy(site.snapshot(), site.folder, ARCHIVE, &|_, _| false)?;
    }
    chart::add_dependencies(site, &mut action.layout, ARCHIVE)?;

    let or =
        |chosen: &str, default: &str| if chosen.is_empty() { default } else { chosen }.to_owned();
    let settings = [
        ("name-template", or(&options.release_name, &context.admitted.app().name)),
        ("namespace", or(&options.namespace, context.admitted.namespace())),
        ("kube-version", context.capabilities.version(&options.kube_version)?.to_owned()),
        ("api-versions", context.capabilities.apis(&options.api_versions).join(",")),
    ];
    let switches = [
        ("--include-crds", !options.skip_crds),
        ("--skip-schema-validation", options.skip_schema_validation),
        ("--skip-tests", options.skip_tests),
    ];
    let mut arguments = vec!["template".to_owned(), format!("./{ARCHIVE}")];
    let settings = settings.into_iter().filter(|(_, value)| !value.is_empty());
    arguments.extend(settings.map(|(flag, value)| format!("--{flag}={value}")));
    arguments.extend(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.into()));
    arguments.extend(values::arguments(site, options, &mut action)?);
    action.commands.push(Command { program, arguments });
    Ok(action)
}

/// The program for `helm.version`. A version with no program of its own gets the default one.
pub(super) fn program(config: &Config, version: &str) -> Result<PathBuf, SourceError> {
    config.require_enabled("helm.enable")?;
    if !matches!(version, "" | "v3" | "v4") {
        return Err(SourceError::invalid("helm.version", "write `v3` or `v4`, or leave it out"));
    }
    let own = format!("bulkhead.helm.path.{version}");
    let key = if config.settings.get(&own).is_some() { &own } else { "bulkhead.helm.path" };
    config.program(key, "helm")
}
