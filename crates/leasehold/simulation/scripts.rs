//! The real scripts, in Lua 5.1 as Redis has it, with `redis.call` bound to a simulated server.

use std::cell::RefCell;
use std::fmt::Write;
use std::rc::Rc;

use mlua::{Function, Lua, MultiValue, Table, Value as LuaValue};
use redis::{Arg, Cmd, Value};
use smallvec::SmallVec;

use super::server::Server;
use crate::Error;
use crate::engine::Failure;
use crate::store::{BATCH_SCRIPT, INSPECT_SCRIPT, INSPECT_SHA};

const PRELUDE: &str = "
    local type, try, allows = type, ...
    redis = { pcall = try, call = function(...)
      local reply = try(...)
      if type(reply) == 'table' and reply.err then error(reply.err) end
      return reply
    end }
    redis.acl_check_cmd = allows
    redis.error_reply = function(text) error(text, 0) end
    local function refuse(_, name) error('no global variable ' .. name) end
    setmetatable(_G, { __index = refuse, __newindex = refuse })";

pub struct Scripts {
    lua: Lua,
    batch: Function,
    inspect: Function,
    /// The server that the running script is on.
    server: Rc<RefCell<Server>>,
}

impl Scripts {
    pub fn new() -> Rc<Self> {
        Self::compile(BATCH_SCRIPT, INSPECT_SCRIPT).expect("the scripts compile")
    }

    /// The scripts with a rule taken out, by putting `replacement` in the place of `text`.
    pub fn edited(text: &str, replacement: &str) -> Rc<Self> {
        let places = BATCH_SCRIPT.matches(text).count().max(INSPECT_SCRIPT.matches(text).count());
        assert_eq!(places, 1, "the scripts must have {text:?} once");
        Self::compile(&BATCH_SCRIPT.replace(text, replacement), &INSPECT_SCRIPT.replace(text, replacement))
            .expect("the edited script compiles")
    }

    fn compile(batch: &str, inspect: &str) -> mlua::Result<Rc<Self>> {
        let (lua, server) = (Lua::new(), Rc::<RefCell<Server>>::default());
        let bound = Rc::clone(&server);
        let call = lua.create_function(move |lua, words| call(lua, &mut bound.borrow_mut(), &words))?;
        let bound = Rc::clone(&server);
        let allows = lua.create_function(move |_, command: String| {
            Ok(command != "HINCRBYFLOAT" || !bound.borrow().denies_counting)
        })?;
        lua.load(PRELUDE).call::<()>((call, allows))?;
        // Redis builds the modules anew for each call. They keep no state, so here once is enough.
        let main_of = |script: &str| script.replacen("#!", "--", 1).replace("')(ARGV)", "')");
        let load = |name, script| lua.load(main_of(script)).set_name(name).eval::<Function>();
        Ok(Rc::new(Self { batch: load("=batch", batch)?, inspect: load("=inspect", inspect)?, lua, server }))
    }

    /// Runs an `EVALSHA` of the batch script or of the inspection script, or a plain command that reads.
    pub fn run(&self, server: &mut Server, command: &Cmd) -> Result<Value, Failure> {
        let words = words(command);
        if words[0] != "EVALSHA" {
            return Ok(server.call(words[0], &words[1..]).expect("the command works"));
        }
        let script = if words[1] == *INSPECT_SHA { &self.inspect } else { &self.batch };
        let (keys, arguments) = words[3..].split_at(words[2].parse().expect("a count of keys"));
        server.data.expire(server.script.clock.as_millis() as i64);
        if let Some(redirect) = server.redirect(keys) {
            return Err(redirect);
        } else if !server.is_primary() && !server.writable_as_replica {
            return Err(read_only());
        }
        std::mem::swap(server, &mut self.server.borrow_mut());
        let reply = self.invoke(script, arguments);
        std::mem::swap(server, &mut self.server.borrow_mut());
        reply.map_err(|error| match error.to_string().lines().next().unwrap_or_default() {
            text if text.contains("READONLY") => read_only(),
            text => Failure::Refused(Error::unfit(text)),
        })
    }

    fn invoke(&self, script: &Function, arguments: &[&str]) -> mlua::Result<Value> {
        from_lua(script.call(self.lua.create_sequence_from(arguments.iter().copied())?)?)
    }
}

pub fn words(command: &Cmd) -> Vec<&str> {
    let word = |word| match word {
        Arg::Simple(bytes) => str::from_utf8(bytes).expect("names are text"),
        _ => unreachable!("cursors are given as numbers"),
    };
    command.args_iter().map(word).collect()
}

fn read_only() -> Failure {
    Failure::Demoted
}

/// `redis.pcall`.
fn call(lua: &Lua, server: &mut Server, values: &MultiValue) -> mlua::Result<LuaValue> {
    let (mut line, mut ends) = (String::with_capacity(256), SmallVec::<[usize; 24]>::from_elem(0, 1));
    for value in values {
        match value {
            LuaValue::String(text) => line.push_str(&text.to_str()?),
            LuaValue::Integer(number) => line.push_str(itoa::Buffer::new().format(*number)),
            LuaValue::Number(number) => write!(line, "{number}").expect("a string takes anything"),
            _ => return Err(mlua::Error::runtime("command arguments must be strings or integers")),
        }
        ends.push(line.len());
    }
    let words: SmallVec<[&str; 24]> = ends.windows(2).map(|word| &line[word[0]..word[1]]).collect();
    match server.call(words[0], &words[1..]) {
        Ok(reply) => to_lua(lua, reply),
        Err(error) => lua.create_table_from([("err", error)]).map(LuaValue::Table),
    }
}

fn to_lua(lua: &Lua, value: Value) -> mlua::Result<LuaValue> {
    Ok(match value {
        Value::Nil => LuaValue::Boolean(false),
        Value::Int(number) => LuaValue::Number(number as f64),
        Value::BulkString(bytes) => LuaValue::String(lua.create_string(bytes)?),
        Value::Okay => LuaValue::Table(lua.create_table_from([("ok", "OK")])?),
        Value::Array(values) => {
            let values: mlua::Result<Vec<_>> = values.into_iter().map(|value| to_lua(lua, value)).collect();
            LuaValue::Table(lua.create_sequence_from(values?)?)
        }
        other => unreachable!("no modelled command answers {other:?}"),
    })
}

fn from_lua(value: LuaValue) -> mlua::Result<Value> {
    let array = |table: Table| table.sequence_values().map(|value| from_lua(value?)).collect::<mlua::Result<_>>();
    Ok(match value {
        LuaValue::Integer(number) => Value::Int(number),
        LuaValue::Number(number) => Value::Int(number as i64),
        LuaValue::String(text) => Value::BulkString(text.as_bytes().to_vec()),
        LuaValue::Table(table) => Value::Array(array(table)?),
        LuaValue::Boolean(true) => Value::Int(1),
        _ => Value::Nil,
    })
}
