use std::path::Path;
use std::process::Command;

use bulkhead_sandbox::{Process, Program, Scratch, eventually};

const PLAY_VICTIM: &str = "SANDBOX_TEST_PLAY_VICTIM";

/// A program with a child of its own, whose id it prints.
fn family() -> Process {
    let mut command = Command::new("sh");
    command.args(["-c", "sleep 600 & echo child $!; wait"]);
    Process::spawn(command).unwrap()
}

async fn reported(process: &Process, label: &str) -> String {
    process.wait_for_log(label).await.unwrap().split_once(label).unwrap().1.to_owned()
}

async fn wait_until_dead(id: &str) {
    let dead = || async {
        let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
        if stat.is_empty() || stat.contains(") Z ") { Ok(()) } else { Err(stat) }
    };
    eventually("the end of a process", dead).await.unwrap();
}

#[tokio::test]
async fn a_restart_ends_the_children_and_keeps_the_output() {
    let mut process = family();
    let (first, child) = (process.id(), reported(&process, "child ").await);
    process.restart().unwrap();
    wait_until_dead(&child).await;
    assert_ne!(process.id(), first);
    process.ensure_running().unwrap();
    assert!(process.logs().starts_with(&format!("child {child}\n")));
    process.kill();
    assert!(process.ensure_running().is_err());
}

#[tokio::test]
async fn nothing_outlives_a_killed_test_binary() {
    if std::env::var_os(PLAY_VICTIM).is_some() {
        let (process, folder) = (family(), Scratch::new().unwrap());
        println!("folder {}", folder.path().display());
        println!("child {}", reported(&process, "child ").await);
        return std::future::pending().await;
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["nothing_outlives_a_killed_test_binary", "--nocapture"]).env(PLAY_VICTIM, "1");
    let mut victim = Process::spawn(command).unwrap();
    let (folder, child) = (reported(&victim, "folder ").await, reported(&victim, "child ").await);
    assert!(Path::new(&folder).exists());

    victim.kill();
    wait_until_dead(&child).await;
    let removed = || async { if Path::new(&folder).exists() { Err(&folder) } else { Ok(()) } };
    eventually("the folder's removal", removed).await.unwrap();
}

#[test]
fn the_tools_are_fetched_and_run() {
    for (program, arguments, version) in [
        (Program::Kubectl, &["version", "--client"][..], "v1."),
        (Program::Helm3, &["version", "--short"], "v3."),
        (Program::Helm4, &["version", "--short"], "v4."),
        (Program::Kustomize, &["version"], "5."),
    ] {
        let output = Command::new(program.path().unwrap()).args(arguments).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(printed.contains(version), "{program:?} printed {printed:?}");
    }
}
