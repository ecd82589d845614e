//! Judges an error by its variant and by the words that name its cause and its fix.

use leasehold::{Client, Error};

use crate::support::soon;

/// The error that connecting ends with.
pub async fn refusal(address: impl AsRef<str>) -> Error {
    let address = address.as_ref();
    soon(Client::connect(address)).await.expect_err(address)
}

macro_rules! assert_error {
    ($error:expr, $variant:ident $(, $words:expr)* $(,)?) => {{
        let error: leasehold::Error = $error;
        assert!(matches!(error, leasehold::Error::$variant { .. }), "not {}: {error:?}", stringify!($variant));
        $(assert!(error.to_string().contains($words), "{:?} is missing from: {error}", $words);)*
    }};
}

pub(crate) use assert_error;
