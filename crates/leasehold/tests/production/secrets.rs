//! No password reaches a log, an error, `Debug` output or Redis's keys, however it was given.

use std::fmt::{Debug, Write as _};
use std::io::{BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};

use leasehold::{Client, Credentials};
use leasehold_testbed::{Deployment, Topology};

use crate::features::Pair;
use crate::isolation::{Log, alone};
use crate::refusals::{assert_error, refusal};
use crate::support::{DEADLINE, World, until};

const SECRET: &str = "hunter2";

#[derive(Default)]
struct Output(String);

impl Output {
    fn note(&mut self, shown: impl Debug) {
        writeln!(self.0, "{shown:?}").unwrap();
    }

    fn assert_clean(&self, log: &Log) {
        let text = format!("{}{}", self.0, log.text());
        let leaks: Vec<_> = text.lines().filter(|line| line.to_lowercase().contains(SECRET)).collect();
        assert!(leaks.is_empty(), "{}", leaks.join("\n"));
    }
}

#[test]
fn a_working_client_never_shows_its_passwords() {
    alone(async {
        let (log, mut output) = (Log::capture(), Output::default());
        for topology in Topology::ALL {
            let builder = Deployment::builder(topology).failover_timeout(DEADLINE).sentinel_user("watcher", SECRET);
            let world = World::new(builder.user("app", SECRET, "~* &* +@all").start());
            let pair = Pair::connect(&world).await;
            let client = &pair.first;
            assert_eq!(pair.failures().await, []);
            let guard = client.mutex("job").lock().await.unwrap();
            output.note((Client::builder(world.address()).password(SECRET), Credentials::new("app", SECRET)));
            output.note((client, &guard, client.mutex("a"), client.rwlock("a"), client.semaphore("a", 1)));
            output.note((client.multi(["a"]), client.election("a"), client.watch("a")));
            output.note((client.status("job").await.unwrap(), client.diagnose().await.unwrap()));
            output.note(world.query::<Option<String>>("lock:job", &["GET", "lock:job"]));
            output.note(Client::builder(world.address()).connect_blocking().unwrap());

            world.nodes().iter().for_each(|node| node.run(&["ACL", "SETUSER", "app", "resetpass", ">other"]));
            world.kill_connections();
            until(async || client.status("job").await.inspect_err(|error| output.note(error)).is_err()).await;
            output.note(refusal(world.address()).await);
        }
        assert!(log.has_line(&["TRACE", "granted"]) && log.has_line(&["refused the credentials"]));
        output.assert_clean(&log);
    });
}

#[test]
fn a_mistyped_address_never_shows_its_password() {
    alone(async {
        let (log, mut output) = (Log::capture(), Output::default());
        let server = Deployment::builder(Topology::Single).password("another").start();
        let fill = |form: &str| {
            let socket = server.node(0).socket_path().display().to_string();
            form.replace("PW", SECRET).replace("HOST", &server.node(0).address().to_string()).replace("/SOCK", &socket)
        };
        for form in [
            "app:PW@HOST",
            "app:PW://HOST",
            "reddis://app:PW@HOST",
            "redis://PW@HOST",
            "redis://app:PW",
            "redis://app:PW@",
            "redis://app:PW@HOST:1",
            "redis://app:a/PW@HOST",
            "redis://app:a?PW@HOST",
            "redis://app:a#PW@HOST",
            "redis://app:a@PW@HOST",
            "redis://app:%ffPW@HOST",
            "redis://app:PW@HOST/PW",
            "redis://app%3APW@HOST",
            "redis://HOST,password=PW",
            "redis://HOST?password=PW",
            "redis://HOST?auth=PW",
            "redis://HOST?PASSWORD:PW",
            "redis://HOST?lease=5s?password=PW",
            "redis://HOST?lease=5s;sentinel_password=PW",
            "redis+cluster://HOST,app:PW@HOST",
            "redis+sentinel://HOST/mymaster?sentinel_password=a&PW",
            "redis+sentinel://HOST/mymaster?sentinel_password=PW",
            "redis+sentinel://HOST/mymaster&sentinel_password=PW",
            "redis+unix://app:PW@/SOCK",
            "redis+unix:///SOCK?pass=PW",
        ] {
            output.note((form, Client::builder(fill(form)), refusal(fill(form)).await));
        }
        // These are only parsed, since a password that was taken for a host or a path must not be looked up.
        for form in [
            "redis+cluster://HOST,password=PW",
            "redis+quorum://HOST,password=PW,ssl=false",
            "redis+unix:///app:PW@/SOCK",
        ] {
            output.note((form, Client::builder(fill(form))));
        }
        output.assert_clean(&log);
    });
}

