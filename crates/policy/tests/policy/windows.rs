//! Sync windows.

use bulkhead_policy::{Schedule, SyncRequest, Window};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixture::{admit, app};

const AUTOMATIC: SyncRequest = SyncRequest { manual: false, started_at: None };
const MANUAL: SyncRequest = SyncRequest { manual: true, started_at: None };

fn at(time: &str) -> Timestamp {
    let day = if time.contains('T') { "" } else { "2027-01-04T" };
    format!("{day}{time}Z").parse().unwrap()
}

/// A window of two hours from `hour`, for every app unless `more` says otherwise.
fn window(kind: &str, hour: u8, more: Value) -> Value {
    let schedule = format!("0 {hour} * * *");
    let mut window =
        json!({"kind": kind, "schedule": schedule, "duration": "2h", "applications": ["*"]});
    window.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    window
}

fn ask(windows: &[Value], time: &str, request: SyncRequest) -> Window {
    admit(json!({"syncWindows": windows}), &app()).unwrap().window(at(time), request)
}

fn is_open(windows: &[Value], time: &str, request: SyncRequest) -> bool {
    ask(windows, time, request) == Window::Open
}

fn recheck(windows: &[Value], time: &str) -> Option<Timestamp> {
    match ask(windows, time, AUTOMATIC) {
        Window::Closed { recheck_at, .. } => recheck_at,
        Window::Open => panic!("it is open at {time}"),
    }
}

#[test]
fn a_deny_window_wins_over_an_allow_window() {
    let windows = [window("allow", 9, json!({})), window("deny", 8, json!({}))];
    let times = ["07:00", "08:00", "09:59", "10:00", "10:59", "11:00"];
    let open = times.map(|time| is_open(&windows, time, AUTOMATIC));
    assert_eq!(open, [false, false, false, true, true, false]);
    assert!(is_open(&windows[1..], "07:00", AUTOMATIC));
    assert_eq!(recheck(&windows, "09:30"), Some(at("10:00")));
    assert_eq!(recheck(&windows[..1], "11:00"), Some(at("2027-01-05T09:00")));
}

#[test]
fn a_manual_sync_passes_only_if_every_obstacle_agrees() {
    for (kind, time) in [("deny", "09:30"), ("allow", "12:00")] {
        let windows = [window(kind, 8, json!({"manualSync": true})), window(kind, 9, json!({}))];
        assert!(is_open(&windows[..1], time, MANUAL));
        assert!(!is_open(&windows[..1], time, AUTOMATIC));
        assert!(!is_open(&windows, time, MANUAL));
    }
}

#[test]
fn a_sync_overruns_only_if_it_began_when_it_could() {
    let since = |time| SyncRequest { manual: false, started_at: Some(at(time)) };
    for (kind, early, late) in [("deny", "07:59", "08:30"), ("allow", "09:59", "10:30")] {
        let windows = [window(kind, 8, json!({"syncOverrun": true}))];
        assert!(is_open(&windows, late, since(early)));
        assert!(!is_open(&windows, late, since(late)));
        assert!(!is_open(&[window(kind, 8, json!({}))], late, since(early)));
    }
}

#[test]
fn which_apps_a_window_covers() {
    for (lists, is_covered) in [
        (json!({"applications": ["ca*"]}), true),
        (json!({"applications": ["bank"], "namespaces": ["shop"]}), true),
        (json!({"applications": [], "clusters": ["in-cluster"]}), true),
        (json!({"applications": ["bank"], "namespaces": ["shop"], "andOperator": true}), false),
        (json!({"applications": ["cart"], "clusters": ["https://*"], "andOperator": true}), true),
        (json!({"applications": ["bank"]}), false),
        (json!({"applications": [], "andOperator": true}), false),
    ] {
        let windows = [window("deny", 8, lists)];
        assert_eq!(is_open(&windows, "09:00", AUTOMATIC), !is_covered, "{windows:?}");
    }
}

#[test]
fn a_window_follows_the_clocks_of_its_zone() {
    let windows = [window("allow", 9, json!({"timeZone": "Europe/Oslo"}))];
    assert_eq!(recheck(&windows, "07:00"), Some(at("08:00")));
    assert_eq!(recheck(&windows, "2027-07-01T06:00"), Some(at("2027-07-01T07:00")));
    // Summer time begins at 01:00 UTC, when 02:00 becomes 03:00.
    assert_eq!(recheck(&windows, "2027-03-27T23:00"), Some(at("2027-03-28T01:00")));
    let skipped = [window("deny", 2, json!({"timeZone": "Europe/Oslo"}))];
    assert_eq!(recheck(&skipped, "2027-03-28T01:00"), Some(at("2027-03-28T02:00")));
}

#[test]
fn a_schedule_with_a_zone_skips_and_repeats_with_the_clocks() {
    let schedule: Schedule = "CRON_TZ=Europe/Oslo 30 2 * * *".parse().unwrap();
    for (after, next) in [
        ("2027-03-27T12:00", "2027-03-29T00:30"),
        ("2027-10-30T12:00", "2027-10-31T00:30"),
        ("2027-10-31T00:30", "2027-10-31T01:30"),
    ] {
        assert_eq!(schedule.next_after(at(after)), Some(at(next)));
    }
}

#[test]
fn an_unreadable_window_holds_the_apps_that_it_covers() {
    for (field, value) in
        [("kind", "block"), ("schedule", "@daily"), ("duration", "2d"), ("timeZone", "Mars/Base")]
    {
        let broken = window("deny", 8, json!({field: value, "manualSync": true}));
        let Window::Closed { message, recheck_at: None } = ask(&[broken], "12:00", MANUAL) else {
            panic!("{field} holds nothing");
        };
        assert!(message.contains(value), "{message}");
        let elsewhere = window("deny", 8, json!({field: value, "applications": ["bank"]}));
        assert!(is_open(&[elsewhere], "12:00", AUTOMATIC));
    }
}
