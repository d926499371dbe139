//! Users' Lua scripts: which one runs, and what it may do.

use std::collections::BTreeMap;

use bulkhead_api::HealthState::{Degraded, Healthy, Unknown};
use bulkhead_api::{GroupKind, Health, Settings};
use bulkhead_health::{Assessor, SCRIPTS_DIR, read_scripts};
use serde_json::json;

const KEY: &str = "resource.customizations.health.example.com_Widget";

fn assessor(entries: &[(&str, &str)]) -> Assessor {
    Assessor::new(&Settings::new("argocd", entries), &BTreeMap::new())
}

fn run(script: &str) -> Option<Health> {
    let status = json!({"ready": 2, "list": ["a", null, "b"], "text": "a".repeat(5000)});
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "status": status});
    crate::assess(&assessor(&[(KEY, script)]), &widget)
}

fn says(expression: &str) -> String {
    format!("return {{status = 'Healthy', message = tostring({expression})}}")
}

fn message(assessor: &Assessor, group: &str, kind: &str) -> Option<String> {
    assessor.assess(&GroupKind::new(group, kind), &json!({})).map(|health| health.message)
}

#[test]
fn a_script_judges_its_object() {
    let script =
        "hs = {}\nhs.status = 'Degraded'\nhs.message = obj.status.ready .. ' ready'\nreturn hs";
    for script in [script.to_owned(), format!("\u{feff}{}", script.replace('\n', "\r\n"))] {
        assert_eq!(run(&script), Some(Health::new(Degraded, "2 ready")));
    }
    assert_eq!([run("return {}"), run("return")], [None, None]);
    assert_eq!(run(&says("obj.status.text")).unwrap().message.len(), 2048);
}

#[test]
fn the_library_is_what_scripts_expect() {
    let edit = "(function() local t = {3, 1} table.insert(t, 4) table.insert(t, 1, 2) table.sort(t)
        return table.remove(t, 1) .. table.remove(t) .. table.concat(t) end)()";
    for (expression, expected) in [
        ("table.getn(obj.status.list) .. unpack(obj.status.list, 2)", "2b"),
        (edit, "1423"),
        ("string.format('%s %d', ('a'):rep(2), math.max(1, 2))", "aa 2"),
        ("require('os').time({year = 2024, month = '03', day = 1, hour = 0})", "1709251200"),
        (
            "os.date('!%F %H', os.time({year = 2023, month = 14, day = 29, hour = 25}))",
            "2024-03-01 01",
        ),
        ("os.date('*t', 86400).wday", "6"),
        ("select(2, xpcall(error, string.upper, 'no'))", "NO"),
        ("io or debug or package or coroutine or load or loadfile or dofile or loadstring", "nil"),
        ("os.execute or os.getenv or os.exit or string.dump or collectgarbage", "nil"),
        // Backtracking would not finish this.
        ("obj.status.text:find('a*a*a*a*a*a*a*a*b')", "nil"),
    ] {
        assert_eq!(run(&says(&format!("({expression})"))), Some(Health::new(Healthy, expected)));
    }
}

#[test]
fn a_script_that_fails_gives_unknown_and_the_cause() {
    let hoard = "local s = 'x' while true do s = s .. s end";
    let recursion =
        "local t = setmetatable({}, {__tostring = function(t) return ('%s'):format(t) end})";
    for (script, cause) in [
        ("\nreturn obj.spec.replicas", "line:2: attempt to index field 'spec'"),
        ("return {", "line:1: unexpected symbol"),
        ("return {status = 'Fine'}", "must return a table"),
        ("return 'Healthy'", "must return a table"),
        ("require('io')", "'io' is not available"),
        ("setmetatable({}, {__gc = print})", "__gc is not available"),
        ("string.find('a', '%b()')", "%b is not available"),
        ("string.find('a', '[a')", "malformed pattern"),
        ("\x1bLua", "binary chunk"),
        (hoard, "more than 16 MiB"),
        (&format!("pcall(function() {hoard} end) {}", says("1")), "more than 16 MiB"),
        (&format!("{recursion} tostring(t)"), "stack overflow"),
    ] {
        let health = run(script).unwrap();
        assert_eq!(health.status, Unknown, "{script}");
        assert!(
            health.message.contains(KEY) && health.message.contains(cause),
            "{}",
            health.message
        );
    }
}

