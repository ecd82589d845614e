//! Redis's data, and those of its commands that the scripts use. Any other command panics, so none is faked.

use std::collections::BTreeMap;

use redis::Value;

#[derive(Clone, Debug)]
pub enum Data {
    Text(String),
    Hash(BTreeMap<String, String>),
    Sorted(BTreeMap<String, f64>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub data: Data,
    pub expires_ms: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Keyspace(pub BTreeMap<String, Entry>);

pub fn bulk(text: impl Into<String>) -> Value {
    Value::BulkString(text.into().into_bytes())
}

fn integer(text: &str) -> Result<i64, String> {
    text.parse().map_err(|_| format!("ERR {text:?} is not an integer"))
}

fn score(text: &str) -> Result<f64, String> {
    text.parse().map_err(|_| format!("ERR {text:?} is not a score"))
}

/// The keys among a command's arguments.
pub fn keys_of<'a, 'b>(command: &str, arguments: &'a [&'b str]) -> &'a [&'b str] {
    if matches!(command, "MGET" | "DEL" | "EXISTS") { arguments } else { &arguments[..1] }
}

impl Keyspace {
    pub fn expire(&mut self, now_ms: i64) {
        self.0.retain(|_, entry| entry.expires_ms.is_none_or(|at| at >= now_ms));
    }

    pub fn run(&mut self, command: &str, arguments: &[&str], now_ms: i64) -> Result<Value, String> {
        let (key, rest) = (arguments[0], &arguments[1..]);
        let count = |count: usize| Value::Int(count as i64);
        Ok(match command {
            "GET" => self.text(key),
            "MGET" => Value::Array(arguments.iter().map(|key| self.text(key)).collect()),
            "EXISTS" => count(arguments.iter().filter(|key| self.0.contains_key(**key)).count()),
            "DEL" => count(arguments.iter().filter_map(|key| self.0.remove(*key)).count()),
            "PTTL" => Value::Int(self.0.get(key).map_or(-2, |entry| entry.expires_ms.map_or(-1, |at| at - now_ms))),
            "PEXPIREAT" => self.expire_at(key, integer(rest[0])?, now_ms),
            "SET" => self.set(key, rest, now_ms)?,
            _ => {
                let blank = if command.starts_with('H') { Data::Hash([].into()) } else { Data::Sorted([].into()) };
                let entry = self.0.entry(key.to_owned()).or_insert(Entry { data: blank, expires_ms: None });
                let (reply, emptied) = match &mut entry.data {
                    Data::Hash(fields) => (on_hash(fields, command, rest, now_ms), fields.is_empty()),
                    Data::Sorted(members) => (on_sorted(members, command, rest), members.is_empty()),
                    Data::Text(_) => panic!("{command} is not modelled on a string"),
                };
                if emptied {
                    self.0.remove(key);
                }
                reply?
            }
        })
    }

    fn text(&self, key: &str) -> Value {
        match self.0.get(key).map(|entry| &entry.data) {
            Some(Data::Text(text)) => bulk(text),
            Some(_) => panic!("{key} is not a string"),
            None => Value::Nil,
        }
    }

    fn expire_at(&mut self, key: &str, at_ms: i64, now_ms: i64) -> Value {
        let Some(entry) = self.0.get_mut(key) else { return Value::Int(0) };
        entry.expires_ms = Some(at_ms);
        if at_ms <= now_ms {
            self.0.remove(key);
        }
        Value::Int(1)
    }

    fn set(&mut self, key: &str, arguments: &[&str], now_ms: i64) -> Result<Value, String> {
        let (value, time, since, reply) = match *arguments {
            [_, "NX", "GET", ..] if self.0.contains_key(key) => return Ok(self.text(key)),
            [value, "NX", "GET", "PXAT", time] => (value, integer(time)?, 0, Value::Nil),
            [value, "PXAT", time] => (value, integer(time)?, 0, Value::Okay),
            [value, "PX", time] => (value, integer(time)?, now_ms, Value::Okay),
            _ => panic!("SET {arguments:?} is not modelled"),
        };
        if time <= 0 {
            return Err("ERR invalid expire time".into());
        }
        self.0.insert(key.to_owned(), Entry { data: Data::Text(value.to_owned()), expires_ms: Some(since + time) });
        self.expire(now_ms);
        Ok(reply)
    }
}

fn on_hash(
    fields: &mut BTreeMap<String, String>,
    command: &str,
    arguments: &[&str],
    now_ms: i64,
) -> Result<Value, String> {
    let get = |field: &&str| fields.get(*field).map_or(Value::Nil, bulk);
    Ok(match (command, arguments) {
        ("HGET", [field]) => get(field),
        ("HMGET", _) => Value::Array(arguments.iter().map(get).collect()),
        ("HDEL", _) => Value::Int(arguments.iter().filter_map(|field| fields.remove(*field)).count() as i64),
        ("HSET", _) => {
            let added = arguments.chunks(2).filter(|pair| fields.insert(pair[0].into(), pair[1].into()).is_none());
            Value::Int(added.count() as i64)
        }
        ("HINCRBYFLOAT", [field, "1"]) => {
            let sum = (fields.get(*field).map_or(Ok(0), |old| integer(old))? + 1).to_string();
            fields.insert((*field).into(), sum.clone());
            bulk(sum)
        }
        // Small pages, so that a table can change between them. Each field has a fixed place, as in a hash table.
        ("HSCAN", [cursor, "COUNT", _]) => {
            const PAGES: i64 = 3;
            let (page, place) = (integer(cursor)?, |field: &str| field.bytes().map(i64::from).sum::<i64>() % PAGES);
            let found = fields.iter().filter(|(field, _)| place(field) == page);
            let found = found.flat_map(|(field, value)| [bulk(field), bulk(value)]).collect();
            Value::Array(vec![bulk(((page + 1) % PAGES).to_string()), Value::Array(found)])
        }
        ("HRANDFIELD", [count, "WITHVALUES"]) => {
            let sample = fields.iter().cycle().skip(now_ms as usize % fields.len().max(1));
            let sample = sample.take(fields.len().min(integer(count)? as usize));
            Value::Array(sample.flat_map(|(field, value)| [bulk(field), bulk(value)]).collect())
        }
        _ => panic!("{command} {arguments:?} is not modelled"),
    })
}

fn on_sorted(members: &mut BTreeMap<String, f64>, command: &str, arguments: &[&str]) -> Result<Value, String> {
    Ok(match (command, arguments) {
        ("ZADD", [at, member]) => Value::Int(members.insert((*member).into(), score(at)?).is_none().into()),
        ("ZREM", [member]) => Value::Int(members.remove(*member).is_some().into()),
        ("ZSCORE", [member]) => members.get(*member).map_or(Value::Nil, |score| bulk(score.to_string())),
        ("ZRANGE", ["0", "0"]) => first_members(members, 1),
        ("ZRANGE", ["(0", "+inf", "BYSCORE", "LIMIT", "0", most]) => first_members(members, integer(most)? as usize),
        _ => panic!("{command} {arguments:?} is not modelled"),
    })
}

fn first_members(members: &BTreeMap<String, f64>, most: usize) -> Value {
    let mut sorted: Vec<_> = members.iter().collect();
    sorted.sort_by(|a, b| a.1.total_cmp(b.1));
    Value::Array(sorted.into_iter().take(most).map(|(member, _)| bulk(member)).collect())
}
