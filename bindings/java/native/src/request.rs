//! What Java can ask. It writes each request as its name and its fields in order: `{"check":[7]}`.

use std::sync::OnceLock;
use std::time::Duration;

use leasehold_bindings::{Client, Error, Options, Queue, logs};
use serde::Deserialize;

use crate::handles::{CLIENTS, HOLDS, OBSERVERS};
use crate::reply::{Reply, Value};
use crate::work::{Nanos, Work};

/// How soon the thread that reads the logs notices another level, or that it is no longer needed.
const LOG_WAIT: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Request {
    NewClient { address: String, options: Box<Options> },
    SetCredentials { client: u64, username: String, password: String },
    DropClient { client: u64 },
    Observe { client: u64, name: String },
    DropObserver { observer: u64 },

    Check { hold: u64 },
    TrustLeft { hold: u64 },
    SetHoldLeft { hold: u64, time: Nanos },
    Downgrade { hold: u64 },
    DropHold { hold: u64 },

    Start { id: u64, work: Work },
    Cancel { id: u64 },
    AwaitEnded {},
    StopAwaiting {},

    SetVerbosity { verbosity: u8 },
    AwaitLogs {},
}

pub fn answer(request: &[u8]) -> Vec<u8> {
    // The parser's own message may quote a password.
    let message = "leasehold's native library does not understand its jar; use the two from one build";
    let request = serde_json::from_slice(request).map_err(|_| Error::Invalid { message: message.into(), source: None });
    serde_json::to_vec(&Reply::from(request.and_then(Request::serve))).expect("JSON has a form for every reply")
}

impl Request {
    fn serve(self) -> Result<Value, Error> {
        let nothing = |()| Value::Nothing;
        Ok(match self {
            Self::NewClient { address, options } => {
                // Here a failure has a caller to go to, which it would not on the dispatcher.
                queue()?;
                Value::Number(CLIENTS.insert(Client::new(&address, *options)?))
            }
            Self::SetCredentials { client, username, password } => {
                nothing(CLIENTS.get(client)?.set_credentials(&username, &password)?)
            }
            Self::DropClient { client } => Value::Flag(CLIENTS.remove(client).is_ok()),
            Self::Observe { client, name } => Value::Number(OBSERVERS.insert(CLIENTS.get(client)?.observe(name)?)),
            Self::DropObserver { observer } => Value::Flag(OBSERVERS.remove(observer).is_ok()),

            Self::Check { hold } => nothing(HOLDS.get(hold)?.check()?),
            Self::TrustLeft { hold } => Value::Number(HOLDS.get(hold)?.trust_left().as_nanos() as u64),
            Self::SetHoldLeft { hold, time } => nothing(HOLDS.get(hold)?.set_hold_left(time.into())?),
            Self::Downgrade { hold } => nothing(HOLDS.get(hold)?.downgrade()?),
            Self::DropHold { hold } => Value::Flag(HOLDS.remove(hold).is_ok()),

            Self::Start { id, work } => match queue()?.start(id, work.into_operation()?) {
                Some(result) => Value::Ended(vec![(id, result.into())]),
                None => Value::Nothing,
            },
            Self::Cancel { id } => Value::Flag(queue()?.cancel(id)),
            Self::AwaitEnded {} => {
                queue()?.wait();
                Value::Ended(queue()?.drain().into_iter().map(|(id, result)| (id, result.into())).collect())
            }
            Self::StopAwaiting {} => {
                queue()?.interrupt();
                Value::Nothing
            }

            Self::SetVerbosity { verbosity } => {
                logs::set_verbosity(verbosity);
                Value::Nothing
            }
            Self::AwaitLogs {} => logs::next().wait_for(LOG_WAIT).transpose()?.map_or(Value::Nothing, Value::from),
        })
    }
}

/// Not a `LazyLock`, so that a process that is out of files can try again.
fn queue() -> Result<&'static Queue, Error> {
    static QUEUE: OnceLock<Queue> = OnceLock::new();
    QUEUE.get().map_or_else(|| Queue::new().map(|queue| QUEUE.get_or_init(|| queue)), Ok)
}
