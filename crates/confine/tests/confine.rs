//! Real programs behind the walls, with files, servers and processes that the tests own.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "helpers of tests fail as tests do")]

use std::fs;
use std::path::Path;
use std::time::Duration;

use bulkhead_confine::{Error, Finished, Grants, Limits, Task};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UdpSocket};

const LIMITS: Limits = Limits {
    time: Duration::from_secs(60),
    memory_bytes: 256 << 20,
    output_bytes: 1 << 20,
    disk_bytes: 1 << 20,
};

fn shell(folder: &Path, script: &str) -> Task {
    let run = vec!["/usr".into(), "/bin".into()];
    Task {
        program: "/bin/bash".into(),
        arguments: vec!["-c".into(), script.into()],
        variables: vec![("PATH".into(), "/usr/bin:/bin".into())],
        directory: folder.into(),
        grants: Some(Grants { run, write: Some(folder.into()), ..Grants::default() }),
    }
}

fn printed(finished: Finished) -> String {
    assert!(finished.status.success(), "{}", finished.errors);
    String::from_utf8(finished.output).unwrap()
}

/// The script works with no walls, so it is the walls that stop it.
async fn assert_walled_off(script: &str) {
    let folder = TempDir::new().unwrap();
    let task = shell(folder.path(), script);
    let confined = task.run(&LIMITS).await.unwrap();
    assert!(!confined.status.success(), "{script}");
    printed(Task { grants: None, ..task }.run(&LIMITS).await.unwrap());
}

/// Answers every request with its first line.
async fn web_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
            let line = head.lines().next().unwrap_or_default();
            let _ = stream.write_all(format!("HTTP/1.1 200 OK\r\n\r\n{line}").as_bytes()).await;
        }
    });
    port
}

#[tokio::test]
async fn a_program_has_its_folder_and_its_variables_and_no_others() {
    assert_eq!(bulkhead_confine::check(), Ok(()));
    let folder = TempDir::new().unwrap();
    let task = shell(folder.path(), "echo a > file; cat file; env | cut -d= -f1 | sort");
    assert_eq!(printed(task.run(&LIMITS).await.unwrap()), "a\nPATH\nPWD\nSHLVL\n_\n");
}

#[tokio::test]
async fn other_files_are_out_of_reach() {
    let other = TempDir::new().unwrap();
    fs::write(other.path().join("token"), "a").unwrap();
    let other = other.path().display();
    assert_walled_off(&format!("cat {other}/token")).await;
    assert_walled_off(&format!("ls {other}")).await;
    assert_walled_off(&format!("ln -sf {other}/token link && cat link")).await;
    assert_walled_off(&format!("echo b > {other}/new")).await;
}

#[tokio::test]
async fn the_parent_can_be_neither_read_nor_signalled() {
    assert_walled_off("cat /proc/$PPID/status").await;
    assert_walled_off("kill -0 $PPID").await;
}

#[tokio::test]
async fn there_is_no_network() {
    assert_walled_off(&format!("echo > /dev/tcp/127.0.0.1/{}", web_server().await)).await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let port = socket.local_addr().unwrap().port();
    assert_walled_off(&format!("echo > /dev/udp/127.0.0.1/{port}")).await;
}

#[tokio::test]
async fn only_a_granted_host_answers_and_only_through_the_proxy() {
    let (folder, granted, other) =
        (TempDir::new().unwrap(), web_server().await, web_server().await);
    let ask = async |port: &str, request: String| {
        let script =
            format!("exec 3<>/dev/tcp/127.0.0.1/{port} && printf '{request}' >&3 && cat <&3");
        let mut task = shell(folder.path(), &script);
        task.grants.as_mut().unwrap().hosts = vec![format!("127.0.0.1:{granted}")];
        String::from_utf8(task.run(&LIMITS).await.unwrap().output).unwrap()
    };
    let get = |port| format!(r"GET http://127.0.0.1:{port}/ HTTP/1.1\r\n\r\n");
    let tunnel = |port| format!(r"CONNECT 127.0.0.1:{port} HTTP/1.1\r\n\r\n{}", get(port));
    let proxy = "${HTTPS_PROXY##*:}";
    assert!(ask(proxy, get(granted)).await.ends_with("GET / HTTP/1.1"));
    assert!(ask(proxy, tunnel(granted)).await.contains("GET http://"));
    assert!(ask(proxy, get(other)).await.contains("403"));
    assert!(
        ask(proxy, format!(r"CONNECT 127.0.0.1:{other} HTTP/1.1\r\n\r\n")).await.contains("403")
    );
    assert_eq!(ask(&other.to_string(), get(other)).await, "");
}

#[tokio::test]
async fn each_limit_stops_the_program() {
    let time = Duration::from_millis(100);
    for (script, limits, expected) in [
        ("sleep 600", Limits { time, ..LIMITS }, Error::Time(time)),
        (
            "for n in 1 2 3 4; do (head -c 20M /dev/urandom; sleep 600) | tail -c 20M & done; wait",
            Limits { memory_bytes: 64 << 20, ..LIMITS },
            Error::Memory(64 << 20),
        ),
        ("yes", LIMITS, Error::Output(1 << 20)),
        ("exec yes > file", LIMITS, Error::Disk(1 << 20)),
        (
            "for n in 1 2 3; do yes | head -c 600000 > $n; done; sleep 600",
            LIMITS,
            Error::Disk(1 << 20),
        ),
    ] {
        let folder = TempDir::new().unwrap();
        assert_eq!(shell(folder.path(), script).run(&limits).await.err(), Some(expected));
    }
}

#[tokio::test]
async fn what_a_program_leaves_running_ends_with_it() {
    let folder = TempDir::new().unwrap();
    // The call ends only when the pipe's last writer is gone.
    let task = shell(folder.path(), "sleep 600 & echo done");
    assert_eq!(printed(task.run(&LIMITS).await.unwrap()), "done\n");
}