/// A server on loopback that gives `answer(words)` to each command.
fn mock(answer: fn(&[String]) -> String) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move |mut stream: TcpStream| -> Option<()> {
        let (mut parser, mut reader) = (leasehold::redis::Parser::new(), BufReader::new(stream.try_clone().ok()?));
        loop {
            let command = parser.parse_value(&mut reader).ok()?;
            stream.write_all(answer(&leasehold::redis::from_redis_value::<Vec<_>>(command).ok()?).as_bytes()).ok()?;
        }
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = serve(stream)));
    address
}

fn unknown_command(words: &[String], quote: char) -> String {
    let arguments: String = words[1..].iter().map(|word| format!("{quote}{word}{quote}, ")).collect();
    format!("-ERR unknown command {quote}{}{quote}, with args beginning with: {arguments}\r\n", words[0])
}

fn redis_5(words: &[String]) -> String {
    unknown_command(words, '`')
}

/// A proxy, or a server on which `HELLO` was renamed.
fn without_hello(words: &[String]) -> String {
    unknown_command(words, '\'')
}

fn without_hello_in_lower_case(words: &[String]) -> String {
    without_hello(words).to_lowercase().replace("-err", "-ERR")
}

fn redis_6_2(words: &[String]) -> String {
    match words[0].as_str() {
        "HELLO" => "%3\r\n+server\r\n+redis\r\n+version\r\n+6.2.14\r\n+proto\r\n:3\r\n".into(),
        "INFO" if words.len() > 2 => "-ERR syntax error\r\n".into(),
        "INFO" => "$22\r\nredis_version:6.2.14\r\n\r\n".into(),
        "SUBSCRIBE" => format!(">3\r\n$9\r\nsubscribe\r\n${}\r\n{}\r\n:1\r\n", words[1].len(), words[1]),
        _ => "-ERR Error compiling script (new function): user_script:1: unexpected symbol near '#'\r\n".into(),
    }
}

#[test]
fn a_server_too_old_is_named_without_the_password_that_it_echoes() {
    alone(async {
        let (log, mut output) = (Log::capture(), Output::default());
        for answer in [redis_5, redis_6_2, without_hello, without_hello_in_lower_case] {
            let error = refusal(format!("redis://app:{SECRET}@{}", mock(answer))).await;
            output.note(&error);
            output.assert_clean(&log);
            assert_error!(error, Unfit, "too old", "7.0 or later");
        }
        let error = refusal(format!("redis+sentinel://{}/mymaster?sentinel_password={SECRET}", mock(redis_5))).await;
        output.note(&error);
        assert_error!(error, Unfit, "too old", "7.0 or later");
        let full = mock(|_| "-ERR max number of clients reached\r\n".into());
        assert_error!(refusal(format!("redis://app:{SECRET}@{full}")).await, Unreachable, "max number of clients");
        let web_server = mock(|words| format!("HTTP/1.1 400 Bad Request\r\n\r\n{}", words.join(" ")));
        let error = refusal(format!("redis://app:{SECRET}@{web_server}")).await;
        output.note(&error);
        output.assert_clean(&log);
        assert_error!(error, Unreachable, "not Redis's", "check the host and the port");
    });
}
