//! Kubernetes quantities, which the API server rewrites: `1000m` is stored as `1`.

use serde_json::Value;

/// Whether both are quantities, and equal.
pub(crate) fn are_equal(one: &Value, other: &Value) -> bool {
    nanos(one).is_some_and(|amount| Some(amount) == nanos(other))
}

fn nanos(value: &Value) -> Option<i128> {
    let text = match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => return None,
    };
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits);
    let position = |suffixes: &[&str]| suffixes.iter().position(|s| *s == suffix).map(|p| p as u32);
    let scale = match position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        Some(power) => 1000_i128.pow(power),
        None => 1024_i128.pow(position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])? + 1) * 1_000_000_000,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scaled = format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(scale)?;
    let divisor = 10_i128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    (scaled % divisor == 0).then_some(scaled / divisor)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (one, other) in [
            (json!("1000m"), json!(1)),
            (json!(0.5), json!("500m")),
            (json!("1.5Gi"), json!("1536Mi")),
        ] {
            assert!(are_equal(&one, &other), "{one} {other}");
        }
        for (one, other) in [("1G", "1Gi"), ("1m", "1M"), ("", ""), ("many", "many")] {
            assert!(!are_equal(&json!(one), &json!(other)), "{one} {other}");
        }
    }
}
