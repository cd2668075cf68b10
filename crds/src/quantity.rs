//! Kubernetes' quantities of memory.

use serde_json::Value;

const PREFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

pub(crate) fn bytes(quantity: &Value) -> Option<u64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64().map(|number| number as u64) };
    let scaled = (1..).zip(PREFIXES).find_map(|(power, prefix)| {
        let binary = text.strip_suffix(&format!("{}i", prefix.to_uppercase())).map(|it| (it, 1024_f64.powi(power)));
        binary.or(text.strip_suffix(prefix).map(|it| (it, 1000_f64.powi(power))))
    });
    let (number, unit) = scaled.or(text.strip_suffix('m').map(|it| (it, 0.001))).unwrap_or((text, 1.0));
    Some((number.parse::<f64>().ok()? * unit) as u64)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn every_notation_gives_bytes() {
        let quantities = [json!("1.5Ki"), json!("64Mi"), json!("2M"), json!("1e3"), json!(512), json!("much")];
        assert_eq!(
            quantities.map(|it| super::bytes(&it)),
            [Some(1536), Some(64 << 20), Some(2_000_000), Some(1000), Some(512), None]
        );
    }
}
