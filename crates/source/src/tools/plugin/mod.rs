//! Plans a run of a config management plugin.

mod declaration;

use bulkhead_api::PluginSource;
use bulkhead_confine::Grants;

pub(super) use declaration::Plugins;
use declaration::{Declaration, PREFIX, Plugin, Step};

use super::action::{Command, REPOSITORY};
use super::config::find_program;
use super::layout::Layout;
use super::variables::Variables;
use super::{Action, Need, Site, globs};
use crate::SourceError;
use crate::snapshot::join;

/// A plugin is mostly a script that calls other programs.
const PROGRAMS: [&str; 3] = ["/usr", "/bin", "/sbin"];
const CERTIFICATES: [&str; 3] = ["/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/pki/ca-trust"];
const SILENCE: &str = "what it said may hold secrets, so it is shown only with `showErrors`";

/// Plans the plugin that the source names, or with no name the one that recognises the folder.
pub(crate) fn plan(site: &Site) -> Result<Action, SourceError> {
    let name = site.spec.plugin.as_ref().map_or("", |options| &options.name);
    if name.is_empty() {
        let problem = "no plugin recognises the folder; set `plugin.name`";
        return discovered(site)?.ok_or_else(|| SourceError::invalid("plugin", problem));
    }
    let project = site.context.admitted.project().name();
    for plugin in &site.context.config.plugins.0 {
        let version = name.strip_prefix(&plugin.name).and_then(|rest| rest.strip_prefix('-'));
        let declared = plugin.declaration.as_ref();
        if name == plugin.name || declared.is_ok_and(|it| version == Some(&it.version)) {
            let declaration = declared.map_err(Clone::clone)?;
            if declaration.serves(project) {
                return generation(site, plugin, declaration);
            }
        }
    }
    let problem = format!(
        "the project has no plugin `{name}`; an administrator declares it in `{PREFIX}{name}`"
    );
    Err(SourceError::invalid("plugin.name", problem))
}

/// The first plugin that recognises the folder.
pub(crate) fn discovered(site: &Site) -> Result<Option<Action>, SourceError> {
    for plugin in site.context.config.plugins.0.iter().filter(|plugin| plugin.discovers) {
        // To pass over a broken one could apply what it was meant to transform.
        let declaration = plugin.declaration.as_ref().map_err(Clone::clone)?;
        if declaration.serves(site.context.admitted.project().name())
            && recognises(site, plugin, declaration)?
        {
            return generation(site, plugin, declaration).map(Some);
        }
    }
    Ok(None)
}

fn recognises(site: &Site, plugin: &Plugin, declared: &Declaration) -> Result<bool, SourceError> {
    let (file_name, find) = (&declared.discover.file_name, &declared.discover.find);
    if let Some(pattern) = [file_name, &find.glob].into_iter().find(|it| !it.is_empty()) {
        let mut visits = Layout::new(site.deadline);
        return Ok(!globs::find(site.snapshot(), &site.locate(pattern), &mut visits)?.is_empty());
    }
    if find.command.is_empty() {
        return Ok(false);
    }
    let question = Action { is_question: true, ..action(site, plugin, declared, &[find], true)? };
    let answer = site.context.needs.bytes(Need::Output(question.into()))?;
    // Until it is answered, a no would have another tool fetch what it needs.
    Ok(answer.is_none_or(|answer| !answer.trim_ascii().is_empty()))
}

fn generation(site: &Site, plugin: &Plugin, declared: &Declaration) -> Result<Action, SourceError> {
    action(site, plugin, declared, &[&declared.init, &declared.generate], declared.path_only)
}

fn action(
    site: &Site,
    plugin: &Plugin,
    declared: &Declaration,
    steps: &[&Step],
    is_path_only: bool,
) -> Result<Action, SourceError> {
    let mut action = Action::new(&format!("plugin `{}`", plugin.name), site);
    action.directory = join(REPOSITORY, &site.folder.path);
    let root = if is_path_only { None } else { site.snapshot().find("")? };
    let folder = root.as_ref().unwrap_or(site.folder);
    let place = super::tidy(&join(REPOSITORY, &folder.path));
    action.layout.copy(site.snapshot(), folder, &place, &|_, _| false)?;
    for step in steps {
        let Some((name, rest)) = step.command.split_first() else { continue };
        let program = find_program(name, &format!("{PREFIX}{}", plugin.name))?;
        let arguments = rest.iter().chain(&step.args).cloned().collect();
        action.commands.push(Command { program, arguments });
    }
    action.variables = variables(site, is_path_only)?;
    let is_tenants = |name: &str| name.starts_with("ARGOCD_ENV_") || name.starts_with("PARAM_");
    let given = action.variables.iter().filter(|(name, _)| is_tenants(name));
    action.wording.secret_values.extend(given.map(|(_, value)| value.clone()));
    let passed = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
    action.variables.extend(passed("PATH"));
    let granted = declared.env.iter().map(|(name, value)| (name.clone(), value.clone()));
    let granted = granted.chain(declared.pass_env.iter().filter_map(|name| passed(name)));
    action.wording.secret_values.extend(granted.clone().map(|(_, value)| value));
    action.variables.extend(granted);
    action.grants = Grants {
        read: CERTIFICATES.map(Into::into).into(),
        run: PROGRAMS.into_iter().map(Into::into).chain(declared.files.iter().cloned()).collect(),
        write: None,
        hosts: declared.hosts.clone(),
    };
    (action.may_write, action.may_invent) = (true, true);
    action.may_run_files = declared.preserve_file_mode;
    action.wording.silence = (declared.has_grants() && !declared.show_errors).then_some(SILENCE);
    Ok(action)
}

/// Every name that the tenant chooses gets a prefix, so none can be `PATH` or `LD_PRELOAD`.
fn variables(site: &Site, is_path_only: bool) -> Result<Vec<(String, String)>, SourceError> {
    let (capabilities, defaults) = (&site.context.capabilities, PluginSource::default());
    let options = site.spec.plugin.as_deref().unwrap_or(&defaults);
    let mut known = Variables::of(site);
    known.0.push(("KUBE_VERSION".into(), capabilities.version("")?.into()));
    known.0.push(("KUBE_API_VERSIONS".into(), capabilities.apis(&[]).join(",")));
    let own =
        options.env.iter().map(|it| (format!("ARGOCD_ENV_{}", it.name), known.expand(&it.value)));
    let mut all: Vec<_> = own.collect();
    let is_told = |name: &str| !(is_path_only && name.starts_with("ARGOCD_APP_REVISION"));
    all.extend(known.0.into_iter().filter(|(name, _)| is_told(name)));
    let parameters = Some(&options.parameters).filter(|all| !all.is_empty());
    all.push(("ARGOCD_APP_PARAMETERS".into(), serde_json::json!(parameters).to_string()));
    for parameter in &options.parameters {
        let mut add = |suffix: &str, value: &String| {
            let name = format!("PARAM_{}{suffix}", parameter.name).to_uppercase();
            all.push((name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"), value.clone()));
        };
        parameter.string.iter().for_each(|value| add("", value));
        parameter.map.iter().flatten().for_each(|(key, value)| add(&format!("_{key}"), value));
        let items = parameter.array.iter().flatten().enumerate();
        items.for_each(|(index, value)| add(&format!("_{index}"), value));
    }
    Ok(all)
}
