//! Lists the held names, in small pages, so that Redis is never blocked. The tables have leasehold's own, and
//! `SCAN` finds those of other kinds of client.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Tables;
use crate::store::{ACL_FIX, Claim, Command, Depth, Query, Snapshot};
use crate::{Client, Error, Mode, Status};

const KEYS_PER_SCAN: usize = 250;
const NAMES_PER_PAGE: usize = 16;
const PAGES_IN_FLIGHT: usize = 8;

impl Client {
    /// The status of each held name that matches `glob`, sorted by name. `*` matches all.
    ///
    /// The glob is Redis's: `*`, `?`, `[a-c]`, and `\` to escape. It takes time in proportion to all the keys in the
    /// database, and may miss names that are locked meanwhile.
    pub async fn list(&self, glob: impl AsRef<str>) -> Result<Vec<Status>, Error> {
        let shared = self.shared();
        let mut pattern = String::new();
        for letter in shared.settings.prefix.chars() {
            pattern.extend(r"*?[]\".contains(letter).then_some('\\').into_iter().chain([letter]));
        }
        pattern += glob.as_ref();
        let mut statuses = Vec::new();
        for slot in shared.shards().await? {
            let (keys, _) = shared.on_copies(|copy| self.find_keys(copy, slot, &pattern)).await?;
            let keys: BTreeSet<Vec<u8>> = keys.into_iter().flatten().collect();
            let names = keys.iter().filter_map(|key| str::from_utf8(key).ok()?.strip_prefix(&shared.settings.prefix));
            let claims: Vec<Claim> = names.filter_map(|name| self.claim(name, Mode::Exclusive).ok()).collect();
            let pages: Vec<_> = claims.chunks(NAMES_PER_PAGE).map(|page| self.read_page(page)).collect();
            statuses.extend(stream::iter(pages).buffered(PAGES_IN_FLIGHT).try_concat().await?);
        }
        statuses.retain(|status| !status.holders.is_empty() || !status.finished.is_empty() || status.foreign.is_some());
        statuses.sort_by(|a, b| a.name.cmp(&b.name));
        statuses.dedup_by(|a, b| a.name == b.name);
        Ok(statuses)
    }

    async fn find_keys(&self, copy: usize, slot: u16, pattern: &str) -> Result<Vec<Vec<u8>>, Error> {
        let shared = self.shared();
        let in_tables = Tables { shared, copy, slot }.find_keys(pattern).await?;
        match (in_tables, shared.settings.mirror) {
            (Some(keys), false) => Ok(keys),
            // Mirrors stand in for the tables, apart from those that are evicted just now.
            (keys, true) => Ok([keys.unwrap_or_default(), self.scan(copy, slot, pattern).await?].concat()),
            (None, false) => Err(Error::Denied {
                message: format!("with `mirror=off`, listing needs the permission +hscan; {ACL_FIX}"),
            }),
        }
    }

    async fn scan(&self, copy: usize, slot: u16, pattern: &str) -> Result<Vec<Vec<u8>>, Error> {
        let (mut cursor, mut keys) = (0, Vec::new());
        loop {
            let scan = redis::cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(KEYS_PER_SCAN).take();
            let reply = self.shared().call(copy, slot, Command::Read(scan)).await?;
            let (next, found): (u64, Vec<Vec<u8>>) = redis::from_redis_value(reply).map_err(|_| Error::odd_reply())?;
            keys.extend(found);
            if next == 0 {
                return Ok(keys);
            }
            cursor = next;
        }
    }

    async fn read_page(&self, page: &[Claim]) -> Result<Vec<Status>, Error> {
        let (shared, claims) = (self.shared(), page.iter().collect::<Vec<_>>());
        let (copies, _) = shared.on_copies(|copy| shared.query(copy, Query::Read(Depth::All), &claims)).await?;
        let status = async |index: usize| {
            let whole =
                |snapshots: &Vec<Option<Snapshot>>| snapshots[index].clone().filter(|snapshot| snapshot.unread == 0);
            let (status, _) = match copies.iter().map(whole).collect::<Option<Vec<Snapshot>>>() {
                Some(snapshots) => Status::merge(shared.settings.topology, &page[index], &snapshots),
                None => self.read(Depth::All, &page[index]).await?, // it did not fit, or its slot has moved
            };
            Ok(status)
        };
        try_join_all((0..page.len()).map(status)).await
    }
}
