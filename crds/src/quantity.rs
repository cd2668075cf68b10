//! Kubernetes' quantities of memory.

use serde_json::Value;

const PREFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

/// Reads a quantity such as `64Mi` as a number of bytes.
pub fn bytes(quantity: &Value) -> Option<u64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64().map(|number| number as u64) };
    let (number, unit) = split_unit(text);
    Some((number.parse::<f64>().ok()? * unit) as u64)
}

/// Splits a quantity into its number and the factor that its suffix stands for.
fn split_unit(text: &str) -> (&str, f64) {
    for (power, prefix) in (1..).zip(PREFIXES) {
        if let Some(number) = text.strip_suffix(&format!("{}i", prefix.to_uppercase())) {
            return (number, 1024_f64.powi(power));
        }
        if let Some(number) = text.strip_suffix(prefix) {
            return (number, 1000_f64.powi(power));
        }
    }
    match text.strip_suffix('m') {
        Some(number) => (number, 0.001),
        None => (text, 1.0),
    }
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
