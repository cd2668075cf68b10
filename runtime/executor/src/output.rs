//! Turns what an instance prints into kept lines: says whose each is, and drops what exceeds the function's rate.

use std::collections::HashMap;
use std::sync::Arc;

use meitner_catalog::{Catalog, LoadedRelease};
use meitner_logs::{Line, LogWriter, NOTICE_PREFIX};
use meitner_wire::logs::split_prefix;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

const SECOND: i64 = 1_000_000_000;
/// How much one instance of a function may print for good, and at once.
const BYTES_PER_SECOND: i64 = 512 << 10;
const BURST_BYTES: i64 = 4 << 20;
/// What a line counts for besides its text.
const LINE_OVERHEAD_BYTES: i64 = 100;
const NOTICE_INTERVAL: i64 = 10 * SECOND;

/// Which instance is printing.
#[derive(Clone, Default)]
pub struct OutputSource {
    /// The namespace that it runs in.
    pub namespace: String,
    /// The track of the preview that it is for, unless it is production's.
    pub preview: Option<String>,
    /// The name of its pod. A process has none.
    pub pod: String,
    /// The revision of its function, unless it holds several.
    pub revision: Option<String>,
}

/// The output of one pod or process.
pub struct InstanceOutput {
    writer: LogWriter,
    catalog: watch::Receiver<Arc<Catalog>>,
    source: OutputSource,
    functions: HashMap<String, FunctionOutput>,
}

#[derive(Default)]
struct FunctionOutput {
    track: String,
    /// The Release of a line that names none. Releases share an instance, so it changes with the catalog.
    release: String,
    is_looked_up: bool,
    allowance: Allowance,
}

/// A token bucket that goes by the lines' own times, so that reading a backlog is no flood.
#[derive(Default)]
struct Allowance {
    spent: i64,
    last_at: i64,
    next_notice_at: i64,
}

impl InstanceOutput {
    /// Makes the output of an instance, whose functions' Releases are in `catalog`.
    pub fn new(writer: LogWriter, catalog: watch::Receiver<Arc<Catalog>>, source: OutputSource) -> Self {
        Self { writer, catalog, source, functions: HashMap::new() }
    }

    /// Keeps a line that a function has printed at this time, and returns whether its rate allowed that.
    pub fn push(&mut self, function: &str, at: i64, printed: &str) -> bool {
        self.look_up(function);
        let Some(output) = self.functions.get_mut(function) else { return false };
        let (prefix, text) = split_prefix(printed);
        let request = percent_decode_str(prefix.request).decode_utf8_lossy();
        let is_allowed = output.allowance.spend(at, text.len());
        let needs_notice = !is_allowed && output.allowance.needs_notice();
        let line = output.line(&self.source, function, output.allowance.last_at);
        // A plain function has no Release, and gets its client's baggage, which could name any.
        let release = prefix.release.filter(|_| !line.track.is_empty()).unwrap_or(line.release);
        let line = Line { request: &request, release, text, ..line };
        if is_allowed {
            self.writer.append(&line);
        } else if needs_notice {
            let rate = BYTES_PER_SECOND >> 10;
            let text =
                format!("{NOTICE_PREFIX}lines are being dropped, as this instance prints over {rate} KiB a second");
            self.writer.append(&Line { text: &text, ..line });
        }
        is_allowed
    }

    /// Adds a line of our own about a function.
    pub fn notice(&mut self, function: &str, text: &str) {
        self.look_up(function);
        if let Some(output) = self.functions.get(function) {
            let text = format!("{NOTICE_PREFIX}{text}");
            self.writer.append(&Line { text: &text, ..output.line(&self.source, function, meitner_logs::now()) });
        }
    }

    /// Brings a function's track and Release up to date. One that the catalog no longer has keeps its last.
    fn look_up(&mut self, function: &str) {
        if self.catalog.has_changed().unwrap_or(false) {
            self.functions.values_mut().for_each(|output| output.is_looked_up = false);
        }
        if self.functions.get(function).is_some_and(|output| output.is_looked_up) {
            return;
        }
        let catalog = self.catalog.borrow_and_update().clone();
        let output = self.functions.entry(function.to_owned()).or_default();
        output.is_looked_up = true;
        if let Some(loaded) = release_of(&catalog, &self.source, function) {
            output.track.clone_from(&loaded.release.spec.repository);
            output.release.clone_from(&loaded.id.name);
        } else if let Some(preview) = &self.source.preview {
            output.track.clone_from(preview);
        }
    }
}

impl FunctionOutput {
    fn line<'a>(&'a self, source: &'a OutputSource, function: &'a str, at: i64) -> Line<'a> {
        let (namespace, pod) = (source.namespace.as_str(), source.pod.as_str());
        Line { namespace, track: &self.track, function, at, release: &self.release, pod, ..Line::default() }
    }
}

/// The first Release that has the function as this instance runs it. Those with traffic come first.
fn release_of<'c>(catalog: &'c Catalog, source: &OutputSource, function: &str) -> Option<&'c Arc<LoadedRelease>> {
    let live = catalog.live.iter().chain(catalog.previews.values().flat_map(|preview| &preview.live));
    let mut all = live.chain(&catalog.warming).chain(catalog.standby.iter().map(|standby| &standby.release));
    all.find(|loaded| {
        let preview = loaded.sandbox().map(|_| &loaded.release.spec.repository);
        let is_same = |revision: &String| source.revision.as_ref().is_none_or(|own| own == revision);
        loaded.run_namespace() == source.namespace
            && preview == source.preview.as_ref()
            && loaded.function(function).is_some_and(|served| is_same(&served.target.revision))
    })
}

impl Allowance {
    /// Says whether a line may be kept. It gives the line a time after that of the last, which keeps their order.
    fn spend(&mut self, at: i64, bytes: usize) -> bool {
        let at = at.max(self.last_at + 1);
        let earned = (at - self.last_at).min(60 * SECOND) * BYTES_PER_SECOND / SECOND;
        self.last_at = at;
        self.spent = (self.spent - earned).max(0);
        let cost = bytes as i64 + LINE_OVERHEAD_BYTES;
        if self.spent + cost > BURST_BYTES {
            return false;
        }
        self.spent += cost;
        true
    }

    /// Says whether the line that has just been refused should give way to a notice.
    fn needs_notice(&mut self) -> bool {
        if self.last_at < self.next_notice_at {
            return false;
        }
        self.next_notice_at = self.last_at + NOTICE_INTERVAL;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 10,000 lines of 1 KiB are kept, and how many notices there are.
    fn outcome(interval: i64) -> (usize, usize) {
        let (mut allowance, mut kept, mut notices) = (Allowance::default(), 0, 0);
        for number in 0..10_000 {
            if allowance.spend(SECOND + number * interval, 924) {
                kept += 1;
            } else if allowance.needs_notice() {
                notices += 1;
            }
        }
        (kept, notices)
    }

    #[test]
    fn a_flood_is_cut_with_one_notice_and_a_steady_backlog_is_not() {
        assert_eq!(outcome(0), (4096, 1));
        assert_eq!(outcome(SECOND / 500), (10_000, 0));
    }
}
