//! `acquire`, `extend` and `release`: a name that is held from one process to the next, by its token.

use std::time::Duration;

use leasehold::{Error, Reservation};

use crate::{
    acquire::{Wait, close},
    args::{Acquire, Global, Reserved},
    connect,
    exit::{Exit, Failure},
    output::print,
};

pub async fn acquire(global: &Global, options: &Acquire) -> Result<Exit, Failure> {
    let wait = Wait::new(global, &options.name, &options.waiting);
    let builder = connect::builder(global)?.label(options.label.as_deref().unwrap_or_default());
    let client = wait.answer(builder.connect()).await?;
    let reserve = async {
        let mutex = client.mutex(&options.name);
        let reservation = loop {
            let guard = wait.acquire(&client, false, async |time, _| mutex.try_lock_for(time).await).await?;
            match guard.reserve(options.time).await {
                Ok(reservation) => break reservation,
                // As to a failover. Nothing was done under it.
                Err(Error::Lost { .. }) => {}
                Err(error) => {
                    let fix = format!("should \"{}\" stay busy, release it with token {}", options.name, guard.token());
                    return Err(Failure::new(Failure::from(error.clone()).exit, format!("{error}; {fix}")));
                }
            }
        };
        let printed = print(&format!("{}\n", reservation.token()));
        if printed.is_err() {
            // Nobody has the token, so nobody else could.
            reservation.release().await?;
            return Err(Failure::new(Exit::System, "cannot print the token, so the name was released again"));
        }
        Ok(Exit::Success)
    };
    let exit = reserve.await;
    close(&client, &exit).await;
    exit
}

pub async fn extend(global: &Global, reserved: &Reserved, time: Duration) -> Result<Exit, Failure> {
    reservation(global, reserved).await?.extend(time).await?;
    Ok(Exit::Success)
}

pub async fn release(global: &Global, reserved: &Reserved) -> Result<Exit, Failure> {
    reservation(global, reserved).await?.release().await?;
    Ok(Exit::Success)
}

async fn reservation(global: &Global, Reserved { name, token }: &Reserved) -> Result<Reservation, Failure> {
    let client = connect::client(global).await?;
    // A pipeline's step should no more fail for a failover than `acquire` does.
    client.ready().await?;
    Ok(client.mutex(name).reservation((*token).into()))
}
