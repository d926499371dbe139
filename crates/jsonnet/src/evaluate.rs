//! The child's work.

#![allow(clippy::mutable_key_type, reason = "an interned string changes only its count")]

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::io::{BufWriter, Write};
use std::path::Path;

use jrsonnet_evaluator::manifest::JsonFormat;
use jrsonnet_evaluator::stack::set_stack_depth_limit;
use jrsonnet_evaluator::tla::TlaArg;
use jrsonnet_evaluator::trace::{CompactFormat, PathResolver, TraceFormat};
use jrsonnet_evaluator::{AsPathLike, IStr, ImportResolver, RuntimeError, State, Val, apply_tla};
use jrsonnet_gcmodule::Acyclic;
use jrsonnet_ir::{SourceFifo, SourceFile, SourcePath};
use jrsonnet_stdlib::ContextInitializer;

use crate::{Job, Variable};

/// The reference implementations allow 500 frames, and count fewer for the same code.
const MAX_FRAMES: usize = 2000;

pub(crate) fn job_at(path: &Path) -> Result<(), Box<dyn Error>> {
    let job: Job = serde_json::from_slice(&std::fs::read(path)?)?;
    let library = ContextInitializer::new(PathResolver::Absolute);
    library.settings_mut().ext_vars.extend(values(&job.external));
    let mut builder = State::builder();
    builder.import_resolver(Imports(job.imports)).context_initializer(library);
    let state = builder.build();
    let _entered = state.enter();
    set_stack_depth_limit(MAX_FRAMES);
    let (arguments, mut output) =
        (values(&job.arguments), BufWriter::new(std::io::stdout().lock()));
    for file in &job.files {
        let documents = documents(&state, file, &arguments).map_err(|error| {
            let format = CompactFormat { max_trace: 8, ..CompactFormat::default() };
            format!("{file}: {}", format.format(&error).unwrap_or_default())
        })?;
        for json in documents {
            writeln!(output, "---\n# Source: {}\n{json}", file.replace('\n', " "))?;
        }
    }
    Ok(output.flush()?)
}

fn values(variables: &[Variable]) -> HashMap<IStr, TlaArg> {
    let value = |it: &Variable| match it.is_code {
        true => TlaArg::InlineCode(it.value.clone()),
        false => TlaArg::String(it.value.as_str().into()),
    };
    variables.iter().map(|it| (it.name.as_str().into(), value(it))).collect()
}

fn documents(
    state: &State,
    file: &str,
    arguments: &HashMap<IStr, TlaArg>,
) -> jrsonnet_evaluator::Result<Vec<String>> {
    let json = |value: Val| value.manifest(JsonFormat::minify());
    match apply_tla(arguments, state.import_resolved(source(file))?)? {
        Val::Arr(items) => items.iter().map(|item| json(item?)).collect(),
        value => Ok(vec![json(value)?]),
    }
}

fn failure(message: String) -> jrsonnet_evaluator::Error {
    RuntimeError(message.into()).into()
}

fn source(path: &str) -> SourcePath {
    SourcePath::new(SourceFile::new(path.into()))
}

/// Knows only the imports that the parent resolved, so none can leave the repository.
#[derive(Acyclic)]
struct Imports(BTreeMap<String, BTreeMap<String, String>>);

impl ImportResolver for Imports {
    fn resolve_from(
        &self,
        from: &SourcePath,
        path: &dyn AsPathLike,
    ) -> jrsonnet_evaluator::Result<SourcePath> {
        let importer = from.path().and_then(Path::to_str).unwrap_or_default();
        let path = path.as_path().to_owned().to_string();
        let found = self.0.get(importer).and_then(|imports| imports.get(&path));
        found.map(|file| source(file)).ok_or_else(|| {
            failure(format!("the repository has no `{path}` beside the file or in `jsonnet.libs`"))
        })
    }

    fn load_file_contents(&self, file: &SourcePath) -> jrsonnet_evaluator::Result<Vec<u8>> {
        if let Some(SourceFifo(_, code)) = file.downcast_ref() {
            return Ok(code.to_vec());
        }
        let bytes = std::fs::read(file.path().unwrap_or(Path::new("")));
        let bytes = bytes.map_err(|error| failure(format!("{file}: {}", error.kind())))?;
        let is_code = file.to_string().ends_with("sonnet");
        Ok(bytes.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_code).unwrap_or(&bytes).to_vec())
    }
}
