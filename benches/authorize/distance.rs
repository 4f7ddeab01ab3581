//! A relay on loopback that makes a database seem far away.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use url::Url;

use crate::Result;

/// In each direction.
pub const DELAY: Duration = Duration::from_millis(2);

/// Starts a relay to the database, which lasts as long as this process, and returns its URL.
pub fn far_from(url: &str) -> Result<String> {
    let mut url = Url::parse(url)?;
    let database = url.socket_addrs(|| Some(5432))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    url.set_host(Some("127.0.0.1"))?;
    url.set_port(Some(listener.local_addr()?.port())).map_err(|()| "the URL takes no port")?;
    thread::spawn(move || -> std::io::Result<()> {
        loop {
            let (client, _) = listener.accept()?;
            let server = TcpStream::connect(&database[..])?;
            relay(client.try_clone()?, server.try_clone()?)?;
            relay(server, client)?;
        }
    });
    Ok(url.into())
}

/// Threads, since the runtime's timers are a millisecond coarse.
fn relay(mut from: TcpStream, mut to: TcpStream) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, under_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + DELAY, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (due, bytes) in under_way {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
