//! A TCP proxy that stalls after so many bytes, so that a fault strikes with messages in flight.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::support::eventually;

pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    target: SocketAddr,
    /// How many more bytes pass, in both directions together.
    budget: usize,
    sockets: Vec<TcpStream>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { target, budget: usize::MAX, sockets: Vec::new() }));
        let proxy = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let mut open = state.lock().unwrap();
                let Some(Ok(far)) = (open.budget > 0).then(|| TcpStream::connect(open.target))
                else {
                    continue;
                };
                for ends in [[&near, &far], [&far, &near]] {
                    let (ends, state) = (ends.map(|it| it.try_clone().unwrap()), state.clone());
                    thread::spawn(move || pass(ends, &state));
                }
                open.sockets.extend([near, far]);
            }
        });
        proxy
    }

    pub fn allow(&self, bytes: usize) {
        self.state.lock().unwrap().budget = bytes;
    }

    pub fn await_stall(&self) {
        eventually("the proxy stalls", || self.state.lock().unwrap().budget == 0);
    }

    /// Ends every connection, and takes no more until it is allowed bytes again.
    pub fn cut(&self) {
        let mut state = self.state.lock().unwrap();
        state.budget = 0;
        state.sockets.drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }

    pub fn retarget(&self, target: SocketAddr) {
        self.state.lock().unwrap().target = target;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

fn pass([mut from, mut to]: [TcpStream; 2], state: &Mutex<State>) {
    let mut bytes = [0; 16 << 10];
    _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut bytes) {
        let allowed = {
            let budget = &mut state.lock().unwrap().budget;
            let allowed = count.min(*budget);
            *budget -= allowed;
            allowed
        };
        if to.write_all(&bytes[..allowed]).is_err() {
            break;
        } else if allowed < count {
            return;
        }
    }
    _ = to.shutdown(Shutdown::Both);
}