#[test]
fn an_endless_script_is_stopped() {
    std::thread::scope(|scope| {
        for script in [
            "spin()",
            "while true do pcall(spin) end",
            "xpcall(spin, spin)",
            "while true do (''):rep(2^31 - 1) end",
            "table.insert(setmetatable({}, {__len = function() return 2^31 - 2 end}), 1, 0)",
        ] {
            scope.spawn(move || {
                let health =
                    run(&format!("function spin() while true do end end {script}")).unwrap();
                assert!(health.message.ends_with("more than 1s"), "{script}: {}", health.message);
            });
        }
    });
}

#[test]
fn one_run_leaves_nothing_for_the_next() {
    let assessor = assessor(&[(KEY, &format!("runs = (runs or 0) + 1 {}", says("runs")))]);
    assert_eq!([(); 2].map(|()| message(&assessor, "example.com", "Widget").unwrap()), ["1", "1"]);
}

#[test]
fn a_script_cannot_quote_a_secret() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "data": {"key": "aHVzaA=="}});
    for (script, state) in
        [(says("obj.data.key"), Healthy), ("error(obj.data.key)".into(), Unknown)]
    {
        let assessor = assessor(&[("resource.customizations.health.Secret", &script)]);
        assert_eq!(crate::assess(&assessor, &secret), Some(Health::new(state, "")));
    }
}

#[test]
fn the_most_specific_script_wins_and_settings_beat_the_folder() {
    let entry = |name: &str| json!({"health.lua": says(&format!("'{name}'")), "health.lua.useOpenLibs": true});
    let legacy = json!({
        "example.com/Widget": entry("replaced"),
        "*.example.com/*": entry("wide"),
        "*.example.com/Gear*": entry("narrow"),
        "apps/Deployment": entry("legacy"),
    });
    let entries = [("resource.customizations", &*legacy.to_string()), (KEY, &*says("'own'"))];
    let folder = ["a.example.com/Bolt", "_.example.org/_", "Service"]
        .map(|path| (format!("{path}/health.lua"), says("'folder'")));
    let assessor = Assessor::new(&Settings::new("argocd", &entries), &folder.into());
    assert_eq!(assessor.problems(), [""; 0]);
    for (group, kind, expected) in [
        ("example.com", "Widget", Some("own")),
        ("a.example.com", "Gearbox", Some("narrow")),
        ("a.example.com", "Bolt", Some("wide")),
        ("apps", "Deployment", Some("legacy")),
        ("a.example.org", "Bolt", Some("folder")),
        ("", "Service", Some("folder")),
        ("example.com", "Bolt", None),
    ] {
        assert_eq!(message(&assessor, group, kind).as_deref(), expected);
        assert_eq!(assessor.runs_script(&GroupKind::new(group, kind)), expected.is_some());
    }
}

#[test]
fn unreadable_settings_are_reported() {
    let assessor = assessor(&[("resource.customizations", "[a"), (KEY, "if")]);
    let [legacy, script] = assessor.problems() else { panic!("{:?}", assessor.problems()) };
    assert!(legacy.starts_with("resource.customizations: line") && script.starts_with(KEY));
}

#[test]
fn a_folder_is_read_as_mounted_and_as_saved() {
    let root = tempfile::tempdir().unwrap();
    let settings = Settings::new("argocd", &[(SCRIPTS_DIR, root.path().to_str().unwrap())]);
    assert!(read_scripts(&settings).unwrap_err().to_string().contains("holds no"));

    let utf16 = "\u{feff}return".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (folder, bytes) in [("..data/example.com/Widget", b"return".to_vec()), ("Service", utf16)] {
        std::fs::create_dir_all(root.path().join(folder).join("testdata")).unwrap();
        std::fs::write(root.path().join(folder).join("health.lua"), bytes).unwrap();
    }
    std::os::unix::fs::symlink("..data/example.com", root.path().join("example.com")).unwrap();
    let expected = ["Service/health.lua", "example.com/Widget/health.lua"];
    assert_eq!(
        read_scripts(&settings).unwrap(),
        expected.map(|path| (path.into(), "return".into())).into()
    );

    root.close().unwrap();
    assert!(read_scripts(&settings).unwrap_err().to_string().starts_with(SCRIPTS_DIR));
    assert!(read_scripts(&Settings::default()).unwrap().is_empty());
}
