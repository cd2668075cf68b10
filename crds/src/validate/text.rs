//! Kubernetes' rules for names, keys and quantities.

/// Whether a text is a DNS label, as the name of a Namespace or a Service must be.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_lower_word(text)
}

/// Whether a text is a DNS subdomain, as the name of most objects must be.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_lower_word)
}

/// Whether a Host header holds a name. Probes and load balancers send an IP address instead.
pub fn is_host_name(host: &str) -> bool {
    let without_port = host.split(':').next().unwrap_or_default();
    !without_port.is_empty() && !host.starts_with('[') && without_port.parse::<std::net::Ipv4Addr>().is_err()
}

fn is_lower_word(text: &str) -> bool {
    has_plain_ends(text) && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn has_plain_ends(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.ends_with(|c: char| c.is_ascii_alphanumeric())
}

/// Whether a text may be the value of a label.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && has_plain_ends(text) && is_data_key(text))
}

/// Whether a text may be the key of a label or an annotation.
pub(super) fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').unwrap_or(("a", text));
    is_subdomain(prefix) && !name.is_empty() && is_label_value(name)
}

/// Whether a text may be a key of a ConfigMap or a Secret.
pub fn is_data_key(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !matches!(text, "" | ".") && !text.starts_with("..") && text.len() <= 253 && text.bytes().all(allowed)
}

pub(super) fn is_quantity(text: &str) -> bool {
    const SUFFIXES: [&str; 15] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "n", "u", "m", "k", "M", "G", "T", "P", "E"];
    let number = SUFFIXES.iter().find_map(|suffix| text.strip_suffix(suffix)).unwrap_or(text);
    number.starts_with(|c: char| c.is_ascii_digit() || c == '.') && number.parse::<f64>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities() {
        assert!(["100m", "0.5", "128Mi", "1e3", "1G"].into_iter().all(is_quantity));
        assert!(!["", "128MB", "1 Gi", "-1", "inf", "Mi"].into_iter().any(is_quantity));
    }

    #[test]
    fn names() {
        assert!(is_dns_label("a-1") && is_subdomain("a.b-c") && is_qualified_name("example.com/Team_1"));
        assert!(!["", "A", "a_b", "-a", "a.b"].into_iter().any(is_dns_label));
        assert!(!["", "a/", "a/b/c", "a b"].into_iter().any(is_qualified_name));
    }
}
