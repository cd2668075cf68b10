//! Label selectors of the forms `key`, `key=value` and `key!=value`, joined by commas.

use kube::api::ObjectMeta;
use kube::core::{Expression, Selector, SelectorExt};

use crate::error::ApiError;

/// Selects every object if it is empty.
#[derive(Default)]
pub(crate) struct LabelSelector(Selector);

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, ApiError> {
        if text.contains('(') || text.starts_with('!') || text.contains(",!") {
            return Err(ApiError::bad_request(format!("the label selector {text} is of a form that is not supported")));
        }
        let expressions = text.split(',').filter(|term| !term.is_empty()).map(|term| {
            if let Some((key, value)) = term.split_once("!=") {
                Expression::NotEqual(key.into(), value.into())
            } else if let Some((key, value)) = term.split_once('=') {
                Expression::Equal(key.into(), value.trim_start_matches('=').into())
            } else {
                Expression::Exists(term.into())
            }
        });
        Ok(Self(expressions.collect()))
    }

    pub fn matches(&self, metadata: &ObjectMeta) -> bool {
        self.0.matches(metadata.labels.as_ref().unwrap_or(&Default::default()))
    }
}
