//! Helm or Kustomize run by hand, to set the controller's renders against.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use bulkhead_sandbox::{Object, Program, Scratch, output_of};
use serde::Serialize;

use super::usage;
use super::workload::{Layout, Workload, objects_in, objects_of};

/// What rendering every app once costs, in seconds of CPU.
#[derive(Serialize)]
pub struct ColdRenders {
    pub bare_tool_cpu_seconds: f64,
    /// The controller's until the same objects are Synced from plain files. What it needs beyond
    /// that is the cost of its renders.
    pub plain_controller_cpu_seconds: f64,
}

pub struct Tool {
    program: PathBuf,
    arguments: fn(&Object) -> Vec<&str>,
    /// Holds a link to the program under its usual name.
    folder: Scratch,
}

impl Tool {
    /// The pinned program that renders `layout`, if it needs one.
    pub fn of(layout: Layout) -> Result<Option<Self>> {
        let (program, name, arguments): (_, _, fn(&Object) -> Vec<&str>) = match layout {
            Layout::Plain => return Ok(None),
            Layout::Helm => (Program::Helm3, "helm", |app| {
                vec!["template", &app.name, &app.name, "--namespace", &app.namespace]
            }),
            Layout::Kustomize => (Program::Kustomize, "kustomize", |app| vec!["build", &app.name]),
        };
        let (program, folder) = (program.path()?, Scratch::new()?);
        std::os::unix::fs::symlink(&program, folder.path().join(name))?;
        Ok(Some(Self { program, arguments, folder }))
    }

    /// A `PATH` on which a controller finds this very program.
    pub fn search_path(&self) -> Result<OsString> {
        let rest = std::env::var_os("PATH").unwrap_or_default();
        let first = std::iter::once(self.folder.path().to_owned());
        Ok(std::env::join_paths(first.chain(std::env::split_paths(&rest)))?)
    }

    pub fn render(&self, workload: &Workload, app: &Object) -> Result<String> {
        let mut command = Command::new(&self.program);
        command.current_dir(workload.repo.path()).env_clear().env("HOME", self.folder.path());
        output_of(command.args((self.arguments)(app)))
    }

    /// Renders every app, one to a core, and returns the CPU time. Fails unless each gives the
    /// objects of the plain workload.
    pub fn render_all(&self, workload: &Workload) -> Result<f64> {
        let cores = std::thread::available_parallelism()?.get();
        let share = |first| {
            workload.apps().skip(first).step_by(cores).try_for_each(|app| {
                let mut rendered = objects_in(&self.render(workload, &app)?, &app)?;
                let mut expected = objects_of(&app)?;
                for objects in [&mut rendered, &mut expected] {
                    objects.sort_by_key(|object| Object::of(object).kind);
                }
                ensure!(rendered == expected, "{app} renders to other objects: {rendered:?}");
                Ok(())
            })
        };
        let before = usage::ended_children_cpu_seconds()?;
        std::thread::scope(|scope| {
            let shares: Vec<_> = (0..cores).map(|core| scope.spawn(move || share(core))).collect();
            shares.into_iter().try_for_each(|share| share.join().expect("no render panics"))
        })?;
        Ok(usage::ended_children_cpu_seconds()? - before)
    }
}
