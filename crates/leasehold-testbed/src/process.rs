//! No server outlives the process that started it, and no two servers get the same port.

use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::{Child, Command};
use std::sync::{LazyLock, mpsc};

/// A port that the kernel hands to nobody else, even while its server is down.
///
/// The socket is bound but never listens, so a server that also sets `SO_REUSEADDR` can.
#[derive(Debug)]
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    _claim: Socket,
}

impl Port {
    pub(crate) fn reserve(ip: IpAddr) -> Self {
        Self::claim(ip).unwrap_or_else(|error| panic!("cannot reserve a port on {ip}: {error}"))
    }

    fn claim(ip: IpAddr) -> io::Result<Self> {
        // The BSDs let two sockets share a port only if one of them has the wildcard address.
        let wildcard = match ip {
            IpAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
            IpAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
        };
        let socket = Socket::new(Domain::for_address(wildcard), Type::STREAM, None)?;
        socket.bind(&wildcard.into())?;
        socket.set_reuse_address(true)?;
        let bound = socket.local_addr()?.as_socket().expect("an IP socket");
        Ok(Self { address: SocketAddr::new(ip, bound.port()), _claim: socket })
    }
}

/// Starts a child that, on Linux, dies with this process however that ends.
pub(crate) fn spawn(mut command: Command) -> io::Result<Child> {
    type Request = (Command, mpsc::Sender<io::Result<Child>>);
    // The signal fires when the spawning *thread* ends, so one that never does spawns them all.
    static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
        let (sender, requests) = mpsc::channel::<Request>();
        std::thread::spawn(move || {
            for (mut command, reply) in requests {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    die_with_parent(&mut command);
    let (reply, spawned) = mpsc::channel();
    SPAWNER.send((command, reply)).map_err(|_| io::Error::other("the spawning thread died"))?;
    spawned.recv().map_err(io::Error::other)?
}

#[cfg(target_os = "linux")]
fn die_with_parent(command: &mut Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    use std::os::unix::process::CommandExt;
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}
