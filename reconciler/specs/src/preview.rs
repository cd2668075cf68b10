//! What a preview may have of the things that production gets by a grant.

use meitner_crds::Bundle;

use crate::Problem;
use crate::problem::Report;

/// What the reader must know of a preview.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PreviewOptions {
    /// Whether the commit is a fork's, which gets no Secrets.
    pub is_fork: bool,
    /// The service accounts that its functions may run as.
    pub service_accounts: Vec<String>,
}

/// Has each function run with no service account, unless the preview is granted the one that it names.
///
/// A commit names production's accounts, and that must not keep it from being previewed.
pub(crate) fn drop_service_accounts(preview: &PreviewOptions, bundle: &mut Bundle, report: &mut Report) {
    for function in &mut bundle.functions {
        let account = &mut function.spec.service_account_name;
        if account.is_empty() || preview.service_accounts.contains(account) {
            continue;
        }
        let name = function.metadata.name.as_deref().unwrap_or_default();
        let why = if preview.is_fork { "a fork gets none" } else { "previews.serviceAccounts does not list it" };
        report.push(Problem::warning(format!("Function {name} runs without the service account {account}: {why}")));
        account.clear();
    }
}
