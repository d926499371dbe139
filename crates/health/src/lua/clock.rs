//! The `os` table of a script: the time, in UTC, and nothing else.

use jiff::civil::DateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use mlua::{ExternalResult, IntoLua, Lua, Table, Value};

const MAX_FORMAT_BYTES: usize = 256;

pub(super) fn os(lua: &Lua) -> mlua::Result<Table> {
    lua.create_table_from([
        ("time", lua.create_function(time)?),
        ("date", lua.create_function(date)?),
    ])
}

fn time(_: &Lua, fields: Option<Table>) -> mlua::Result<i64> {
    let Some(fields) = fields else { return Ok(Timestamp::now().as_second()) };
    let field =
        |name, absent| fields.raw_get::<Option<i32>>(name).map(|n| i64::from(n.unwrap_or(absent)));
    // A field may be out of its range, as when a script adds hours, and then carries over.
    let months = (field("year", 1970)? - 1970) * 12 + field("month", 1)? - 1;
    let months = Span::new().try_months(months).into_lua_err()?;
    let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
    let month = epoch.checked_add(months).into_lua_err()?.duration_since(epoch).as_secs();
    let hours = (field("day", 1)? - 1) * 24 + field("hour", 12)?;
    Ok(month + (hours * 60 + field("min", 0)?) * 60 + field("sec", 0)?)
}

fn date(
    lua: &Lua,
    (format, second): (Option<mlua::LuaString>, Option<i64>),
) -> mlua::Result<Value> {
    let time = second.map_or_else(|| Ok(Timestamp::now()), Timestamp::from_second);
    let time = time.into_lua_err()?.to_zoned(TimeZone::UTC);
    let format = format.map_or("%c".into(), |format| format.to_string_lossy());
    match format.trim_start_matches('!') {
        "*t" => {
            let fields = [
                ("year", time.year()),
                ("month", time.month().into()),
                ("day", time.day().into()),
                ("hour", time.hour().into()),
                ("min", time.minute().into()),
                ("sec", time.second().into()),
                ("wday", time.weekday().to_sunday_one_offset().into()),
                ("yday", time.day_of_year()),
            ];
            lua.create_table_from(fields)?.into_lua(lua)
        }
        format if format.len() > MAX_FORMAT_BYTES => {
            Err(mlua::Error::runtime("the date format is too long"))
        }
        format => strtime::format(format, &time).into_lua_err()?.into_lua(lua),
    }
}
