//! What a scalar means to kubectl: the types of YAML 1.1, with Go's spelling of numbers.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::{Number, Value};

use crate::Cause;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);

#[derive(Clone)]
pub(crate) enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    /// An integer that needs all 64 bits.
    Unsigned(u64),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// A scalar without quotes or a tag.
    pub fn plain(text: Cow<str>) -> Self {
        Self::typed(&text).unwrap_or_else(|| Self::Text(text.into_owned()))
    }

    /// A scalar tagged `!!TAG`. A tag that kubectl does not know makes it a string.
    pub fn tagged(tag: &str, text: Cow<str>) -> Result<Self, Cause> {
        match (tag, Self::typed(&text)) {
            ("null", Some(scalar @ Self::Null))
            | ("bool", Some(scalar @ Self::Bool(_)))
            | ("int", Some(scalar @ (Self::Int(_) | Self::Unsigned(_))))
            | ("float", Some(scalar @ Self::Float(_))) => Ok(scalar),
            ("float", Some(Self::Int(int))) => Ok(Self::Float(int as f64)),
            ("timestamp", None) if starts_with_year(&text) => Ok(Self::Text(text.into_owned())),
            ("null" | "bool" | "int" | "float" | "timestamp", _) => Err(Cause::TagMismatch),
            ("binary", _) => binary(&text).map(Self::Text),
            _ => Ok(Self::Text(text.into_owned())),
        }
    }

    fn typed(text: &str) -> Option<Self> {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Some(Self::Null),
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
                Some(Self::Bool(true))
            }
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False"
            | "FALSE" => Some(Self::Bool(false)),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => {
                Some(Self::Float(f64::INFINITY))
            }
            "-.inf" | "-.Inf" | "-.INF" => Some(Self::Float(f64::NEG_INFINITY)),
            ".nan" | ".NaN" | ".NAN" => Some(Self::Float(f64::NAN)),
            _ => Self::numeric(text),
        }
    }

    fn numeric(text: &str) -> Option<Self> {
        let may_be_number = match text.bytes().next()? {
            b'0'..=b'9' | b'+' | b'-' => true,
            b'.' => underscores_are_between_digits(text),
            _ => false,
        };
        let digits = may_be_number.then(|| text.replace('_', ""))?;
        let float = || digits.parse().ok().filter(|float: &f64| float.is_finite());
        Self::integer(&digits).or_else(|| float().map(Self::Float))
    }

    fn integer(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (radix, digits) = match unsigned.as_bytes() {
            [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
            [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
            [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
            [b'0', ..] => (8, unsigned),
            _ => (10, unsigned),
        };
        let magnitude =
            u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?;
        let sign = if text.starts_with('-') { -1 } else { 1 };
        match i64::try_from(sign * i128::from(magnitude)) {
            Ok(int) => Some(Self::Int(int)),
            Err(_) => (unsigned == text).then_some(Self::Unsigned(magnitude)),
        }
    }

    pub fn into_value(self) -> Result<Value, Cause> {
        let float = |float| number(float).map(Value::Number).ok_or(Cause::NotFinite);
        match self {
            Self::Null => Ok(Value::Null),
            Self::Bool(bool) => Ok(bool.into()),
            Self::Int(int) => Ok(int.into()),
            Self::Unsigned(int) => float(int as f64),
            Self::Float(value) => float(value),
            Self::Text(text) => Ok(text.into()),
        }
    }

    pub fn into_key(self) -> Result<String, Cause> {
        match self {
            Self::Null | Self::Unsigned(_) => Err(Cause::UnsupportedKey),
            Self::Bool(bool) => Ok(bool.to_string()),
            Self::Int(int) => Ok(int.to_string()),
            Self::Float(float) => Ok(float_key(float as f32)),
            Self::Text(text) => Ok(text),
        }
    }
}

/// kubectl prints a float as JSON and reads it back, so one without a fraction becomes an integer.
pub(crate) fn number(float: f64) -> Option<Number> {
    let whole = (float.fract() == 0.0).then(|| float.to_string().parse::<i64>().ok()).flatten();
    whole.map(Number::from).or_else(|| Number::from_f64(float))
}

/// Go's `%g`, in single precision.
fn float_key(float: f32) -> String {
    let scientific = format!("{float:e}");
    match scientific.split_once('e').map(|(digits, exponent)| (digits, exponent.parse::<i32>())) {
        Some((digits, Ok(exponent @ (..-4 | 6..)))) => format!("{digits}e{exponent:+03}"),
        Some(_) => float.to_string(),
        None if float.is_nan() => ".nan".to_owned(),
        None => scientific.replace("inf", ".inf"),
    }
}

fn underscores_are_between_digits(text: &str) -> bool {
    let is_digit = |at: usize| text.as_bytes().get(at).is_some_and(u8::is_ascii_digit);
    text.match_indices('_').all(|(at, _)| is_digit(at.wrapping_sub(1)) && is_digit(at + 1))
}

fn starts_with_year(text: &str) -> bool {
    text.split_once('-').is_some_and(|(year, _)| year.len() == 4 && year.parse::<u16>().is_ok())
}

fn binary(text: &str) -> Result<String, Cause> {
    let bytes = BASE64.decode(text.replace(['\r', '\n'], "")).map_err(|_| Cause::TagMismatch)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
