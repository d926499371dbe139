//! Runs a user's health script, in an interpreter of its own that can reach nothing.

mod clock;
mod pattern;

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use bulkhead_api::Health;
use mlua::chunk::{Chunk, ChunkMode};
use mlua::{HookTriggers, Lua, LuaOptions, LuaString, StdLib, VmState};
use serde_json::Value;

use crate::object::state_named;

const MAX_TIME: Duration = Duration::from_secs(1);
/// Besides what the object takes.
const MAX_MEMORY_MIB: usize = 16;
/// One instruction can copy all the memory, so the clock is read often.
const INSTRUCTIONS_PER_CHECK: u32 = 100;

/// Why a script gave no health.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ScriptError {
    #[error("it ran for more than {MAX_TIME:?}")]
    TooSlow,
    #[error("it used more than {MAX_MEMORY_MIB} MiB")]
    TooLarge,
    #[error(
        "it must return a table whose status is Healthy, Progressing, Degraded, Suspended, Missing or Unknown"
    )]
    NoStatus,
    #[error("{0}")]
    Lua(String),
}

impl From<mlua::Error> for ScriptError {
    fn from(error: mlua::Error) -> Self {
        match error {
            mlua::Error::CallbackError { cause, .. } => Self::from((*cause).clone()),
            mlua::Error::MemoryError(_) => Self::TooLarge,
            // As raised again by `pcall`.
            mlua::Error::RuntimeError(text) if text.starts_with("not enough memory") => {
                Self::TooLarge
            }
            mlua::Error::RuntimeError(text) | mlua::Error::SyntaxError { message: text, .. } => {
                Self::Lua(text.split("\nstack traceback:").next().unwrap_or_default().to_owned())
            }
            other => Self::Lua(other.to_string()),
        }
    }
}

/// Whether `script` compiles.
pub(crate) fn check(script: &str) -> Result<(), ScriptError> {
    load(&Lua::new_with(StdLib::NONE, LuaOptions::new())?, script).into_function()?;
    Ok(())
}

/// What `script` says of `object`. `None` if it returns nothing or an empty table.
pub(crate) fn run(script: &str, object: &Value) -> Result<Option<Health>, ScriptError> {
    let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new())?;
    lua.globals().set("obj", to_lua(&lua, object)?)?;
    let deadline = Instant::now() + MAX_TIME;
    confine(&lua, deadline)?;
    match load(&lua, script).call(()) {
        Ok(returned) => health(returned),
        Err(_) if Instant::now() > deadline => Err(ScriptError::TooSlow),
        Err(error) => Err(error.into()),
    }
}

fn load<'a>(lua: &Lua, script: &'a str) -> Chunk<'a> {
    // Lua does not verify bytecode.
    lua.load(script.trim_start_matches('\u{feff}')).set_name("=line").set_mode(ChunkMode::Text)
}

fn confine(lua: &Lua, deadline: Instant) -> mlua::Result<()> {
    static SANDBOX: OnceLock<Vec<u8>> = OnceLock::new();
    let sandbox = match SANDBOX.get() {
        Some(compiled) => compiled,
        None => {
            let source = lua.load(include_str!("sandbox.lua")).set_name("=library");
            let compiled = source.into_function()?.dump(false);
            SANDBOX.get_or_init(|| compiled)
        }
    };
    let check_time = move || match Instant::now() > deadline {
        true => Err(mlua::Error::runtime(ScriptError::TooSlow)),
        false => Ok(()),
    };
    let patterns = pattern::Patterns::default();
    let search = lua.create_function(move |lua, arguments| {
        check_time()?;
        patterns.find(lua, arguments)
    })?;
    lua.globals().set("os", clock::os(lua)?)?;
    lua.load(sandbox).call::<()>((search, lua.create_function(move |_, ()| check_time())?))?;
    lua.set_memory_limit(lua.used_memory() + (MAX_MEMORY_MIB << 20))?;
    let triggers = HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_CHECK);
    lua.set_hook(triggers, move |_, _| check_time().map(|()| VmState::Continue))
}

fn to_lua(lua: &Lua, value: &Value) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(flag) => mlua::Value::Boolean(*flag),
        Value::Number(number) => number.as_f64().map_or(mlua::Nil, mlua::Value::Number),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(list) => {
            let table = lua.create_table_with_capacity(list.len(), 0)?;
            // A nil would end the list early.
            for item in list.iter().filter(|item| !item.is_null()) {
                table.raw_push(to_lua(lua, item)?)?;
            }
            mlua::Value::Table(table)
        }
        Value::Object(map) => {
            let table = lua.create_table_with_capacity(0, map.len())?;
            for (name, field) in map {
                table.raw_set(name.as_str(), to_lua(lua, field)?)?;
            }
            mlua::Value::Table(table)
        }
    })
}

fn health(returned: mlua::Value) -> Result<Option<Health>, ScriptError> {
    let table = match returned {
        mlua::Value::Nil => return Ok(None),
        mlua::Value::Table(table) if table.is_empty() => return Ok(None),
        mlua::Value::Table(table) => table,
        _ => return Err(ScriptError::NoStatus),
    };
    let text = |name| table.raw_get::<LuaString>(name).map(|text| text.to_string_lossy());
    let state = state_named(&text("status").unwrap_or_default()).ok_or(ScriptError::NoStatus)?;
    Ok(Some(Health::new(state, text("message").unwrap_or_default())))
}
